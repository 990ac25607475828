"""`explain`, on a model that the test can ask again: the true effect of a fault is then known."""

import json
import re
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from robust_agent.core.errors import UserError
from tests.support.models import ALWAYS, BINARY, START, model_report, open_agent

WEEK, ROWS = timedelta(days=7), 3000
ONSET = START + timedelta(days=3)


def logit(rows):
    extra = rows["region"].replace_strict({"north": 4.0, "south": -2.0}, default=0.0)
    return ((rows["humidity"].fill_null(0) - 50) / 4 - (rows["heat"] - 20) / 3 + extra).to_numpy()


def world(seed, start=START, rows=ROWS, wetter=0):
    """True inputs and outcomes. The model ignores `noise`."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=rows)
    frame = pl.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(rows)],
            "timestamp": pl.datetime_range(start, start + WEEK, WEEK / rows, closed="left", eager=True)[
                :rows
            ],
            "humidity": 50 + wetter + 8 * common + 8 * rng.normal(size=rows),
            "heat": 20 + 3 * common + 4 * rng.normal(size=rows),
            "noise": rng.normal(size=rows) + 5 * (start >= START),
            "region": rng.choice(["north", "south", "west"], rows, p=[0.5, 0.3, 0.2]),
        }
    )
    return frame.with_columns(outcome=np.where(logit(frame) + rng.logistic(size=rows) > 0, "leave", "stay"))


def answered(rows):
    score = 1 / (1 + np.exp(-logit(rows)))
    return rows.with_columns(score=score, prediction=np.where(score > 0.5, "leave", "stay"))


def accuracy(rows):
    return (rows["prediction"] == rows["outcome"]).mean()


def too_wet(rows):
    return rows.with_columns(pl.col("humidity") + 22 * (pl.col("timestamp") >= ONSET))


REFERENCE, CLEAN = answered(world(1, START - WEEK)), world(2)
BROKEN = answered(too_wet(CLEAN))


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    REFERENCE.write_parquet(folder / "reference.parquet")
    with open_agent(folder, f"sqlite:///{folder}/db", BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", BROKEN)
        yield agent, folder / "robust-agent.yaml"


def test_an_offset_is_named_with_its_size_its_onset_and_its_cost(broken, command):
    found = json.loads(command("explain", "--since", ALWAYS, "--format", "json", "--config", broken[1]).out)
    assert found["metric"] == "accuracy" and found["fit"] > 0.95
    assert found["change"]["value"] == pytest.approx(accuracy(BROKEN) - accuracy(REFERENCE))
    (cause,) = found["causes"]
    assert (cause["kind"], cause["input"], cause["fault"]) == ("input", "humidity", "offset")
    assert cause["effect"] == pytest.approx(accuracy(BROKEN) - accuracy(answered(CLEAN)), rel=0.1)
    assert "humidity reads 22 too high since Thu 2026-03-05 00:" in cause["description"]


def test_the_conclusion_names_the_harmful_input_and_not_the_one_that_moved_most(broken):
    report = model_report(broken[0], ONSET)
    assert report.drift.episodes[-1].changes[0].signal == "noise" and "led by humidity" in report.conclusion


def test_no_cause_is_named_before_the_fault(broken):
    found = broken[0].explain("churn", START, ONSET)
    assert found.causes == [] and found.change.low < 0 < found.change.high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "rmse"}, "not a metric of a binary model"),
        ({"metric": "latency_p95"}, "cannot be explained"),
        ({"episode": "nothing"}, "episode"),
        ({"episode": "nothing", "since": "7d"}, "not both"),
    ],
)
def test_a_wrong_question_is_refused(broken, options, message):
    with pytest.raises(UserError, match=message):
        broken[0].explain("churn", **options)


def test_an_episode_has_its_explanation_which_is_worked_out_once(broken, monkeypatch):
    agent = broken[0]
    (episode,) = (its for its in model_report(agent, ONSET).drift.episodes if its.performance == "fell")
    assert episode.explanation.causes[0].input == "humidity"
    assert agent.explain("churn", episode=episode.id).causes == episode.explanation.causes
    monkeypatch.setattr("robust_agent.sections.explaining.stored.explain_window", None)
    report = agent.report(ONSET)
    assert report.models["churn"].failures == {}
    for form in ("text", "json"):
        assert "humidity reads 22 too high" in " ".join(report.render(form).split())


def explained(folder, rows, reference=REFERENCE):
    reference.write_parquet(folder / "reference.parquet")
    with open_agent(folder, f"sqlite:///{folder}/db", BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", rows)
        return agent.explain("churn", START, START + WEEK)


ELAPSED = pl.int_range(pl.len()) / pl.len()


@pytest.mark.long
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (pl.col("heat") * 1.8 + 32, "heat reads 1.8 times its true value plus 32 (Fahrenheit for Celsius)"),
        (pl.col("heat") + 20 * ELAPSED, "heat has crept to 20 too high"),
        (pl.col("humidity").clip(upper_bound=42), "humidity is cut off at 42"),
    ],
)
def test_a_fault_is_told_for_what_it_is(tmp_path, wrong, words):
    rows = answered(CLEAN.with_columns(wrong))
    (cause,) = explained(tmp_path, rows).causes
    assert cause.kind == "input" and cause.description.startswith(words)
    assert cause.effect == pytest.approx(accuracy(rows) - accuracy(answered(CLEAN)), rel=0.2)


THIRD = pl.Series(np.random.default_rng(5).random(ROWS) < 1 / 3)
LATE = pl.col("timestamp") >= ONSET


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (pl.col("humidity") + 30, r"humidity reads (2[7-9]|3[0-3]) too high in 3\d% of rows"),
        (pl.col("humidity") / 100, r"humidity reads 0.01 times its true value in 3\d% of rows"),
    ],
)
def test_a_fault_of_one_replica_in_three_is_told_with_its_share(tmp_path, wrong, words):
    rows = answered(CLEAN.with_columns(pl.when(THIRD).then(wrong).otherwise("humidity")))
    (cause,) = explained(tmp_path, rows).causes
    assert cause.kind == "input" and re.match(words, cause.description)
    assert cause.effect == pytest.approx(accuracy(rows) - accuracy(answered(CLEAN)), rel=0.2)


def cut_at(threshold):
    return pl.when(pl.col("score") > threshold).then(pl.lit("leave")).otherwise(pl.lit("stay"))


@pytest.mark.parametrize("unlogged", [(), ("humidity", "heat", "noise", "region")])
def test_a_moved_threshold_is_named_even_without_inputs(tmp_path, unlogged):
    rows = answered(CLEAN).with_columns(prediction=pl.when(LATE).then(cut_at(0.99)).otherwise("prediction"))
    (cause,) = explained(tmp_path, rows.drop(unlogged), REFERENCE.drop(unlogged)).causes
    assert cause.fault == "threshold" and abs(cause.since - ONSET) < timedelta(hours=1)
    assert cause.description.startswith("the threshold is 0.99 instead of 0.5 since")
    assert cause.effect == pytest.approx(accuracy(rows) - accuracy(answered(CLEAN)))


def test_a_moved_threshold_hides_no_broken_input(tmp_path):
    rows = BROKEN.with_columns(prediction=cut_at(0.03))
    offset, threshold = explained(tmp_path, rows).causes
    assert (offset.input, offset.fault, threshold.fault) == ("humidity", "offset", "threshold")
    assert threshold.effect == pytest.approx(accuracy(rows) - accuracy(BROKEN), rel=0.01)


def test_a_moved_threshold_is_named_before_labels(tmp_path):
    (cause,) = explained(
        tmp_path, answered(CLEAN).with_columns(prediction=cut_at(0.97)).drop("outcome")
    ).causes
    assert cause.description.startswith("the threshold is 0.97 instead of 0.5")


@pytest.mark.parametrize(
    ("reached", "since", "segment"),
    [(LATE, ONSET, None), (pl.col("region") == "north", None, {"region": "north"})],
)
def test_a_model_that_is_replaced_under_its_old_name_is_found_where_it_was(tmp_path, reached, since, segment):
    mirrored = pl.when(reached).then(40 - pl.col("heat")).otherwise("heat")
    rows = answered(CLEAN.with_columns(heat=mirrored)).with_columns(CLEAN["heat"])
    (cause,) = explained(tmp_path, rows).causes
    assert (cause.fault, cause.segment) == ("version", segment)
    assert abs(cause.since - since) < timedelta(hours=3) if since else cause.since is None
    assert cause.effect == pytest.approx(accuracy(rows) - accuracy(answered(CLEAN)), rel=0.2)


def test_an_input_that_is_only_missing_from_the_log_is_not_blamed(tmp_path):
    found = explained(tmp_path, BROKEN.drop("heat"))
    assert [its.input for its in found.causes] == ["humidity"]
    assert "still seems to read heat, which the log now lacks" in found.description


def test_a_fall_among_labels_that_were_picked_is_not_called_chance(tmp_path):
    rows = answered(CLEAN).with_columns(pl.when(pl.col("score").is_between(0.2, 0.8)).then("outcome"))
    found = explained(tmp_path, rows)
    assert found.causes == [] and "no row with a score under 0.2 or over 0.8 has a label" in found.reason


def test_an_episode_is_explained_anew_when_its_input_breaks_further(tmp_path):
    REFERENCE.write_parquet(tmp_path / "reference.parquet")
    later = world(4, START + WEEK)[: ROWS * 2 // 7].with_columns(pl.col("humidity") * 1000)
    with open_agent(
        tmp_path, f"sqlite:///{tmp_path}/db", BINARY | {"reference": "reference.parquet"}
    ) as agent:
        told = []
        for rows in (BROKEN, answered(later)):
            agent.ingest("churn", rows)
            fallen = (its for its in model_report(agent, ONSET).drift.episodes if its.performance == "fell")
            told.append(next(fallen).explanation)
    now = pl.concat([BROKEN, answered(later)])
    assert told[1].change.value == pytest.approx(accuracy(now) - accuracy(REFERENCE))
    assert [sorted(cause.fault for cause in its.causes) for its in told] == [["offset"], ["offset", "scale"]]
    assert "humidity reads 1,000 times its true value since Mon 2026-03-09" in told[1].description


def test_more_cases_on_the_border_are_a_mix(tmp_path):
    rows = world(3, rows=3 * ROWS)
    rows = answered(rows.filter(np.abs(logit(rows)) < 1.5))
    (cause,) = explained(tmp_path, rows).causes
    assert cause.kind == "mix"
    assert cause.effect == pytest.approx(accuracy(rows) - accuracy(REFERENCE), rel=0.2)


def test_a_changed_concept_names_the_input_that_outcomes_follow_the_other_way(tmp_path):
    truth = logit(CLEAN.with_columns(heat=40 - pl.col("heat")))
    leaves = truth + np.random.default_rng(0).logistic(size=ROWS) > 0
    rows = answered(CLEAN).with_columns(outcome=np.where(leaves, "leave", "stay"))
    (cause,) = explained(tmp_path, rows).causes
    assert (cause.kind, cause.input, cause.since, cause.segment) == ("concept", None, None, None)
    assert "follow heat the other way" in cause.description


def test_before_labels_the_input_that_moved_the_predictions_is_named(tmp_path):
    found = explained(tmp_path, BROKEN.drop("outcome"))
    (cause,) = found.causes
    moved = (BROKEN["prediction"] == "leave").mean() - (answered(CLEAN)["prediction"] == "leave").mean()
    assert (found.basis, found.metric, cause.input) == ("predictions", "positive_rate", "humidity")
    assert cause.effect == pytest.approx(moved, rel=0.1)


def test_files_without_timestamps_or_scores_are_compared_and_explained(command):
    renamed = CLEAN.with_columns(pl.col("region").replace({"north": "N"}))
    REFERENCE.drop("timestamp", "score").write_csv("before.csv")
    answered(renamed).drop("timestamp", "score").write_csv("after.csv")
    found = command("compare", "before.csv", "after.csv", "--explain", "--format", "json").model()[
        "explanation"
    ]
    assert found["causes"][0]["description"].startswith("region reads 'N' for 'north', and costs")
    assert found["since"] is None
