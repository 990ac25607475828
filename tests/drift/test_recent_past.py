"""Changes against the recent past: during another change, without a reference, and by each detector."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from river import drift

from benchmarks.drift.logs import load
from benchmarks.drift.planted import delay, plant
from benchmarks.drift.streams import SETTINGS, START, TASK, Traffic, clock, feed, watch
from benchmarks.drift.sudden import FAULTS, KINDS, OUTAGES, outage_in_a_change
from robust_agent.config.schema import Drift, Model
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher
from robust_agent.pipeline.references import profile_key
from tests.drift.traffic import add, row_of, table

RIVERS = {"page_hinkley": drift.PageHinkley, "adwin": drift.ADWIN, "kswin": drift.KSWIN}


def phased(*phases, rows=1500, settings=SETTINGS, reference=True):
    traffic = Traffic("independent", 1, width=5)
    earlier = traffic.reference(3000) if reference else None
    batches = [traffic.rows(clock(rows * i, rows * (i + 1)), change) for i, change in enumerate(phases)]
    return watch(earlier, batches, settings)


def daily(pace, rows):
    return START + np.arange(rows) * (DAY // pace)


def widen(x):
    x[4] = 3 * x[4] + 1


@pytest.mark.parametrize("how", OUTAGES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_outage_during_an_open_change(kind, how):
    assert outage_in_a_change(kind, how, np.random.default_rng(1)) <= 125


@pytest.mark.parametrize(
    ("first", "second"),
    [(add(1), add(-1)), (add(0.4), add(-0.4)), (add(3), add(1.2)), (add(1), widen), (add(6), add(12))],
    ids=["far side", "slightly", "part of the way back", "spread", "past the ranks"],
)
def test_a_second_change_replaces_the_first_and_is_no_recovery(first, second):
    earlier, later = phased(first, second, rows=2050)
    assert row_of(later.onset) == pytest.approx(2050, abs=150)
    assert (earlier.ended, later.ended) == (later.onset, None)


def test_a_partial_outage_that_undoes_a_shift_is_no_recovery():
    def zeros(x):
        x[4] = (x[4] + 1) * (np.random.default_rng(1).random(x.shape[1]) < 0.3)

    earlier, later = phased(add(1), zeros, rows=2050)
    assert (earlier.ended, later.ended) == (later.onset, None)
    assert row_of(later.detected) < 2050 + 400


@pytest.mark.parametrize("size", [0.6, 1.5, 6])
def test_a_change_that_ends_is_one_change(size):
    (change,) = phased(None, add(size), None, rows=1525)
    assert row_of(change.ended) == pytest.approx(3050, abs=100)


def test_an_input_that_goes_missing_has_not_come_back():
    def lose(x):
        x[4] = np.nan

    assert [change.ended for change in phased(add(1), lose)] == [None, None]


@pytest.mark.parametrize("name", RIVERS)
def test_each_of_rivers_detectors_reads_every_line_and_finds_a_step(name):
    settings, kind = Settings(detector=name), RIVERS[name]
    with patch.object(kind, "update", autospec=True, side_effect=kind.update) as update:
        assert phased(None, rows=400, settings=settings) == []
    # Five inputs, the prediction, the score, the outcome and the loss, in two pools.
    assert update.call_count >= 2 * 9
    (change,) = phased(None, add(1), rows=1400, settings=settings, reference=False)
    assert row_of(change.onset) == pytest.approx(1400, abs=200)


def test_another_detector_goes_on_from_the_same_state():
    traffic = Traffic("independent", 1, width=5)
    baseline = fit_baseline(TASK, traffic.reference(3000), SETTINGS)
    first = Watcher(TASK, SETTINGS, baseline)
    feed(first, traffic.rows(clock(0, 1500), add(1)))
    second = Watcher(TASK, Settings(detector="adwin"), baseline, unpack(pack(first.state), State))
    feed(second, traffic.rows(clock(1500, 2500), add(1)))
    assert [(it.key, it.ended) for it in second.updates()] == [(first.updates()[0].key, None)]
    models = (Model(task="regression", drift=Drift(detector=name)) for name in RIVERS)
    assert len(set(map(profile_key, models))) == 1


@pytest.mark.parametrize("onset", [80, 300, 480, 620])
@pytest.mark.parametrize(
    "fault",
    [lambda x: x - 3, lambda x: x * 10, lambda x: x / 10, lambda x: x * 0, lambda x: x * np.nan],
)
def test_a_gross_fault_in_the_first_rows_with_no_reference(onset, fault):
    values = np.random.default_rng(onset).normal(size=onset + 100)
    values[onset:] = fault(values[onset:])
    assert [change.signal for change in watch(None, [table({"x": values})])] == ["x"]


def test_a_category_of_one_value_from_the_first_row_with_an_undated_reference():
    rng = np.random.default_rng(1)
    reference = table(
        {"x": rng.normal(size=2000)}, {"plan": rng.choice(list("abc"), 2000).tolist()}, start=-1
    )
    rows = table({"x": rng.normal(size=125)}, {"plan": ["a"] * 125})
    assert [change.signal for change in watch(replace(reference, timestamps=None), [rows])] == ["plan"]


@pytest.mark.parametrize(("factor", "rows"), [(0, 100), (0.001, 125), (0.1, 250)])
def test_a_number_that_has_shrunk_from_the_first_row_with_an_undated_reference(factor, rows):
    rng = np.random.default_rng(1)
    reference = replace(table({"x": rng.normal(size=2000)}, start=-1), timestamps=None)
    served = replace(table({"x": factor * rng.normal(size=rows)}), timestamps=daily(500, rows))
    assert [change.signal for change in watch(reference, [served])] == ["x"]


def test_weather_that_barely_moves_is_no_shrinking():
    rng = np.random.default_rng(1)
    reference = replace(table({"x": rng.normal(size=2000)}, start=-1), timestamps=None)
    served = table({"x": rng.normal(0, 0.005, 400).cumsum()})
    assert watch(reference, [replace(served, timestamps=daily(500, 400))]) == []


def test_a_category_that_is_always_unseen_changes_no_share():
    rng = np.random.default_rng(1)
    reference = table(None, {"plan": rng.choice(list("abc"), 2000).tolist()}, start=-1)
    plans = [*rng.choice(list("abc?"), 1000, p=[0.3, 0.3, 0.3, 0.1]).tolist(), *"?" * 300]
    first, second = watch(reference, [table(None, {"plan": plans})])
    assert second.description == "plan: unseen category '?' in 100% of rows"
    assert (first.ended, row_of(second.detected) < 1100) == (second.onset, True)


def test_a_further_step_in_a_batch_models_runs():
    traffic = Traffic("independent", 1, width=5)
    sizes = [0, 1, 1, 1, 2.5]
    runs = [traffic.rows(clock(0, 500, 100) + day * DAY, add(size)) for day, size in enumerate(sizes)]
    found = watch(traffic.reference(3000), runs, Settings(cadence=DAY))
    assert [change.detected for change in found] == [runs[1].timestamps[-1], runs[4].timestamps[-1]]


def test_an_outage_of_a_batch_model_is_one_change():
    traffic = Traffic("independent", 1, width=5)

    def zero(x):
        x[4] = 0

    faults = [None, add(1), add(1), add(1), zero, zero, zero]
    runs = [traffic.rows(clock(0, 500, 100) + day * DAY, fault) for day, fault in enumerate(faults)]
    assert len(watch(traffic.reference(3000), runs, Settings(cadence=DAY))) == 2


@pytest.mark.long
def test_without_a_reference_a_real_year_is_quiet_but_not_deaf(shared_data):
    log, rng = load(shared_data / "bike_sharing"), np.random.default_rng(1)
    assert (
        len(
            [
                change
                for change in log.with_reference("none").changes(labels=False)
                if change.kind != "traffic"
            ]
        )
        <= 3
    )
    start = log.production.timestamps[2510]
    for fault in (FAULTS[name] for name in ("Stuck", "Over 1,000", "+5 sd")):
        spoiled = plant(log, fault("temp", start), start, rng, days=5).with_reference("none")
        assert delay(spoiled.changes(labels=False), start, "temp") <= 4
