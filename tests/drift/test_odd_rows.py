"""After an odd record or moment, steady traffic stays quiet, and a plain shift or silence is still found."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.drift.streams import START, STEP, TASK, Traffic, clock, feed, watch
from robust_agent.core.arrays import Categories
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import State, silences
from robust_agent.drift.streams.fields import Fields
from robust_agent.drift.streams.pauses import Pauses
from robust_agent.drift.watcher import Watcher
from tests.drift.traffic import table

SETTINGS = Settings(timezone="America/New_York")
YEAR_1 = -62_135_596_800 * 10**6
FIRST, SETTLED, SHIFT, END = 3000, 6000, 12_000, 14_000


def extremes(rows, _):
    rows.inputs.numeric["x3"][5:10] = 1e300, 1.7e308, -1.7e308, np.inf, np.nan
    rows.inputs.of("vector")["text"][5:9] = np.array([[1e9], [3e38], [np.inf], [np.nan]])


def stray_dates(rows, _):
    rows.timestamps[:2] = YEAR_1, 0


def a_gap_of_years(rows, _):
    rows.timestamps[:1000] -= 1000 * DAY


def one_timestamp(rows, _):
    rows.timestamps[:2000] = rows.timestamps[2000]


def one_off_categories(rows, _):
    rows.inputs.categorical["plan"] = Categories(
        np.arange(len(rows), dtype=np.int32), [f"once {row}" for row in range(len(rows))]
    )


def constant(count):
    def spoil(rows, _):
        for values in (*rows.inputs.numeric.values(), rows.inputs.of("vector")["text"]):
            values[:count] = 5
        rows.rows.predicted[:count] = rows.rows.outcome[:count] = 1

    return spoil


def junk(count):
    def spoil(rows, rng):
        for values in (*rows.inputs.numeric.values(), rows.inputs.of("vector")["text"]):
            values[:count] *= 1000
        rows.rows.outcome[:count] = rng.integers(2, size=count)

    return spoil


OF_REFERENCES = {spoil.__name__: spoil for spoil in (extremes, stray_dates, a_gap_of_years)}
OF_REFERENCES |= {f"{count} constant": constant(count) for count in (300, 700, 2000)}
OF_FIRST_ROWS = OF_REFERENCES | {spoil.__name__: spoil for spoil in (one_timestamp, one_off_categories)}
OF_FIRST_ROWS |= {f"{count} of junk": junk(count) for count in (50, 300, 1000)}


def logged(traffic, times, shift=0.0):
    def change(x):
        x[3] += shift

    rng, size = traffic.rng, len(times)
    vectors = {"text": (rng.normal(size=(size, 8)) + shift).astype(np.float32)}
    plans = {"plan": Categories(rng.integers(2, size=size, dtype=np.int32), ["basic", "plus"])}
    return traffic.rows(times, change, error_rate=0.4 if shift else 0.1, vector=vectors, categorical=plans)


def check(reference_kind, of_reference=None, of_first_rows=None, cuts=(), seed=1):
    traffic = Traffic("independent", seed, width=4)
    reference, first = logged(traffic, clock(-20_000, 0)[::5]), logged(traffic, clock(0, FIRST))
    for spoil, rows in ((of_reference, reference), (of_first_rows, first)):
        if spoil:
            spoil(rows, traffic.rng)
    if reference_kind == "undated":
        reference = replace(reference, timestamps=None)
    baseline = None if reference_kind == "none" else fit_baseline(TASK, reference, SETTINGS)
    batches = [first[start:stop] for start, stop in pairwise([0, *sorted(cuts), FIRST])]
    batches += [logged(traffic, clock(FIRST, SHIFT)), logged(traffic, clock(SHIFT, END), 1.5)]
    found, state = {}, None
    for rows in batches:
        watcher = Watcher(TASK, SETTINGS, baseline, state)
        feed(watcher, rows)
        found |= {change.key: change for change in watcher.updates()}
        state = unpack(pack(watcher.state), State)

    settled, shift, end = (START + row * STEP for row in (SETTLED, SHIFT, END))
    earlier = [change for change in found.values() if change.detected < shift]
    assert [change for change in earlier if change.ended is None or settled < change.detected] == []
    assert {"x3", "text", "loss"} <= {c.signal for c in found.values() if shift <= c.detected < end}
    assert "traffic" in [silence.kind for silence in silences(state, SETTINGS, end + DAY)]
    assert len(pack(state)) < 500_000
    return found


@pytest.mark.parametrize("oddity", OF_REFERENCES)
def test_in_the_reference(oddity):
    check("dated", of_reference=OF_REFERENCES[oddity])


@pytest.mark.long
@pytest.mark.parametrize("reference", ["undated", "none"])
@pytest.mark.parametrize("oddity", OF_FIRST_ROWS)
def test_among_the_first_rows(oddity, reference):
    check(reference, of_first_rows=OF_FIRST_ROWS[oddity])


@pytest.mark.long
@settings(max_examples=4, phases=[Phase.generate])
@given(
    st.sampled_from(["dated", "undated", "none"]),
    st.sampled_from(list(OF_FIRST_ROWS)),
    st.lists(st.integers(0, FIRST), min_size=3, max_size=8),
)
def test_restarts_change_nothing(reference, oddity, cuts):
    spoils = extremes, OF_FIRST_ROWS[oddity]
    assert check(reference, *spoils, cuts) == check(reference, *spoils)


def test_a_stray_date_is_neither_a_pause_nor_an_onset():
    traffic = Traffic("independent", 1, width=4)
    rows = logged(traffic, clock(0, 1000), 1.5)
    stray_dates(rows, None)
    found = watch(logged(traffic, clock(-3000, 0)), [rows])
    assert START <= min(change.onset for change in found) < START + HOUR


def test_a_loss_that_has_grown_never_becomes_the_norm():
    traffic = Traffic("independent", 1, width=4)
    rows = logged(traffic, clock(0, 9000))
    rows.rows.outcome[600::2] = 1 - rows.rows.predicted[600::2]
    assert [change.ended for change in watch(None, [rows]) if change.kind == "loss"] == [None]


def test_one_huge_value_in_the_reference_does_not_hide_values_far_out():
    reference, later = np.random.default_rng(0).normal(size=(2, 5000))
    reference[7], later[::50] = 1e300, 9999
    (change,) = watch(table({"x": reference}, start=-1), [table({"x": later})])
    assert "far outside" in change.description


def test_scores_that_begin_late_are_watched_from_then_on():
    rows = logged(Traffic("independent", 1, width=4), clock(0, 5000))
    rows.rows.scores[:1500] = np.nan
    rows.rows.scores[4000:] /= 5
    assert [change.signal for change in watch(None, [rows])] == ["score"]


def test_long_pauses_that_recur_become_usual():
    pauses = Pauses("traffic")
    runs = [START + 30 * DAY * month + np.arange(100) * HOUR // 50 for month in range(6)]
    assert [len(pauses.observe(run, SETTINGS)) for run in runs] == [0, 1, 1, 0, 0, 0]


def test_a_flood_of_field_names_does_not_hide_a_later_field():
    row, fields = np.arange(1200), Fields()
    fields.observe(row, {f"once {number}": row == number for number in row})
    (change,) = fields.observe(1200 + row[:500], {"debug": row[:500] >= 0})
    assert change.signal == "debug"
