"""Labels that go missing within days, by outcome or by horizon, through the whole path."""

import numpy as np
import polars as pl
import pytest

from tests.pipeline.test_days import FLOOR, day, log, report_on
from tests.support.models import BINARY, open_agent

HOURS = np.arange(7 * 24)


def week(accuracy):
    """50 rows an hour."""
    return log(accuracy, hours=1).gather_every(8)


def judged(folder, rows, labelled, model=BINARY, goal=FLOOR):
    """The outcomes come later than their predictions were summarised."""
    with open_agent(folder, "sqlite:///a.db", model | {"goals": [goal]}) as agent:
        agent.ingest("churn", rows.drop("outcome"))
        with agent.caught_up("churn"):
            pass
        agent.ingest("churn", rows.filter(labelled).select("id", "outcome"), outcomes=True)
        return report_on(agent, 0, 7).goals[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("hidden", "kept", "named"),
    [
        (HOURS % 24 < 8, 0, "no row from 00:00 to 08:00 of any day has a label"),
        (HOURS % 24 < 8, 0.1, "of the rows from 00:00 to 08:00 of any day have a label"),
        ((HOURS >= 53) & (HOURS < 91), 0, f"no row from {day(2).day} {day(2):%B} 05:00 to "),
    ],
)
def test_hours_without_labels_are_not_made_up_from_the_rest_of_their_day(tmp_path, hidden, kept, named):
    rows = week(np.where(hidden, 0.3, 0.9))
    chance = np.random.default_rng(1).random(rows.height)
    goal = judged(tmp_path, rows, ~hidden.repeat(50) | (chance < kept))
    truth = (rows["prediction"] == rows["outcome"]).mean()
    assert goal.verdict == "undecided" and goal.low < truth < 0.8 and named in goal.reason


@pytest.mark.long
def test_labels_that_come_in_bursts_still_decide(tmp_path):
    labelled = (np.random.default_rng(2).random(168) < 0.7).repeat(50)
    assert judged(tmp_path, week(np.full(168, 0.9)), labelled).verdict == "met"


@pytest.mark.long
@pytest.mark.parametrize(("accuracy", "right", "named"), [(0.9, False, "contradicts"), (0.6, True, "agrees")])
def test_corrections_alone_or_confirmations_alone_decide_nothing(tmp_path, accuracy, right, named):
    rows = week(np.full(168, accuracy))
    goal = judged(tmp_path, rows, (rows["prediction"] == rows["outcome"]) == right)
    assert goal.verdict == "undecided" and goal.low < accuracy + 0.01 < goal.high + 0.02
    assert f"every label {named}" in goal.reason


def test_a_day_or_a_segment_is_not_condemned_by_the_labels_that_the_whole_shows_to_be_selective(tmp_path):
    rng, rows = np.random.default_rng(3), week(np.full(168, 1.0))
    score, classes = 1 / (1 + np.exp(-2 * rng.normal(size=rows.height))), np.array(BINARY["classes"])
    said, truth = score > 0.5, rng.random(rows.height) < score
    rows = rows.with_columns(
        score=score,
        prediction=classes[said * 1],
        outcome=classes[truth * 1],
        site=rng.integers(8, size=len(said)),
    )
    labelled = (said != truth) | (rng.random(rows.height) < 0.5)
    goal = judged(tmp_path, rows, labelled, goal=FLOOR | {"min": 0.73, "each": "site"})
    assert (said == truth).mean() > 0.77
    assert {(its.verdict, its.collapse) for its in goal.segments.values()} == {("undecided", None)}


def test_horizons_without_outcomes_are_named_and_the_cure_is_to_wait(tmp_path):
    night, horizon, _ = (its.ravel() for its in np.meshgrid(range(7), range(1, 10), range(40), indexing="ij"))
    noise = np.random.default_rng(4).normal(size=(2, len(night)))
    rows = pl.DataFrame(
        {
            "id": np.arange(len(night)).astype(str),
            "timestamp": [day(int(its)) for its in night],
            "horizon": horizon,
            "prediction": noise[0],
            "outcome": noise[0] + noise[1] * horizon,
        }
    )
    model, ceiling = (
        {"task": "regression", "segments": ["horizon"]},
        {"name": "c", "metric": "mae", "max": 3.5},
    )
    goal = judged(tmp_path, rows, night + horizon < 7, model, ceiling)
    assert goal.verdict == "undecided" and "`outcomes.wait`" in goal.reason
