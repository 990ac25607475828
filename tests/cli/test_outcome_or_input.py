"""An outcome under a name of its own and a strong input both agree with the model."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import yaml
from scipy.special import expit
from sklearn.metrics import accuracy_score, roc_auc_score

from robust_agent.records.guessing.guess import guess_model
from tests.support.models import churn_log

ROWS = 2_000
PLANS = np.array(["basic", "plus", "pro"])


def logs(seed):
    """By what the last column is to be read as, and then by case."""
    random = np.random.default_rng(seed)
    x, noise, luck = random.normal(size=ROWS), random.normal(size=ROWS), random.random(ROWS)
    flag, plan = (random.random(ROWS) < 0.3) * 1, random.integers(3, size=ROWS)
    p, rare, led = expit(2 * x), expit(1.6 * x - 3.5), expit(x + 2 * flag - 1)
    happened, price = (luck < p) * 1, 300 + 60 * x

    def scored(chances):
        return {"x": x, "prediction": (chances > 0.5) * 1, "score": chances}

    bare = {"x": x, "prediction": (p > 0.5) * 1}
    next_plan = {"x": x, "prediction": PLANS[np.where(luck < 0.5, plan, random.integers(3, size=ROWS))]}
    return {
        "outcome": {
            "calibrated": scored(p) | {"defaulted": happened},
            "rare": scored(rare) | {"is_fraud": (luck < rare) * 1},
            "in other words": scored(p) | {"Churn": np.where(happened, "Yes", "No")},
            "winner's score": scored(p) | {"score": np.maximum(p, 1 - p), "gone": happened},
            "beside a strong input": scored(led) | {"is_smoker": flag, "ill": (luck < led) * 1},
            "late": bare | {"gone": [*happened[:1_500].tolist(), *[None] * 500]},
            "named as the truth": bare | {"actual_churn": happened},
            "named as the prediction": {"predicted_price": price, "price": price + 20 * noise},
            "apart from the inputs": {"in:x": x, "prediction": bare["prediction"], "gone": happened},
            "not needed": {"x": x, "prediction": price, "sold_for": price + 20 * noise},
            "classes by name": next_plan | {"chosen": PLANS[plan]},
        },
        "input": {
            "flag": scored(led) | {"is_smoker": flag},
            "flag, no score": {"x": x, "prediction": (led > 0.5) * 1, "is_smoker": flag},
            "flag, no prediction": {"x": x, "score": led, "is_smoker": flag},
            "quantity": {"z": noise, "prediction": price + 20 * noise, "list_price": price},
            "current": next_plan | {"current_plan": PLANS[plan]},
            "previous": {"prediction": PLANS[(led > 0.5) * 1], "previous_label": PLANS[flag]},
            "classes by name": {"x": x, "prediction": PLANS[(led > 0.5) * 1], "plan": PLANS[flag]},
        },
        "doubtful": {
            "flag": bare | {"is_fraud": happened},
            "rare flag": {"prediction": (rare > 0.3) * 1, "is_fraud": (luck < rare) * 1},
            "quantity": {"rooms": plan, "prediction": 0.97 * price + 10 * noise, "list_price": price},
            "stand-in for an input": scored(p) | {"is_senior": (x > 0.6) * 1},
        },
    }


LOGS = logs(0)


@pytest.mark.parametrize(("role", "case"), [(role, case) for role in LOGS for case in LOGS[role]])
def test_what_a_column_that_agrees_is_read_as(role, case):
    for seed in range(3):
        log = pl.DataFrame(logs(seed)[role][case])
        guess, name = guess_model(log), log.columns[-1]
        assert guess.model.columns.get("outcome") == (name if role == "outcome" else None)
        assert list(guess.doubtful) == ([name] if role == "doubtful" else [])
        assert (name in guess.model.features.names) == (role != "outcome")
        assert (f"{name} is taken for the outcome" in " ".join(guess.notes)) == (role == "outcome")


@pytest.fixture
def init(command, tmp_path):
    def run(log, *options, status=0):
        pl.DataFrame(log).write_parquet(tmp_path / "log.parquet")
        result = command("init", "log.parquet", "--model", "m", *options, status=status)
        file = tmp_path / "robust-agent.yaml"
        assert file.exists() == (not status)
        return " ".join(result.err.split()) if status else yaml.safe_load(file.read_text())["models"]["m"]

    return run


@pytest.mark.parametrize(("case", "task"), [("flag", "binary"), ("quantity", "regression")])
def test_init_asks_and_takes_a_column_for_an_answer(init, case, task):
    *_, name = log = LOGS["doubtful"][case]
    said = init(log, status=2)
    assert f"`--outcome {name}`" in said
    assert "`--outcome none`" in said
    model = init(log, "--outcome", name)
    assert (model["task"], model["columns"]) == (task, {"outcome": name})
    assert name not in str(model["features"])


@pytest.mark.parametrize("name", ["is_fraud", "target"])
def test_init_takes_none_for_an_answer(init, name):
    model = init(pl.DataFrame(LOGS["doubtful"]["flag"]).rename({"is_fraud": name}), "--outcome", "none")
    assert "columns" not in model
    assert model["features"]["categorical"] == [name]


def test_an_answer_that_cannot_be_right_is_refused(init):
    assert "no column is named 'gone'" in init(churn_log(50), "--outcome", "gone", status=2)
    assert "rename it" in init(churn_log(50), "--outcome", "none", status=2)


def test_a_training_set_s_label_can_be_named(init):
    model = init(churn_log(50).select("age", gone="outcome"), "--outcome", "gone")
    assert (model["classes"], model["columns"]) == (["leave", "stay"], {"outcome": "gone"})


def test_two_that_could_be_the_outcome_are_asked_about(init):
    log = pl.DataFrame(LOGS["doubtful"]["flag"]).with_columns(
        disputed=pl.col("is_fraud") * (pl.col("x") > -1)
    )
    assert "Is is_fraud or disputed the outcome" in init(log, status=2)


def compared(command, tmp_path, log):
    pl.DataFrame(log).write_csv(tmp_path / "log.csv")
    result = command("compare", "log.csv", "log.csv", "--format", "json")
    return result.model(), " ".join(result.err.split())


def test_compare_invents_no_labels_and_says_how_to_name_them(command, tmp_path):
    report, said = compared(command, tmp_path, LOGS["doubtful"]["quantity"])
    assert report["counts"]["labelled"] == 0
    assert "list_price" in report["drift"]["features"]
    assert "--outcome list_price" in said


@pytest.mark.parametrize(
    ("predicted", "true"),
    [("0 1", "No Yes"), ("No Yes", "0 1"), ("false true", "f t"), ("N Y", "False True")],
)
def test_flags_in_two_spellings_are_two_classes(command, tmp_path, predicted, true):
    log = LOGS["outcome"]["calibrated"]
    spelled = {
        name: np.array(words.split())[log[name]]
        for name, words in (("prediction", predicted), ("defaulted", true))
    }
    metrics = compared(command, tmp_path, log | spelled)[0]["metrics"]
    assert metrics["accuracy"]["value"] == pytest.approx(accuracy_score(log["defaulted"], log["prediction"]))
    assert metrics["roc_auc"]["value"] == pytest.approx(
        roc_auc_score(log["defaulted"], log["score"]), abs=0.002
    )


@pytest.mark.parametrize(
    ("name", "in_order", "taken"),
    [
        ("account_opened_at", False, False),
        ("account_opened_at", True, False),
        ("renews_at", False, False),
        ("scored_at", False, True),
        ("at", True, True),
    ],
)
def test_a_date_among_the_inputs_is_not_the_timestamp(name, in_order, taken):
    log = churn_log(100, span=timedelta(days=3_000)).rename({"timestamp": name})
    model = guess_model(log if in_order else log.sample(fraction=1, shuffle=True, seed=0)).model
    assert model.columns == ({"timestamp": name} if taken else {})
