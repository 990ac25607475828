"""Faults in the data are signals like any other."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift.streams import SETTINGS, TASK, Traffic, clock, feed, watch
from robust_agent.core.packing import pack
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.state import silences
from robust_agent.drift.watcher import Watcher
from tests.drift.traffic import changes_after, row_of, table


def normal(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def fill(value, every=1, line=4):
    def change(x):
        x[line, ::every] = value

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (fill(np.nan), "x4: missing in 100% of rows (was 0%)"),
        (fill(np.nan, every=25), "x4: missing in 4% of rows (was 0%)"),
        (fill(-np.inf, every=5), "x4: infinite in 20% of rows (was 0%)"),
        (fill(0.25), "x4: stuck at 0.25 "),
        (fill(-999, every=25), "x4: far outside the reference's range"),
    ],
)
def test_a_fault_is_one_change_that_says_what_it_is(change, words):
    (found,) = changes_after(change)
    assert found.description.startswith(words)


def test_an_empty_input_leaves_its_partner_alone_and_the_other_detectors_working():
    def change(x):
        x[1], x[4] = np.nan, x[4] + 1

    found = [change.signal for change in changes_after(change) if change.kind in ("input", "dependence")]
    assert sorted(found) == ["x1", "x4"]


def test_detectors_outlive_nan_infinity_and_1e300_on_both_sides():
    def spoiled(values):
        values[[5, 50, 90, 91]] = np.nan, np.inf, 1e300, -1.7e308
        return {"x": values}

    values = normal(3000, 1) + (np.arange(3000) >= 2000)
    (change,) = watch(table(spoiled(normal(5000)), start=-1), [table(spoiled(values))])
    assert row_of(change.detected) in range(2000, 2150)
    assert np.isfinite(change.strength)


def test_wrong_types_are_not_called_missing():
    wrong = np.arange(1000) % 2 == 0
    rows = table({"age": np.where(wrong, np.nan, normal(1000, 1))}, wrong_type={"age": wrong})
    (change,) = watch(table({"age": normal(3000)}, start=-1), [rows])
    assert change.description == "age: of the wrong type in 50% of rows (was 0%)"


def test_rows_outside_the_declared_domain():
    rows = table({"age": normal(1000, 1)}, outside={"age": np.arange(1000) % 5 == 0})
    (change,) = watch(table({"age": normal(3000)}, start=-1), [rows])
    assert change.description == "age: outside its declared domain in 20% of rows (was 0%)"


def test_a_constant_input_drifts_only_when_it_starts_to_vary():
    reference = table({"price": np.full(2000, 3.0)}, start=-1)
    (change,) = watch(reference, [table({"price": np.append(np.full(3000, 3.0), np.linspace(1, 5, 50))})])
    assert row_of(change.onset) == 3000
    assert change.description.startswith("price: was always 3, now 1 to ")


def test_an_input_that_the_reference_lacks_is_reported_when_it_starts():
    reference = table({"x": np.full(2000, np.nan)}, start=-1)
    (change,) = watch(reference, [table({"x": np.append(np.full(500, np.nan), normal(200))})])
    assert change.description == "x: missing in 0% of rows (was 100%)"


def test_an_unseen_category_is_named():
    rng = np.random.default_rng(1)
    reference = table(categorical={"plan": rng.choice(["NA", "None"], 3000).tolist()}, start=-1)
    plans = rng.choice(["NA", "None"], 1000).tolist()
    plans[::5] = ["gold"] * 200
    (change,) = watch(reference, [table(categorical={"plan": plans})])
    assert change.description == "plan: unseen category 'gold' in 20% of rows"


def test_a_category_of_ids_is_no_drift_and_keeps_the_state_small():
    baseline = fit_baseline(TASK, table(categorical={"id": map(str, range(15_000))}, start=-1), SETTINGS)
    watcher = Watcher(TASK, SETTINGS, baseline)
    watcher.observe(table(categorical={"id": map(str, range(15_000, 75_000))}))
    assert watcher.updates() == []
    assert len(pack(baseline)) + len(pack(watcher.state)) < 100_000


def test_production_without_scores_is_no_drift():
    traffic = Traffic("independent", 1, width=3)
    rows = traffic.rows(clock(0, 3000))
    assert watch(traffic.reference(3000), [replace(rows, rows=replace(rows.rows, scores=None))]) == []


def test_fields_that_appear_and_vanish():
    row = np.arange(4000)
    unlisted = {"always": row >= 0, "optional": row % 300 == 7, "old": row < 1000, "new": row >= 2550}
    gone, came = watch(
        table({"x": normal(3000)}, start=-1), [table({"x": normal(4000, 1)}, unlisted=unlisted)]
    )
    assert (gone.description, row_of(gone.onset)) == ("old: this field is no longer logged", 999)
    assert (came.description, row_of(came.onset)) == ("new: a new field is being logged", 2550)
    assert gone.ended is not None


@pytest.fixture
def served():
    traffic = Traffic("independent", 1, width=3)
    watcher = Watcher(TASK, SETTINGS, fit_baseline(TASK, traffic.reference(), SETTINGS))
    feed(watcher, traffic.rows(clock(0, 1000)))
    return traffic, watcher, int(clock(0, 1000)[-1])


def test_traffic_that_stops_is_a_silence_and_then_a_change_that_has_ended(served):
    traffic, watcher, last = served
    assert silences(watcher.state, SETTINGS, last + 5 * MINUTE) == []
    (silence,) = silences(watcher.state, SETTINGS, last + DAY)
    assert silence.description == "traffic: no predictions for 24 hours"
    watcher.observe(traffic.rows(last + 3 * DAY + np.arange(5)))
    (change,) = watcher.updates()
    assert (change.key, change.onset, change.ended) == (silence.key, last, last + 3 * DAY)


def test_labels_that_stop_while_traffic_goes_on(served):
    traffic, watcher, last = served
    watcher.observe(traffic.rows(clock(1000, 4000)))
    (silence,) = silences(watcher.state, SETTINGS, int(clock(0, 4000)[-1]))
    assert (silence.kind, silence.onset) == ("labels", last)


def test_nights_and_weekends_that_the_reference_shows_are_no_silence():
    traffic = Traffic("independent", 1, width=3)
    times = clock(-40_000, 40_000)[::4]
    times = times[(times % DAY // HOUR >= 9) & (times % DAY // HOUR < 17) & ((times // DAY + 3) % 7 < 5)]
    found = watch(traffic.rows(times[: len(times) // 2]), [traffic.rows(times[len(times) // 2 :])])
    assert [change for change in found if change.kind == "traffic"] == []


def test_a_fault_ends_when_it_is_repaired():
    traffic = Traffic("independent", 2, width=6)
    batches = [traffic.rows(clock(0, 500), fill(np.nan)), traffic.rows(clock(500, 1000))]
    (change,) = watch(traffic.reference(5000), batches)
    assert row_of(change.ended) == 500


@pytest.mark.parametrize(
    ("kinds", "words"),
    [(3, "plan: share of '0' 3"), (20_000, "plan: '0', which was rare, is in 100% of rows")],
)
def test_a_category_that_is_one_value_from_the_first_row(kinds, words):
    reference = table(
        categorical={"plan": map(str, np.random.default_rng(1).integers(kinds, size=5000))}, start=-1
    )
    (change,) = watch(reference, [table(categorical={"plan": ["0"] * 2500})])
    assert change.description.startswith(words)


def test_a_spread_that_is_narrow_from_the_first_row_is_not_taken_for_smoothness():
    (change,) = watch(table({"x": normal(5000)}, start=-1), [table({"x": 0.3 * normal(600, 1)})])
    assert "the middle 80% of values" in change.description
