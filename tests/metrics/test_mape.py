"""`mape` is one file, and goes wherever a metric goes."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import foldnorm
from sklearn.metrics import mean_absolute_percentage_error

from robust_agent.core.times import DAY
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.judge import Requirement, judge
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.time.course import Course, Timing
from robust_agent.metrics.time.outline import outline
from tests.metrics.logs import REGRESSION, random_rows, rows_of
from tests.sections.audits.support import audit, covers, unlabelled
from tests.sections.trials.field import RANDOMISED, Field, served
from tests.support.models import START, model_report, open_agent

MODEL = {
    "task": "regression",
    "segments": ["region"],
    "goals": [{"name": "near", "metric": "mape", "max": 0.2}],
}


def mape(rows):
    return measure(REGRESSION, summarise(REGRESSION, rows))["mape"]


def forecasts(rows):
    """`v4` errs by half as much as `v3`. Every twentieth outcome is 0."""
    rng, log = np.random.default_rng(0), served(rows)
    outcome = rng.lognormal(3, 1, rows)
    predicted = outcome * (1 + rng.normal(0, np.where(log["version"] == "v4", 0.1, 0.2)))
    return log.with_columns(prediction=predicted, outcome=outcome * (np.arange(rows) % 20 > 0))


def expected(log):
    return mean_absolute_percentage_error(*log.filter(pl.col("outcome") != 0)["outcome", "prediction"])


def test_outcomes_of_zero_are_counted_and_left_out():
    found = mape(rows_of([1.0, -3.0, 5.0, 0.0], [2.0, -2.0, 0.0, 0.0]))
    assert (found.value, found.note) == (0.5, "without 2 rows whose outcome is 0")
    assert mape(rows_of([1.0], [0.0])).reason == "there are only rows whose outcome is 0"


def test_its_interval_covers_a_heavy_tail():
    # Outcomes are uniform from 1 to 100, and every error is 1.
    samples = np.random.default_rng(0).uniform(1, 100, (200, 300))
    assert np.mean([covers(mape(rows_of(its + 1, its)), np.log(100) / 99) for its in samples]) > 0.92


def test_its_interval_covers_outcomes_that_come_close_to_zero():
    # Every error is 1, and the mean of 1 / a lognormal is exp(sigma² / 2).
    samples = np.random.default_rng(0).lognormal(0, 2.5, (200, 200))
    assert np.mean([covers(mape(rows_of(its + 1, its)), np.exp(2.5**2 / 2)) for its in samples]) > 0.92


def last_day(days):
    summaries = [summarise(REGRESSION, its) for its in days]
    outlines = {day * DAY: outline(REGRESSION, its, {}) for day, its in enumerate(summaries)}
    timing = Timing([Course(REGRESSION, summaries[-1], DAY, outlines)], max(outlines), max(outlines) + DAY)
    return Evidence(REGRESSION, summaries[-1], timing=timing).figures(["mape", "mae", "pearson"])


def test_a_day_of_tiny_outcomes_may_come_again_but_an_outage_is_over():
    days = [random_rows(REGRESSION, 100, seed) for seed in range(30)]
    tiny = replace(days[10], outcome=np.append(1e-3, days[10].outcome[1:]))
    outage = replace(days[10], predicted=1000 * days[10].predicted)
    after_tiny, after_outage = (last_day([*days[:10], its, *days[11:]])["mape"] for its in (tiny, outage))
    assert after_tiny.high > 0.9 * mape(tiny).value and "another day as extreme" in after_tiny.note
    assert after_outage.high < 0.2 and after_outage.note is None


def test_ten_labels_have_an_interval_once_other_days_are_known():
    days = [random_rows(REGRESSION, 10, seed) for seed in range(50)]
    found = [last_day(days[end - 20 : end]) for end in range(20, 50)]
    assert np.mean([covers(its["mae"], foldnorm.mean(0.2)) for its in found]) >= 0.9
    assert found[0]["mape"].high and found[0]["pearson"].reason == "an interval needs 30 labels"
    assert last_day(days[:1])["mae"].reason == "an interval needs 30 labels"
    assert last_day([*days[:20], days[20][:9]])["mae"].reason == "an interval needs 10 labels"


@pytest.mark.parametrize(("limit", "verdict"), [(5, "met"), (0.8, "undecided"), (0.01, "violated")])
def test_a_goal_is_judged_on_a_day_of_twenty_labels(tmp_path, limit, verdict):
    rows, hours = random_rows(REGRESSION, 400), np.arange(400) * timedelta(minutes=72)
    log = pl.DataFrame(
        {"timestamp": list(START + hours), "prediction": rows.predicted, "outcome": rows.outcome}
    )
    model = {"task": "regression", "goals": [{"name": "near", "metric": "mae", "max": limit, "window": "1d"}]}
    with open_agent(tmp_path, "sqlite:///a.db", model) as agent:
        agent.ingest("churn", log)
        report = model_report(agent, *((START + timedelta(days=day)).isoformat() for day in (19, 20)))
    (goal,) = report.goals
    assert (goal.labelled, goal.verdict, goal.pages) == (20, verdict, verdict == "violated")


def test_one_tiny_outcome_in_the_reference_does_not_let_anything_pass():
    rows = random_rows(REGRESSION, 500)
    reference = replace(rows, outcome=np.append(1e-9, rows.outcome[1:]))
    found = judge(
        REGRESSION,
        Requirement("mape", max_drop=0.05),
        *(summarise(REGRESSION, its) for its in (rows, reference)),
    )
    assert found.verdict == "undecided"


def test_goals_segments_and_a_trial(tmp_path):
    field, log = Field(tmp_path, MODEL), forecasts(2000)
    with field.agent:
        field.start(RANDOMISED | {"primary": {"metric": "mape"}})
        field.ingest(log)
        report, trial = model_report(field.agent), field.status()
    assert report.metrics["mape"].value == pytest.approx(expected(log))
    assert report.metrics["mape"].note == "without 100 rows whose outcome is 0"
    north = expected(log.filter(region="north"))
    assert report.segments["region"]["north"].metrics["mape"].value == pytest.approx(north)
    assert report.goals[0].verdict == "met"
    gain = expected(log.filter(version="v4")) - expected(log.filter(version="v3"))
    assert trial.difference.value == pytest.approx(gain) and trial.difference.high < 0


def test_an_audit(tmp_path):
    log = forecasts(2000)
    with unlabelled(tmp_path, log, MODEL) as agent:
        found, (goal,) = audit(agent, tmp_path / "a.csv", log, size=300), model_report(agent).goals
    assert covers(found.metrics["mape"], expected(log))
    assert (goal.verdict, goal.judged_on) == ("met", "audits")
