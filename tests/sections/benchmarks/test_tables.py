import hashlib

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from robust_agent.core.errors import UserError
from tests.support.models import BINARY

FLOOR = [{"name": "floor", "metric": "accuracy", "min": 0.85}]


def by_spend(batch):
    return np.where(batch["spend"].to_numpy() > 0, "leave", "stay")


def seen_under(benchmark, name, severity, **settings):
    """The table as a model gets it."""
    batches = []

    def model(batch):
        batches.append(batch)
        return by_spend(batch)

    options = {key: settings.pop(key) for key in ("seed", "batch_size") if key in settings}
    benchmark({"v": model}, perturbations={name: {"severities": [severity], **settings}}, **options)
    return pl.concat(batches[len(batches) // 2 :])


def test_figures_agree_with_scikit_learn(benchmark, table, tmp_path):
    offset = {"severities": [0.01, 0.5, 2], "inputs": ["spend"]}
    report = benchmark({"v": by_spend}, perturbations={"offset": offset}, goals=FLOOR)
    version, truth = report.versions["v"], table["outcome"]
    clean = metrics.accuracy_score(truth, by_spend(table))
    assert report.data.sha256 == hashlib.sha256((tmp_path / "data.parquet").read_bytes()).hexdigest()
    assert version.clean.estimate.value == pytest.approx(clean)
    for step in version.perturbations["offset"].steps:
        moved = by_spend(table.with_columns(pl.col("spend") + step.severity * table["spend"].std(ddof=0)))
        assert step.metrics["f1"].value == pytest.approx(metrics.f1_score(truth, moved, pos_label="leave"))
        assert step.drop.value == pytest.approx(clean - metrics.accuracy_score(truth, moved))
        assert step.changed.value == pytest.approx((moved != by_spend(table)).mean())
    assert version.perturbations["offset"].holds_to == {"floor": 0.01}
    assert version.perturbations["offset"].breaks_at == {"floor": 0.5}


@pytest.mark.parametrize(("withstand", "verdict"), [(None, "met"), (0.01, "met"), (2, "violated")])
def test_only_severities_to_withstand_decide_the_verdict(benchmark, table, withstand, verdict):
    offset = {"severities": [2], "withstand": withstand}
    report = benchmark({"v": by_spend}, perturbations={"offset": offset}, goals=FLOOR)
    assert report.versions["v"].verdict == verdict


def test_noise_has_its_stated_size_and_keeps_types(benchmark, table):
    seen = seen_under(benchmark, "noise", 0.5)
    assert seen.schema == table.drop("outcome").schema
    assert seen["plan"].equals(table["plan"])
    for name in ("spend", "visits"):
        assert (seen[name] - table[name]).std() == pytest.approx(0.5 * table[name].std(), rel=0.1)


def test_missing_stuck_and_swapped_values_come_in_their_stated_shares(benchmark, table):
    missing = seen_under(benchmark, "missing", 0.3)
    assert np.array(missing.null_count().row(0)) / 400 == pytest.approx(0.3, abs=0.07)
    stuck = seen_under(benchmark, "stuck", 0.3, inputs=["visits"], at=7)
    assert (stuck["visits"] == 7).mean() == pytest.approx(0.3, abs=0.07)
    assert stuck["spend"].equals(table["spend"])
    swapped = seen_under(benchmark, "swap", 1)
    assert (swapped["plan"] != table["plan"]).all()
    assert set(swapped["plan"]) == set(table["plan"])


def test_a_sensor_can_read_low(benchmark, table):
    seen = seen_under(benchmark, "rescale", 1, direction="down")
    assert seen["spend"].to_numpy() == pytest.approx(table["spend"].to_numpy() / 2)


def test_draws_follow_the_seed_and_not_the_batch_size(benchmark, table):
    first = seen_under(benchmark, "noise", 1, batch_size=400)
    assert first.equals(seen_under(benchmark, "noise", 1, batch_size=33))
    assert not first.equals(seen_under(benchmark, "noise", 1, batch_size=400, seed=1))


def test_a_failing_row_is_a_wrong_answer_and_spares_its_neighbours(benchmark, table):
    def strict(batch):
        if batch["spend"].null_count():
            raise ValueError("spend is missing")
        return by_spend(batch)

    seen = seen_under(benchmark, "missing", 0.25)
    report = benchmark({"v": strict}, perturbations={"missing": {"severities": [0.25]}}, goals=FLOOR)
    (step,) = report.versions["v"].perturbations["missing"].steps
    right = seen["spend"].is_not_null() & (pl.Series(by_spend(seen)) == table["outcome"])
    assert (step.failed, step.failure) == (seen["spend"].null_count(), "ValueError: spend is missing")
    assert step.estimate.value == pytest.approx(right.mean())
    assert step.changed.value == pytest.approx(step.failed / 400)
    assert step.goals == {"floor": "violated"}


def test_a_regression_that_answers_nan_meets_no_goal(benchmark, table, tmp_path):
    table.with_columns(outcome=2 * pl.col("spend") + 0.1).write_parquet(tmp_path / "data.parquet")
    report = benchmark(
        {"v": lambda batch: 2 * batch["spend"].to_numpy()},
        model={"task": "regression"},
        perturbations={"missing": {"severities": [0.1, 1]}, "offset": {"severities": [0.01, 1]}},
        goals=[{"name": "near", "metric": "mae", "max": 0.5}],
    )
    sweeps = report.versions["v"].perturbations
    some, every = sweeps["missing"].steps
    assert (some.goals, every.goals) == ({"near": "undecided"}, {"near": "violated"})
    assert (some.failure, every.failed, every.estimate.value) == ("its answer is empty or NaN", 400, None)
    slight, gross = sweeps["offset"].steps
    assert (slight.changed.value, gross.changed.value) == (0, 1)
    assert gross.drop.value == pytest.approx(2 * table["spend"].std(ddof=0) - 0.2)


def test_max_drop_is_judged_on_the_paired_interval(benchmark, table):
    """Two separate intervals on 400 rows would be too wide to show it."""
    goals = [{"name": "holds", "metric": "accuracy", "max_drop": 0.025}]
    report = benchmark({"v": by_spend}, perturbations={"offset": {"severities": [0.005, 1]}}, goals=goals)
    assert [step.goals["holds"] for step in report.versions["v"].perturbations["offset"].steps] == [
        "met",
        "violated",
    ]


def test_further_sets_and_versions_stand_side_by_side(benchmark, table, tmp_path):
    table.drop("outcome").with_columns(-pl.col("spend")).write_csv(tmp_path / "flipped.csv")
    table.head(150).select("outcome", "plan", "visits", "spend").write_ndjson(tmp_path / "site.jsonl")
    sets = {"flipped": {"path": "flipped.csv", "same_rows": True}, "site": "site.jsonl"}
    report = benchmark({"v": by_spend, "lazy": lambda batch: [0] * len(batch)}, sets=sets, perturbations=[])
    first, lazy = report.versions.values()
    assert first.sets["flipped"].changed.value == 1
    assert (first.sets["site"].rows, first.sets["site"].changed) == (150, None)
    stays = (table["outcome"] == "stay").mean()
    assert lazy.against_first.drop.value == pytest.approx(first.clean.estimate.value - stays)
    assert lazy.against_first.changed.value == pytest.approx((table["spend"] > 0).mean())


def test_a_csv_gives_the_declared_features_in_their_order_and_types(benchmark, tmp_path):
    (tmp_path / "data.csv").write_text(
        "zip,hour,note,visits,spend,outcome\n007,3,x,12,1.5,stay\n010,4,y,,2,leave"
    )
    features = {"numeric": ["spend", "visits"], "categorical": ["hour", "zip"]}
    seen = []
    model = {"v": lambda batch: seen.append(batch) or by_spend(batch)}
    benchmark(model, BINARY | {"features": features}, data="data.csv", perturbations=[])
    assert repr(seen[0].rows()) == "[(1.5, 12, 3, '007'), (2.0, None, 4, '010')]"


def scores(batch):
    return 1 / (1 + np.exp(-batch["spend"].to_numpy()))


@pytest.mark.parametrize(
    "model",
    [
        scores,
        lambda batch: np.column_stack([1 - scores(batch), scores(batch)]).astype(np.float32),
        lambda batch: (by_spend(batch), scores(batch)),
        lambda batch: {"label": list(by_spend(batch)), "probability": list(scores(batch))},
        lambda batch: pl.DataFrame({"score": scores(batch)}),
        lambda batch: [{"score": score} for score in scores(batch)],
    ],
)
def test_the_usual_shapes_of_output_are_read(benchmark, table, model):
    report = benchmark({"v": model}, BINARY | {"threshold": 0.5}, perturbations=[], batch_size=399)
    found = report.versions["v"].clean
    assert found.failed == 0
    assert found.metrics["accuracy"].value == metrics.accuracy_score(table["outcome"], by_spend(table))
    auc = metrics.roc_auc_score(table["outcome"] == "leave", scores(table))
    assert found.metrics["roc_auc"].value == pytest.approx(auc, abs=1e-4)


def test_arrays_of_several_labels_go_to_the_model_as_arrays(benchmark, tmp_path):
    inputs = np.random.default_rng(0).normal(size=(200, 3))
    np.savez_compressed(tmp_path / "data.npz", X=inputs, y=(inputs > 0.2).astype(int))

    def in_place(batch):
        answers = (batch > 0).astype(int)
        batch[:] = 0
        return answers

    model = {"task": "multilabel", "classes": ["a", "b", "c"]}
    report = benchmark({"v": in_place, "w": in_place}, model, data="data.npz", perturbations=[])
    for version in report.versions.values():
        loss = version.clean.metrics["hamming_loss"].value
        assert loss == pytest.approx(metrics.hamming_loss(inputs > 0.2, inputs > 0))


def test_changed_data_is_refused_if_pinned_and_noted_if_not(benchmark, table, tmp_path):
    digest = benchmark({"v": by_spend}, perturbations=[]).data.sha256
    table.head(300).write_parquet(tmp_path / "data.parquet")
    with pytest.raises(UserError, match="has changed"):
        benchmark({"v": by_spend}, data={"path": "data.parquet", "sha256": digest})
    assert "The data differ" in benchmark({"v": by_spend}, perturbations=[]).notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "nowhere.csv"}, "no such file"),
        ({"data": {"path": "data.parquet", "outcomes": "outcom"}}, "no column 'outcom'"),
        ({"data": {"path": "data.parquet", "outcomes": "plan"}}, "row 1: .*not one of the classes"),
        ({"perturbations": ["blur"]}, "not a `type` of perturbation for tables"),
        ({"perturbations": {"missing": {"severities": [10]}}}, "at most 1"),
        ({"perturbations": {"noise": {"inputs": ["spnd"]}}}, "'spnd' is not an input"),
        ({"perturbations": {"noise": {"inputs": ["plan"]}}}, "does not apply to 'plan'"),
        ({"perturbations": {"noise": {"direction": "down"}}}, "does not apply to noise"),
        ({"metric": "prevalence"}, "does not say how good"),
        ({"goals": [FLOOR[0] | {"each": "plan"}]}, "neither `each`"),
        ({"versions": {"w": "missing.py:predict"}}, "cannot be loaded: FileNotFoundError"),
        ({"versions": {"w": "math:pi"}}, "cannot be called"),
        ({"versions": {"w": "math:sqrt"}}, "answered none of 400 clean rows: TypeError"),
    ],
)
def test_a_mistake_is_named(benchmark, table, settings, message):
    with pytest.raises(UserError, match=message):
        benchmark({"v": by_spend}, **settings)
