"""With nothing changed, nothing is reported. The long runs are in benchmarks/drift."""

from dataclasses import replace

import pytest

from benchmarks.drift.false_alarms import disordered, nightly, steady
from benchmarks.drift.streams import MONDAY, SETTINGS, TASK, Traffic, clock, watch
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from tests.drift.traffic import add


@pytest.mark.parametrize("kind", ["independent", "ar1", "daily", "office", "awkward"])
@pytest.mark.parametrize("size", [200, 20_000])
def test_steady_traffic(kind, size):
    haste = 10 if size == 20_000 else 1
    assert watch(*steady(kind, 1, 30_000, haste, size=size)) == []


@pytest.mark.parametrize(
    ("how", "kind"), [("shuffled", "ar1"), ("shuffled", "daily"), ("sorted", "ar1"), ("thin", "ar1")]
)
def test_a_reference_that_says_nothing_true_of_order(how, kind):
    assert watch(*disordered(how, kind, 1, 10_000)) == []


def test_a_sorted_reference_still_finds_a_shift_in_the_input_that_it_is_sorted_by():
    reference, _ = disordered("sorted", "independent", 1, 0)
    (change,) = watch(reference, [Traffic("independent", 2).rows(clock(0, 500), add(1, line=3))])
    assert change.signal == "x3"


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("referenced", [True, False])
def test_nightly_batches_sorted_by_store_alarm_only_on_the_run_that_changed(seed, referenced):
    reference, runs, settings = nightly(seed, 40_000)
    runs = list(runs)
    runs[-1].inputs.numeric["x7"] += 1.5
    (change,) = watch(reference if referenced else None, runs, settings)
    assert (change.signal, change.detected) == ("x7", runs[-1].timestamps[-1])
    assert change.onset >= runs[-1].timestamps[0]


def test_many_inputs():
    assert watch(*steady("independent", 1, 3000, width=500, size=2000)) == []


def test_a_shift_too_small_to_matter_however_many_rows_show_it():
    """Ten runs of 100,000 rows put a shift of 0.01 sd ten standard errors from zero."""
    traffic, settings = Traffic("independent", 1, width=2), Settings(cadence=10**9)
    runs = (traffic.rows(clock(0, 100_000, 10**6) + run * 10**9, add(0.01, line=1)) for run in range(10))
    assert watch(traffic.reference(100_000), runs, settings) == []


def test_caveats_say_where_the_reference_falls_short():
    traffic = Traffic("independent", 1, width=2)

    def caveats(reference):
        return " ".join(fit_baseline(TASK, reference, SETTINGS).caveats)

    assert caveats(traffic.reference(2000)) == ""
    assert "small: with 200 rows" in caveats(traffic.reference(200))
    assert "fewer than 50 rows" in caveats(traffic.reference(2000)[:1])
    assert "fewer than 50 rows" in caveats(traffic.reference(2000)[:0])
    assert "no timestamps" in caveats(replace(traffic.reference(2000), timestamps=None))
    assert "covers 17 hours" in caveats(traffic.rows(clock(0, 2000)))

    def wander(x):
        x[0] = x[0].cumsum()

    assert "wander: x0" in caveats(traffic.rows(MONDAY + clock(0, 20_000), wander))
