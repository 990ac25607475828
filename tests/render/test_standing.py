"""The headline and the order of models and segments, in every format."""

import re
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from robust_agent.drift.episodes.changes import Change, episodes
from robust_agent.sections.conclusion import conclude
from robust_agent.sections.report import ChangeReport, Counts, Drift, Finding, Matured, OwnWindow
from tests.render import samples
from tests.support.models import BINARY, START, churn_log

ROW = pl.int_range(pl.len())
FORMS = pytest.mark.parametrize("form", ["text", "markdown", "html"])


@pytest.fixture(scope="module")
def fine(report):
    model = report.models[samples.MODEL]
    met = [goal for goal in model.goals if goal.verdict == "met"]
    return replace(model, verdict="met", goals=met, drift=Drift(), trials=[], incidents=[], segments={})


def written(report, form, **models):
    models = {name: replace(its, conclusion=conclude(its)) for name, its in models.items()}
    text = replace(report, models=models).render(form)
    return " ".join(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", text, flags=re.DOTALL).split())


def with_calls(model, *stretches):
    return replace(
        model, latest_calls=[Counts(predictions=calls, failed=failed) for calls, failed in stretches]
    )


@pytest.mark.long
@FORMS
def test_silent_models_and_failing_calls_come_first_marked(report, fine, model, form):
    pause = Change("traffic", "traffic", "traffic", 0, 1, None, "traffic has stopped", 1)
    silent = replace(fine, drift=Drift(silences=[ChangeReport.of(pause)]))
    text = written(report, form, m1=fine, m2=model, m3=with_calls(fine, (20, 12), (200, 12)), m4=silent)
    assert list(dict.fromkeys(re.findall(r"\bm\d\b", text))) == ["m4", "m3", "m2", "m1"]
    assert re.search(r"m4(: MET, but)? silent.*m3(: MET, but)? calls failing", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("fails", "allowed", "failing"),
    [
        (ROW >= 992, None, True),
        (ROW % 10 == 0, None, True),
        (ROW < 700, None, False),
        (ROW == 999, None, False),
        (ROW % 50 == 0, None, False),
        (ROW % 10 == 0, 0.2, False),
    ],
)
def test_calls_are_failing_if_many_of_the_latest_fail(tmp_path, fails, allowed, failing):
    goals = [{"name": "answers", "metric": "error_rate", "max": allowed}] if allowed else []
    rows = churn_log(1_000).select(
        "id", "timestamp", "prediction", error=pl.when(fails).then(pl.lit("timeout"))
    )
    report = samples.measured(tmp_path, BINARY | {"goals": goals}, rows)
    assert ("CALLS FAILING" in str(report)) == failing


@FORMS
def test_a_goal_that_alerts_is_nowhere_met(report, fine, form):
    (goal,) = fine.goals
    figures = {name: asdict(goal)[name] for name in Finding.__struct_fields__} | {"verdict": "violated"}
    alerting = replace(goal, own_window=OwnWindow(**figures, window="1h", segments={}))
    text = written(report, form, m=replace(fine, goals=[alerting], audits=[], benchmarks=[]))
    assert re.search(r"\bm:? violated", text, re.IGNORECASE)
    assert not re.search(r"(?<!that )\bmet\b", text.partition("A goal is met or")[0], re.IGNORECASE)


@FORMS
def test_the_dates_that_were_judged_stand_beside_the_verdict(report, fine, form):
    matured = Matured(since=START - timedelta(days=3), until=START + timedelta(days=4), metrics=fine.metrics)
    text = written(report, form, m=replace(fine, matured=matured))
    assert "Its goal is met. Judged on Fri 2026-02-27 00:00 to Fri 2026-03-06 00:00 UTC" in text


@FORMS
def test_a_model_without_records_tells_how_to_send_the_first(report, fine, form):
    text = written(report, form, m=replace(fine, has_records=False))
    assert "robust-agent ingest predictions.parquet --model m" in text


@FORMS
def test_the_worst_segment_comes_first_however_small(report, fine, model, form):
    usual = model.segments["region"]["north"]
    accuracy = usual.metrics["accuracy"]

    def scoring(value, margin, rows):
        found = replace(accuracy, value=value, low=value - margin, high=value + margin)
        return replace(usual, counts=Counts(predictions=rows), metrics=usual.metrics | {"accuracy": found})

    slices = {f"s{number}": scoring(0.9 - number / 1000, 0.05, 900) for number in range(30)}
    slices |= {"s98": scoring(0.3, 0.6, 3), "s99": scoring(0.4, 0.1, 60)}
    text = written(report, form, m=replace(fine, segments={"shop": slices}))
    assert re.findall(r"\bs\d+\b", text)[:4] == ["s99", "s98", "s29", "s28"]


@given(st.floats(0, 100), st.sampled_from(["input", "output", "loss"]))
def test_an_episode_is_led_by_a_cause_that_is_still_open(strength, kind):
    ended, lasting = (
        Change("a", "old", "input", 0, 1, 9, "", strength),
        Change("b", "new", kind, 5, 6, None, "", 1),
    )
    (episode,) = episodes([ended, lasting])
    assert episode.changes[0].signal == "new"
