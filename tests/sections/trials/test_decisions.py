import numpy as np
import polars as pl
import pytest
from scipy import stats

from robust_agent.core.sequential import multiplier
from robust_agent.core.times import from_datetime
from robust_agent.sections.trials import hooks, looks
from tests.sections.trials.field import RANDOMISED, SHADOW, day, is_right, one_in, served
from tests.support.models import BINARY, with_reference

IS_CANDIDATE = pl.col("version") == "v4"
ERRORS = {"guardrails": [{"metric": "error_rate", "max": 0.01}]}
SINGLE = {"design": "single", "version": "v4", "goals": ["floor"]}


def outcome(field, protocol, rows, on=8):
    field.start(protocol)
    field.ingest(rows)
    return field.status(on)


def failing(rows, where):
    return rows.with_columns(
        error=pl.when(where).then(pl.lit("timeout")), prediction=pl.when(~where).then("prediction")
    )


def failed_checks(report):
    return [check.name for check in report.checks if not check.passed]


@pytest.mark.parametrize(
    ("accuracy", "primary", "decision"),
    [
        ((0.75, 0.85), {"metric": "accuracy"}, "adopt"),
        ((0.85, 0.75), {"metric": "accuracy", "margin": 0.02}, "reject"),
        ((0.8, 0.8), {"metric": "accuracy"}, "continue"),
        ((0.8, 0.8), {"metric": "accuracy", "margin": 0.08}, "adopt"),
        ((0.7, 0.9), {"metric": "false_negative_rate"}, "adopt"),
    ],
)
def test_the_decision_follows_the_margin_and_the_direction(field, accuracy, primary, decision):
    report = outcome(field, RANDOMISED | {"primary": primary}, served(3000, accuracy))
    assert (report.decision, report.harmful) == (decision, decision == "reject")


def test_the_interval_is_taken_over_the_units_of_the_population(field):
    rows = served(1000, rows_a_unit=8, days=(0, 1)).with_columns(
        region=pl.when(pl.col("unit") % 4 > 0).then(pl.lit("north"))
    )
    report = outcome(field, RANDOMISED | {"population": {"region": ["north"]}, "duration": "1d"}, rows)
    assert "its own hours" in report.notes[0]
    units = rows.drop_nulls("region").group_by("version", "unit").agg(right=is_right().mean())
    control, candidate = (units.filter(version=version)["right"] for version in ("v3", "v4"))
    gap = candidate.mean() - control.mean()
    error = gap / stats.ttest_ind(candidate, control, equal_var=False).statistic
    assert report.units == 750
    assert report.difference.value == pytest.approx(gap)
    assert report.difference.high == pytest.approx(gap + error * multiplier(750 / 2000, 0.05))


def test_a_row_counts_only_after_its_wait_but_failed_calls_count_at_once(field):
    report = outcome(field, RANDOMISED | ERRORS | {"outcome_wait": "10d"}, served(2000, (0.6, 0.9)))
    assert (report.decision, report.units, report.difference.value) == ("continue", 0, None)
    field.ingest(failing(served(600, days=(8, 9), first=2000), IS_CANDIDATE & one_in(2)))
    report = field.status(9)
    assert (report.decision, report.harmful, report.guardrails[0].verdict) == ("reject", True, "violated")


def test_time_alone_brings_rows_in_and_ends_the_trial(field):
    assert outcome(field, RANDOMISED | {"outcome_wait": "10d"}, served(500)).units == 0
    assert (field.status(18).units, field.status(37).decision) == (500, "continue")
    assert field.status(38).decision == "inconclusive"


def test_adoption_waits_for_the_guardrails_until_the_plan_is_reached(field):
    report = outcome(field, RANDOMISED | ERRORS, served(400, (0.5, 0.95)))
    assert (report.decision, report.difference.low > 0) == ("continue", True)
    field.ingest(failing(served(1700, (0.5, 0.95), first=400), one_in(200)))
    report = field.status()
    assert (report.decision, report.guardrails[0].verdict) == ("adopt", "undecided")
    assert "not proven" in report.reason


def test_a_decision_stands_and_frees_the_rows(field):
    field.start(RANDOMISED)
    with field.on(1) as work:
        assert hooks.needs_rows_since(work) == day(0)
    field.ingest(served(1000, (0.6, 0.9)))
    first = field.status()
    field.ingest(served(3000, (0.9, 0.3), first=1000))
    assert (first.decision, field.status(9)) == ("adopt", first)
    with field.on(9) as work:
        assert hooks.needs_rows_since(work) is None


def test_a_retrospective_trial_stops_where_looks_in_time_order_would_have(field):
    field.ingest(pl.concat([served(2000, (0.6, 0.9)), served(4000, (0.9, 0.3), days=(7, 14), first=2000)]))
    field.start(RANDOMISED, on=60, retrospective=True)
    report = field.status(60)
    assert (report.decision, report.retrospective) == ("adopt", True)
    assert from_datetime(report.data_until) < day(7)


def test_a_retrospective_trial_waits_for_its_rows(field):
    field.start(RANDOMISED, on=60, retrospective=True)
    waiting = field.status(60)
    assert waiting.decision == "continue" and "population" in waiting.reason
    field.ingest(served(1000))
    assert field.status(60).decision == "inconclusive"


@pytest.mark.parametrize(
    ("protocol", "spoil", "check"),
    [
        ({}, lambda rows: rows.filter(IS_CANDIDATE | ~one_in(4)), "split"),
        ({}, lambda rows: rows.with_columns(pl.col("unit") + 10_000 * one_in(9)), "wrong_arm"),
        ({}, lambda rows: rows.with_columns(pl.col("unit") + 10_000 * one_in(2)), "wrong_arm"),
        ({}, lambda rows: rows.with_columns(pl.col("unit") // 2 + 10_000), "wrong_arm"),
        ({"assignment": "external"}, lambda rows: rows.with_columns(pl.col("unit") // 2), "wrong_arm"),
        (
            {},
            lambda rows: rows.with_columns(outcome=pl.when(~IS_CANDIDATE | is_right()).then("outcome")),
            "missing_outcomes",
        ),
        ({}, lambda rows: failing(rows, IS_CANDIDATE & ~is_right()), "missing_outcomes"),
    ],
)
def test_a_failed_check_makes_it_invalid(field, protocol, spoil, check):
    report = outcome(field, RANDOMISED | protocol, spoil(served(3000)))
    assert (report.decision, report.harmful, failed_checks(report)) == ("invalid", False, [check])


@pytest.mark.parametrize(
    ("stated", "decision", "on_trust"),
    [
        ({}, "adopt", True),
        ({"arms": {"v3": 0.9, "v4": 0.1}}, "adopt", True),
        ({"assignment": "external"}, "adopt", False),
        ({"assignment": "assign"}, "invalid", False),
    ],
)
def test_another_randomiser_is_fine_unless_the_protocol_rules_it_out(field, stated, decision, on_trust):
    protocol = RANDOMISED | stated
    rows = served(3000, (0.7, 0.9), arms=protocol["arms"]).with_columns(pl.col("unit") + 10_000)
    report = outcome(field, protocol, rows)
    assert (report.decision, "on trust" in report.checks[1].detail) == (decision, on_trust)


def test_a_retrospective_trial_is_not_adopted_on_a_flaw_that_its_later_rows_prove(field):
    lopsided = served(4000, (0.6, 0.9), days=(7, 14), first=1000).filter(IS_CANDIDATE | ~one_in(3))
    field.ingest(pl.concat([served(1000, (0.6, 0.9)), lopsided]))
    field.start(RANDOMISED, on=60, retrospective=True)
    report = field.status(60)
    assert (report.decision, failed_checks(report)) == ("invalid", ["split"])


def test_an_early_interval_stays_within_what_is_possible(field):
    difference = outcome(field, RANDOMISED | {"planned_units": 50_000}, served(100)).difference
    assert (difference.low, difference.high) == (-1, 1)


def test_selective_labels_decide_nothing(field):
    only_leavers = pl.when(pl.col("outcome") == "leave").then("outcome")
    report = outcome(field, RANDOMISED, served(3000, (0.6, 0.9)).with_columns(outcome=only_leavers))
    assert (report.decision, report.difference.low) == ("continue", None)
    assert "outcomes.default" in report.reason


def test_a_shadow_is_paired_by_id_whenever_it_was_logged(open_field, database):
    field, control = open_field(database=database), served(3000).with_columns(version=pl.lit("v3"))
    mended = pl.when(one_in(2)).then("outcome").otherwise("prediction")
    field.start(SHADOW | {"population": {"region": ["north"]}})
    field.ingest(control)
    field.ingest(
        control.select("id", prediction=mended)[100:], version="v4", shadow=True
    )  # undated, no inputs
    report = field.status()
    gains = control.with_columns(gain=one_in(2) & ~is_right())[100:].filter(region="north")["gain"]
    assert (report.decision, report.units) == ("adopt", len(gains))
    assert report.difference.value == pytest.approx(gains.mean())
    assert f"{control[:100].filter(region='north').height} of the control's rows" in report.notes[-1]


def test_a_measurement_can_be_the_primary_metric(field):
    rows = served(1000).drop("outcome")
    ratings = np.random.default_rng(1).integers(1, 5, 1000) + (rows["version"] == "v4").to_numpy()
    assert outcome(field, RANDOMISED | {"primary": {"measurement": "rating"}}, rows).units == 0
    log = field.agent.collector("churn")
    for id, rating in zip(rows["id"], ratings, strict=True):
        log.measurement(id, "rating", rating)
    assert log.flush(timeout=30)
    means = dict(rows.with_columns(rating=ratings).group_by("version").agg(pl.col("rating").mean()).rows())
    report = field.status()
    assert (report.decision, report.difference.value) == ("adopt", pytest.approx(means["v4"] - means["v3"]))


@pytest.mark.parametrize(
    ("south", "decision", "verdict"),
    [(0.9, "adopt", "met"), (0.5, "reject", "violated"), (None, "continue", "undecided")],
)
def test_a_single_trial_needs_its_goal_at_every_site(open_field, south, decision, verdict):
    field = open_field(
        BINARY | {"goals": [{"name": "floor", "metric": "recall", "min": 0.7, "each": "region"}]}
    )
    sites = [served(1000, (0.9, 0.9)).with_columns(region=pl.lit("north"))]
    if south:
        sites.append(served(1000, (south, south), first=1000).with_columns(region=pl.lit("south")))
    protocol = SINGLE | {"population": {"region": ["north", "south"]}}
    report = outcome(field, protocol, pl.concat(sites).with_columns(version=pl.lit("v4")))
    assert (report.decision, [goal.verdict for goal in report.goals]) == (decision, ["met", verdict])


def test_a_goal_is_frozen_with_the_references_value(open_field, tmp_path):
    goal = {"name": "floor", "metric": "accuracy", "max_drop": 0.05}
    trial, _ = open_field(with_reference(tmp_path, 1000, goals=[goal])).start(SINGLE)
    before = pl.read_parquet(tmp_path / "reference.parquet").select(is_right().mean()).item()
    assert trial.protocol.fixed_goals[0].min == pytest.approx(before - 0.05)
    eased = open_field(BINARY | {"goals": [goal | {"max_drop": 0.9}], "reference": "reference.parquet"})
    eased.ingest(served(1000, (0.5, 0.5)).with_columns(version=pl.lit("v4")))
    assert eased.status().decision == "reject"


def test_routine_looks_at_a_large_trial_wait_for_enough_but_status_does_not(field, monkeypatch):
    monkeypatch.setattr(looks, "_ALWAYS_LOOK_ROWS", 100)
    assert outcome(field, RANDOMISED, served(1000)).units == 1000
    field.ingest(served(10, first=1000))
    assert (field.routine(8).units, field.status(8).units) == (1000, 1010)
    field.ingest(served(10, first=1010))
    assert field.routine(8, fresh=True).units == 1020
    field.ingest(served(100, first=1020))
    assert field.routine(8).units == 1120
    field.ingest(served(10, first=1120))
    assert field.routine(9).units == 1130


def test_a_routine_look_between_two_files_does_not_void_the_trial(field):
    rows = served(1000, (0.6, 0.9))
    field.start(RANDOMISED)
    field.ingest(rows.filter(IS_CANDIDATE))
    assert field.routine(8).decision == "continue"
    field.ingest(rows.filter(~IS_CANDIDATE))
    assert field.routine(8).decision == "adopt"


def test_adoption_waits_while_a_check_leans_toward_failing(field):
    report = outcome(field, RANDOMISED, served(1000, (0.6, 0.9)).filter(IS_CANDIDATE | ~one_in(6)))
    assert (report.decision, failed_checks(report), report.checks[0].doubtful) == ("continue", [], True)
    assert field.status(28).decision == "adopt"


def test_a_regression_trial_stops_on_one_large_error(open_field):
    field, errors = open_field({"task": "regression"}), np.random.default_rng(0).normal(size=2000)
    rows = served(2000).with_columns(outcome=1e9, prediction=1e9 + pl.Series(errors), latency=0.1)
    guardrails = [{"metric": "max_error", "max": 10}, {"metric": "latency_p95", "max": 0.2}]
    report = outcome(field, RANDOMISED | {"primary": {"metric": "rmse"}, "guardrails": guardrails}, rows)
    assert [guardrail.verdict for guardrail in report.guardrails] == ["undecided", "met"]
    in_candidate = (rows["version"] == "v4").to_numpy()
    assert report.arms[1].estimate.value == pytest.approx(np.sqrt(np.mean(errors[in_candidate] ** 2)))
    field.ingest(rows.filter(IS_CANDIDATE)[:1].with_columns(id=pl.lit("wild"), prediction=1e300))
    report = field.status()
    assert (report.decision, report.harmful, report.difference.value) == ("reject", True, None)
