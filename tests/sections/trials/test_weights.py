import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_percentage_error, recall_score

from tests.sections.trials.field import RANDOMISED, SHADOW, is_right, served
from tests.support.models import BINARY

OTHER = pl.col("outcome").replace({"stay": "leave", "leave": "stay"})


def weighted(rows, scale=1.0):
    """The candidate fails on the few rows that stand for many."""
    weight = np.random.default_rng(1).choice([0, 1, 20], rows.height, p=[0.2, 0.7, 0.1]) * scale
    fails = (pl.col("version") == "v4") & (weight > scale)
    return rows.with_columns(
        sample_weight=weight, prediction=pl.when(fails).then(OTHER).otherwise("prediction")
    )


def scored(metric, rows, **options):
    return metric(rows["outcome"], rows["prediction"], sample_weight=rows["sample_weight"], **options)


def test_a_randomised_trial_honours_weights_at_any_scale_and_splits_by_units(open_field, tmp_path):
    protocol = RANDOMISED | {"primary": {"metric": "f1"}, "guardrails": [{"metric": "recall", "min": 0.1}]}
    reports = []
    for scale in (1, 1e-9):
        rows = weighted(served(2000, (0.7, 0.95)), scale)
        field = open_field(database=f"sqlite:///{tmp_path / f'{scale}.db'}")
        field.start(protocol)
        field.ingest(rows.with_columns(outcome=pl.when(pl.col("sample_weight") > 0).then("outcome")))
        reports.append(field.status())
    report, scaled = reports
    arms = [rows.filter(version=version) for version in ("v3", "v4")]
    assert arms[1].select(is_right().mean()).item() > arms[0].select(is_right().mean()).item()
    assert (report.decision, scaled.decision) == ("reject", "reject")
    assert [arm.estimate.value for arm in report.arms] == pytest.approx(
        [scored(f1_score, arm, pos_label="leave") for arm in arms]
    )
    assert report.guardrails[0].estimate.value == pytest.approx(
        scored(recall_score, arms[1], pos_label="leave")
    )
    assert scaled.difference.high == pytest.approx(report.difference.high, rel=1e-4)
    assert [arm.units for arm in report.arms] == [arm.height for arm in arms]
    assert all(check.passed for check in report.checks) and report.units == (rows["sample_weight"] > 0).sum()


def test_a_shadow_takes_the_weights_of_the_served_rows(field):
    rows = served(2000, (0.7, 0.7))
    shadow = weighted(rows.with_columns(version=pl.lit("v4"), prediction="outcome"))
    control = rows.with_columns(shadow["sample_weight"], version=pl.lit("v3"))
    field.start(SHADOW)
    field.ingest(control)
    field.ingest(shadow.select("id", "prediction"), version="v4", shadow=True)
    report, gain = field.status(), scored(accuracy_score, shadow) - scored(accuracy_score, control)
    assert (report.decision, report.difference.value) == ("reject", pytest.approx(gain))


def test_a_single_trial_judges_its_goals_on_weighted_rows(open_field):
    field = open_field(BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.7}]})
    rows = weighted(served(1000, (1, 1)).with_columns(version=pl.lit("v4")))
    field.start({"design": "single", "version": "v4", "goals": ["floor"]})
    field.ingest(rows)
    report = field.status()
    assert report.decision == "reject"
    assert report.goals[0].estimate.value == pytest.approx(scored(accuracy_score, rows))


def test_a_measurement_is_weighted(field):
    rows, ratings = weighted(served(200)), np.random.default_rng(2).integers(1, 6, 200)
    field.start(RANDOMISED | {"primary": {"measurement": "rating"}})
    field.ingest(rows.drop("outcome"))
    log = field.agent.collector("churn")
    for id, rating in zip(rows["id"], ratings, strict=True):
        log.measurement(id, "rating", rating)
    assert log.flush(timeout=30)
    for arm in field.status().arms:
        mean = np.average(ratings, weights=rows["sample_weight"] * (rows["version"] == arm.version))
        assert arm.estimate.value == pytest.approx(mean)


def test_a_metric_that_gives_its_own_terms_can_be_the_primary(open_field):
    field, random, rows = open_field({"task": "regression"}), np.random.default_rng(3), served(600)
    truth, noise = random.integers(10, size=600), np.where(rows["version"] == "v4", 1, 3)
    rows = rows.with_columns(
        outcome=truth, prediction=truth + random.normal(0, noise), sample_weight=random.uniform(1, 3, 600)
    )
    field.start(RANDOMISED | {"primary": {"metric": "mape"}})
    field.ingest(rows)
    report, defined = field.status(), rows.filter(pl.col("outcome") != 0)
    expected = [scored(mean_absolute_percentage_error, defined.filter(version=v)) for v in ("v3", "v4")]
    assert [arm.estimate.value for arm in report.arms] == pytest.approx(expected)
    assert (report.decision, report.units) == ("adopt", defined.height)
