"""Logs whose columns mean something other than their names say."""

import numpy as np
import polars as pl
import pytest
import yaml
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from tests.support.models import ALWAYS, BINARY, churn_log, settings

LOG = churn_log(600)
P = LOG["score"].to_numpy()
AUC = roc_auc_score(LOG["outcome"] == "leave", P)
SURE = np.maximum(P, 1 - P)
SCORES = {
    "confidence": SURE,
    "percentages": 100 * P,
    "log_probabilities": np.log(P),
    "other_class": 1 - P,
}
RANDOM = np.random.default_rng(0)
ANIMALS = np.array(["dog", "cat", "bird"])
CHANCES = RANDOM.dirichlet([0.3] * 3, 600)
TRUE = (RANDOM.random((600, 1)) > CHANCES.cumsum(axis=1)).sum(axis=1)
THREE = pl.DataFrame({"prediction": ANIMALS[CHANCES.argmax(axis=1)], "outcome": ANIMALS[TRUE], "x": P})
MULTICLASS = {"task": "multiclass", "classes": ["bird", "cat", "dog"]}


@pytest.fixture
def compare(command, tmp_path):
    def run(log, model=None, reference=None, status=0):
        if model:
            (tmp_path / "robust-agent.yaml").write_text(settings("sqlite:///a.db", {"m": model}))
        log.write_ndjson(tmp_path / "log.jsonl")
        (log if reference is None else reference).write_ndjson(tmp_path / "ref.jsonl")
        result = command("compare", "ref.jsonl", "log.jsonl", "--format", "json", status=status)
        if status:
            return result.err
        report = result.model()
        metrics = {name: its["value"] for name, its in report["metrics"].items()}
        return metrics, " ".join([*result.err.split(), *report["notes"]]), report

    return run


@pytest.fixture
def init(command, tmp_path):
    def run(log):
        log.write_parquet(tmp_path / "log.parquet")
        said = command("init", "log.parquet", "--model", "m").out
        return yaml.safe_load((tmp_path / "robust-agent.yaml").read_text())["models"]["m"], said

    return run


@pytest.mark.parametrize("model", [None, BINARY], ids=["guessed", "configured"])
@pytest.mark.parametrize("meaning", SCORES)
def test_scores_are_read_by_what_they_are(compare, meaning, model):
    metrics, said, _ = compare(LOG.with_columns(score=SCORES[meaning]), model)
    assert metrics["roc_auc"] == pytest.approx(AUC, abs=0.002)
    assert metrics["log_loss"] == pytest.approx(log_loss(LOG["outcome"] == "leave", P))
    assert f"scores: {meaning}" in said or (meaning, model) == ("other_class", None)


@pytest.mark.parametrize("sure", [SURE, 100 * SURE, np.log(SURE)])
def test_another_class_s_score_beside_a_reference_with_the_positive_s(compare, sure):
    metrics, _, report = compare(LOG.with_columns(score=sure), reference=LOG)
    assert metrics["roc_auc"] == pytest.approx(AUC, abs=0.002)
    assert metrics["roc_auc"] == pytest.approx(report["reference"]["roc_auc"]["value"])


@pytest.mark.parametrize("copies", [1, 2], ids=["in one pass", "through a database"])
def test_scores_that_are_inverted_beside_the_reference_are_not_turned(compare, copies):
    metrics, said, _ = compare(pl.concat([LOG.with_columns(score=1 - P)] * copies), reference=LOG)
    assert metrics["roc_auc"] == pytest.approx(1 - AUC, abs=0.002)
    assert "The scores fall as the positive class is predicted" in said


@pytest.mark.parametrize("model", [None, BINARY], ids=["guessed", "configured"])
@pytest.mark.parametrize("threshold", [0.9, pl.when(pl.col("region") == "west").then(0.6).otherwise(0.95)])
def test_a_high_threshold_is_not_misread(compare, threshold, model):
    flagged = pl.when(pl.col("score") > threshold).then(pl.lit("leave")).otherwise(pl.lit("stay"))
    log = LOG.filter(pl.col("score") > 0.5).with_columns(prediction=flagged)
    metrics, said, _ = compare(log, model)
    assert metrics["roc_auc"] == pytest.approx(
        roc_auc_score(log["outcome"] == "leave", log["score"]), abs=0.005
    )
    assert "confidence" not in said


def test_one_stray_outcome_leaves_a_winner_s_score_binary(init):
    model, _ = init(LOG.with_columns(score=SURE, outcome=LOG["outcome"].clone().scatter(0, "unsure")))
    assert (model["task"], model["scores"]) == ("binary", "confidence")


def test_a_winner_s_score_without_its_class_is_refused(compare):
    assert "`scores: confidence`" in compare(LOG.with_columns(score=SURE).drop("prediction"), status=2)


@pytest.mark.parametrize("name", ["score", "confidence"])
def test_label_and_score_alone_are_the_answer(init, name):
    model, _ = init(LOG.select("age", pl.Series(name, SURE), label="prediction"))
    assert (model["scores"], model["columns"]["prediction"]) == ("confidence", "label")


def test_a_setting_mends_the_rows_stored_before_it(command, tmp_path):
    LOG.with_columns(score=SURE).write_csv(tmp_path / "log.csv")
    (tmp_path / "robust-agent.yaml").write_text(settings("sqlite:///a.db", {"m": BINARY}))
    assert "scores: confidence" in command("ingest", "log.csv").err
    (tmp_path / "robust-agent.yaml").write_text(
        settings("sqlite:///a.db", {"m": BINARY | {"scores": "confidence"}})
    )
    report = command("report", "--since", ALWAYS, "--format", "json").model()
    assert report["metrics"]["roc_auc"]["value"] == pytest.approx(AUC, abs=0.002)


@pytest.mark.parametrize("model", [None, MULTICLASS | {"features": {"numeric": ["x"]}}])
def test_one_score_of_several_classes(compare, model):
    metrics, said, _ = compare(THREE.with_columns(score=CHANCES.max(axis=1)), model)
    assert metrics.get("log_loss") is None
    assert "scores: confidence" in said


@pytest.mark.parametrize("model", [None, MULTICLASS], ids=["guessed", "configured"])
def test_scores_listed_in_another_order(compare, model):
    metrics, said, _ = compare(THREE.with_columns(scores=CHANCES), model)
    assert metrics["log_loss"] == pytest.approx(log_loss(TRUE, CHANCES))
    assert "dog, cat, bird" in said


@pytest.mark.parametrize("model", [None, MULTICLASS], ids=["guessed", "configured"])
@pytest.mark.parametrize("prefix", ["", "LABEL_"])
def test_indices_beside_named_outcomes(compare, prefix, model):
    indices = [f"{prefix}{index}" for index in CHANCES.argmax(axis=1)]
    metrics, said, _ = compare(THREE.with_columns(prediction=pl.Series(indices)), model)
    assert metrics["accuracy"] == pytest.approx(accuracy_score(TRUE, CHANCES.argmax(axis=1)))
    assert "Going by the outcomes" in said


@pytest.mark.parametrize("model", [None, MULTICLASS], ids=["guessed", "configured"])
def test_indices_that_nothing_explains_are_refused(compare, model):
    assert "`predictions: indices`" in compare(
        THREE.with_columns(prediction=np.arange(600) % 3), model, status=2
    )


def label_sets(flags):
    return pl.Series([ANIMALS[row].tolist() for row in flags], dtype=pl.List(pl.String))


TASKS = {
    "binary": LOG.select("age", (pl.col("prediction", "outcome") == "leave").cast(pl.Int8)),
    "multiclass": THREE,
    "multilabel": pl.DataFrame(
        {
            "x": P,
            "prediction": label_sets(CHANCES > 0.3),
            "outcome": label_sets(RANDOM.random((600, 3)) < CHANCES),
        }
    ),
    "regression": LOG.select("spend", prediction="age", outcome=pl.col("age") + 3 * pl.col("spend")),
}


@pytest.mark.parametrize("task", TASKS)
def test_an_outcome_under_its_own_name(init, task):
    name = "seen" if task.startswith("multi") else "as_observed"  # Many inputs hold flags or numbers.
    model, said = init(TASKS[task].rename({"outcome": name}))
    assert (model["task"], model["columns"]) == (task, {"outcome": name})
    assert f"{name} is taken for the outcome" in said


def test_inputs_are_not_taken_for_the_outcome(init):
    log = TASKS["regression"].rename({"outcome": "load_lag_1"}).with_columns(flag=TRUE == 1)
    assert "columns" not in init(log)[0]


def test_every_field_under_its_own_name(init):
    names = {
        "id": "call_id",
        "timestamp": "scored",
        "prediction": "action",
        "score": "churn_prob",
        "outcome": "did",
    }
    born = LOG["timestamp"].shuffle(0).alias("born")
    model, _ = init(LOG.rename(names).with_columns(born, member_id=pl.int_range(600)))
    assert model["columns"] == names


@pytest.mark.parametrize(
    ("log", "columns"),
    [
        (LOG.select(prediction="score", gone="outcome"), {"score": "prediction", "outcome": "gone"}),
        (LOG.select("outcome", decision="prediction"), {"prediction": "decision"}),
        (LOG.select("outcome", risk_score="score"), {"score": "risk_score"}),
        (LOG.select("prediction", "age", p1="score"), {"score": "p1"}),
        (LOG.select("score", gone="outcome"), {"outcome": "gone"}),
    ],
)
def test_one_answer_leads_to_the_other(init, log, columns):
    model, _ = init(log)
    assert (model["task"], model["columns"]) == ("binary", columns)


def test_numbered_labels_are_the_numbered_classes(compare):
    log = TASKS["binary"].with_columns(prediction=pl.format("LABEL_{}", "prediction"), score=SURE)
    assert compare(log)[0]["roc_auc"] == pytest.approx(AUC, abs=0.002)


def test_a_training_set_s_probability_is_an_input(compare):
    log = LOG.with_columns(renewal_probability=P / 2)
    _, _, report = compare(log, reference=log.drop("prediction", "score"))
    assert "renewal_probability" in report["drift"]["features"]


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: RANDOM.permutation(list("abcdefgh"))[:3].tolist(), "ranking"),
        (lambda: RANDOM.random((2, 4)).tolist(), "boxes"),
        (lambda: RANDOM.random(4).tolist(), "box"),
        (lambda: [{"label": "cat", "box": [1, 2, 3, 4]}] * 2, "boxes"),
        (lambda: RANDOM.choice(["O", "B-PER", "I-PER"], RANDOM.integers(3, 9)).tolist(), "tokens"),
    ],
)
def test_lists_that_are_no_labels_are_rankings_or_freeform(compare, make, word):
    _, said, report = compare(pl.DataFrame({"prediction": [make() for _ in range(60)]}))
    assert report["task"] == ("ranking" if word == "ranking" else "freeform")
    assert word in said


def test_a_flag_for_each_label_and_a_list_of_one_class(compare):
    flags = {"prediction": (CHANCES > 0.3) * 1, "outcome": np.eye(3, dtype=int)[TRUE]}
    assert compare(pl.DataFrame(flags))[0]["f1_micro"] == pytest.approx(
        2 * (flags["prediction"] * flags["outcome"]).sum() / (flags["prediction"].sum() + 600)
    )
    wrapped = LOG.with_columns(pl.concat_list("prediction"), pl.concat_list("score"))
    assert compare(wrapped)[0]["roc_auc"] == pytest.approx(AUC, abs=0.002)


def test_every_input_is_watched_or_named(init):
    texts = {f"note{n}": [f"about {row}" for row in range(600)] for n in range(14)}
    ages = LOG["age"].cast(pl.String).to_list()
    odd = {"stray": ["true", *ages[1:]], "often": ["unknown"] * 200 + ages[200:], "never": [None] * 600}
    model, said = init(LOG.hstack(pl.DataFrame(texts | odd)))
    assert model["features"]["numeric"] == ["age", "spend", "stray", "often"]
    assert f"short texts: {', '.join(texts)}." in said
    assert "empty: never." in said


def test_an_input_that_starts_empty(init):
    late = pl.Series("late", [None] * 135_000 + P.tolist())
    assert init(late.to_frame().with_columns(prediction=0.5))[0]["features"] == {"numeric": ["late"]}


def test_settings_that_match_no_column_are_named(compare, command):
    asked = {
        "features": {"numeric": ["age", "spent"]},
        "columns": {"unit": "customer"},
        "segments": ["country"],
        "domain": {"height": {"min": 0}},
    }
    said = compare(LOG, BINARY | asked)[1]
    for told in (said, " ".join(command("ingest", "log.jsonl").err.split())):
        assert "spent in `features`; did you mean 'spend'?" in told
        assert all(
            text in told for text in ("customer in `columns`", "country in `segments`", "height in `domain`")
        )
