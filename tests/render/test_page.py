"""What the page says and draws, without a browser."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.metrics import confusion_matrix

from robust_agent.core.estimates import Confusion, Estimate
from robust_agent.render.html import as_html, briefing
from robust_agent.sections.contents import classes, timeline
from robust_agent.sections.explaining.report import Cause, Explanation
from robust_agent.sections.report import Drift
from robust_agent.sections.standing import Standing
from tests.render import samples
from tests.render.samples import INPUT
from tests.support.models import START


def happened(model):
    return briefing.happened(model, Standing.of(model))


def to_do(model):
    return briefing.to_do(model, Standing.of(model))


@pytest.fixture
def calm(model):
    met = [goal for goal in model.goals if goal.verdict == "met"]
    return replace(model, verdict="met", goals=met, drift=Drift(), trials=[], incidents=[])


def test_a_model_that_is_fine_needs_nothing(calm):
    assert (list(happened(calm)), to_do(calm)) == ([], ["Nothing is needed."])


def test_a_met_verdict_hides_neither_a_harmful_trial_nor_a_failed_job(calm):
    troubled = replace(calm, trials=[samples.trial()], failures={"drift": "the disk is full"})
    assert "harmful" in next(happened(troubled)).text
    mend, withdraw = to_do(troubled)
    assert "failed job" in mend
    assert "out of service" in withdraw


def test_the_briefing_names_the_worst_segment_and_the_input_that_moved(model):
    assert next(happened(model)).text.endswith(f"in {samples.CATEGORY}.")
    unexplained = Drift(episodes=[replace(its, explanation=None) for its in model.drift.episodes])
    assert any(f"what changed in {INPUT}" in step for step in to_do(replace(model, drift=unexplained)))


@pytest.mark.parametrize(("until", "named"), [(None, "spend"), (samples.END, "age")])
def test_a_cause_that_lasts_comes_before_the_input_that_drifted(calm, until, named):
    cause = Cause(kind="input", input="spend", effect=-0.3, description="", until=until)
    found = Explanation(metric="f1", change=Estimate(-0.3), causes=[cause], description="spend is too high")
    episode = replace(samples.episode(START, performance="fell"), explanation=found)
    fallen = replace(calm, drift=Drift(episodes=[episode]))
    assert next(happened(fallen)).text.startswith(named)
    assert f" {named}" in to_do(fallen)[0]


@pytest.mark.parametrize(("metric", "retrain"), [("accuracy", True), ("latency_p95", False)])
def test_retraining_is_advised_only_where_it_could_help(calm, metric, retrain):
    broken = replace(
        calm, verdict="violated", goals=[replace(calm.goals[0], metric=metric, verdict="violated")]
    )
    (step,) = to_do(broken)
    assert ("retrain" in step) == retrain


@pytest.mark.parametrize(
    ("metric", "reference", "expected"),
    [("r2", 0.75, [0.5]), ("rmse", 2, [2.25]), ("bias", -1, [-1.25, 1.25])],
)
def test_the_line_of_a_drop_lies_on_the_worse_side_of_the_reference(calm, metric, reference, expected):
    goal = replace(calm.goals[0], metric=metric, min=None, max_drop=0.25)
    model = replace(
        calm, task="regression", settings=None, goals=[goal], reference={metric: Estimate(reference)}
    )
    assert timeline.levels(model, metric) == expected


def test_periods_without_rows_or_values_are_gaps_and_never_zero(calm):
    first, second, *_, last = calm.timeline
    unlabelled = replace(second, metrics=dict.fromkeys(second.metrics, Estimate(None)))
    (line,) = timeline.over_time(replace(calm, timeline=[first, unlabelled, last]))[0].series
    assert list(line.y) == [first.metrics["accuracy"].value, None, None, last.metrics["accuracy"].value]


def test_an_open_episode_is_shaded_to_the_end(calm):
    onset = START + timedelta(days=4)
    chart = timeline.over_time(replace(calm, drift=Drift(episodes=[samples.episode(onset)])))[0]
    assert chart.shades == [(onset.timestamp(), samples.END.timestamp())]


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1))
def test_the_bounded_matrix_is_a_true_part_of_the_whole(pairs):
    truth, said = zip(*pairs, strict=True)
    whole = confusion_matrix(truth, said, labels=range(30))
    shown = classes.matrix(Confusion([str(label) for label in range(30)], whole.tolist()))
    kept = [int(label) for label in shown.classes]
    assert shown.counts == whole[np.ix_(kept, kept)].tolist()
    assert shown.totals == [truth.count(label) for label in kept]
    wrong = [pair for pair in pairs if pair[0] != pair[1]]
    for actual, predicted, count in shown.commonest[:1]:
        assert count == wrong.count((int(actual), int(predicted))) == max(map(wrong.count, wrong))
        assert {actual, predicted} <= set(shown.classes)


def test_no_length_of_names_takes_the_page_past_its_size(report, model):
    long = "<" * 100_000
    wordy = replace(
        model, conclusion=long, notes=[long] * 100, goals=[replace(model.goals[0], name=long)] * 100
    )
    page = as_html(replace(report, models={f"{number}{long}": wordy for number in range(120)}))
    assert len(page.encode()) < 2_000_000
    assert "no room for the details" in page
