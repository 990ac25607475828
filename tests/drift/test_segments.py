"""Changes that are confined to one value of a segment, or to one version."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift.fleets import FAULTS, Fleet, moment, named, striking
from benchmarks.drift.streams import SETTINGS, TASK, feed, watch
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY, SECOND
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.segments.state import Tally
from robust_agent.drift.segments.tally import Contrasts, Grouped, add
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher

D1 = {"device": "d1"}


def fleet(**options):
    return Fleet(3, **{"devices": 8, "daily_rows": 400, "width": 4} | options)


def found(fleet, fault, days=8, reference="dated", signal="x3"):
    """The changes of one signal. The model ignores x3."""
    changes = watch(fleet.reference(reference, days=7), [fleet.rows(0, days, fault)])
    return [change for change in changes if signal in (None, change.signal)]


def day(instant):
    return instant and (instant - moment(0)) / DAY


def shift(where, since, until=np.inf, by=2.0):
    def fault(batch):
        batch.x[3] += by * (where(batch) & (batch.day >= since) & (batch.day < until))

    return fault


def together(*faults):
    return lambda batch: [fault(batch) for fault in faults]


def d1(batch):
    return batch.device == 1


def everywhere(batch):
    return batch.device >= 0


def test_distances_are_those_of_a_regression_on_strata_and_values():
    rng = np.random.default_rng(0)
    slots, strata = rng.integers(1, 4, 90).astype(np.uint8), np.arange(90) // 30
    signal = rng.integers(-64, 64, (1, 90)).astype(np.float32) / 64
    add(tally := Tally.empty(4, 1), signal, Grouped(slots), np.array([0, 30, 60]))
    design = np.column_stack([strata[:, None] == np.arange(3), slots == 2]).astype(float)
    contrasts = Contrasts(tally)
    distance = contrasts.distances(np.zeros((4, 1)), np.zeros(4, bool))[2, 0]
    assert distance == pytest.approx(np.linalg.lstsq(design, signal[0])[0][-1])
    assert 1 / contrasts.worth[2] == pytest.approx(np.linalg.inv(design.T @ design)[-1, -1])


def test_one_device_of_fifty_is_named_within_three_days_and_ends_when_it_is_back():
    (change,) = found(fleet(devices=50, daily_rows=2000, levels=1), shift(d1, 1.5, 5), 9)
    assert change.segment == D1
    assert change.description.endswith(", where device is 'd1'")
    assert 1.5 < day(change.detected) < 4.5
    assert day(change.ended) == pytest.approx(5, abs=1.1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("stuck", "x2: stuck at 0.25"),
        ("missing", "x2: missing in"),
        ("spread tripled", "x2: varies at least"),
        ("one category", "plan: share of 'p2'"),
        ("failed calls", "prediction: missing in"),
        ("errors from 10% to 40%", "loss: error rate"),
    ],
)
def test_a_fault_in_half_of_the_rows_is_told_once_and_by_name(fault, words):
    (change,) = found(fleet(devices=2), striking(fault, d1, 1.3), 4, signal=FAULTS[fault][0])
    assert change.segment == D1
    assert change.description.startswith(words)


@pytest.mark.parametrize("reference", ["undated", "nameless", "none"])
def test_levels_are_learned_from_production_where_no_reference_shows_them(reference):
    changes = found(fleet(levels=1), shift(d1, 7, by=3), 10, reference)
    assert [change.segment for change in changes if day(change.detected) > 7 or change.segment] == [D1]


@pytest.mark.parametrize("fault", ["shifted by 2 sd", "spread tripled", "stuck"])
def test_a_change_of_the_whole_is_not_repeated_for_each_value(fault):
    changes = found(fleet(levels=1), striking(fault, everywhere, 2.3, 6), 9, signal=None)
    assert changes
    assert not any(change.segment for change in changes)


def test_the_whole_can_change_while_half_of_it_has():
    first, second = found(fleet(devices=2), together(shift(d1, 1), shift(everywhere, 4, by=1)))[:2]
    assert (first.segment, second.segment) == (D1, None)
    assert 4 < day(second.detected) < 6.5


@pytest.mark.parametrize("by", [-2.5, 1.8])
def test_a_value_that_has_changed_hides_no_other(by):
    faults = shift(d1, 0.5, by=4), shift(lambda batch: batch.device == 2, 4, by=by)
    changes = found(fleet(devices=20, daily_rows=1000), together(*faults), 7)
    assert [change.segment for change in changes] == [D1, {"device": "d2"}]


def test_a_change_of_the_whole_is_not_laid_at_the_door_of_a_later_fault():
    changes = found(fleet(), together(shift(everywhere, 1, by=0.8), shift(d1, 5, by=4)))
    assert [change.segment for change in changes if day(change.onset) < 3.9] == [None]
    assert sorted(bool(change.segment) for change in changes if change.ended is None) == [False, True]


def test_a_values_open_loss_change_hides_no_collapse_of_the_whole():
    faults = (striking("errors from 10% to 40%", *it) for it in ((d1, 0), (everywhere, 9.1)))
    changes = found(fleet(devices=6), together(*faults), 13, signal="loss")
    assert [(it.segment, it.ended) for it in changes if day(it.detected) > 9.1] == [(None, None)]


def test_a_second_fault_in_a_value_is_found_while_the_first_is_open():
    first, second = found(fleet(), together(shift(d1, 0.5), shift(d1, 6, by=-4)), 9)
    assert (first.segment, second.segment, first.ended is None, second.ended) == (D1, D1, False, None)


def test_a_change_of_the_mix_is_no_values_fault():
    def leave(batch):
        batch.kept[(batch.day > 2.4) & (batch.device < 3)] = False
        batch.kept[(batch.day < 4.4) & (batch.day > -8) & (batch.device > 9)] = False

    traffic = fleet(devices=12, regions=3, levels=1, weather=1, daily_rows=600)
    changes = watch(traffic.rows(-7, 0, leave), [traffic.rows(0, 8, leave)])
    assert not any(change.segment for change in changes)


@pytest.mark.parametrize(("modulus", "segment"), [(12, D1), (3, {"region": "r1"})])
def test_of_overlapping_segments_the_one_at_fault_is_named(modulus, segment):
    traffic = fleet(devices=12, regions=3, levels=1, daily_rows=600)
    changes = found(traffic, shift(lambda batch: batch.device % modulus == 1, 1.5, by=2.5), 6)
    assert [(change.segment, change.ended) for change in changes] == [(segment, None)]


def test_a_canary_is_named_and_its_change_ends_when_it_is_withdrawn():
    def canary(batch):
        batch.version[(batch.day > 1) & (batch.day < 4) & (np.arange(len(batch.day)) % 10 == 0)] = 2

    (change,) = found(fleet(devices=1), together(canary, shift(lambda batch: batch.version == 2, 0)))
    assert change.segment == {"version": "v2"}
    assert day(change.ended) == pytest.approx(4, abs=1.1)


@pytest.mark.parametrize(("gone", "segments"), [(1, [{"device": "d0"}]), (2, [])])
def test_one_value_that_stops_is_missed_and_several_are_not(gone, segments):
    traffic = fleet(devices=4, daily_rows=100, width=3)
    rows = traffic.rows(0, 13, striking("silent", lambda batch: batch.device < gone, 9))
    changes = watch(traffic.reference(days=8), [rows])
    assert [change.segment for change in changes if change.segment] == segments


def test_runs_that_are_sorted_by_the_segment_are_compared_whole():
    traffic = fleet(levels=1)

    def run(night):
        rows = traffic.rows(night, night + 1, shift(d1, 2))
        rows = rows[np.argsort(rows.segments["device"].codes, kind="stable")]
        return replace(rows, timestamps=moment(night) + np.arange(len(rows)) * SECOND)

    changes = watch(traffic.reference("undated", days=7), map(run, range(5)), Settings(cadence=DAY))
    assert [(change.signal, change.segment) for change in changes] == [("x3", D1)]


@pytest.mark.parametrize("reference", ["dated", "none"])
def test_batches_and_restarts_change_nothing(reference):
    def canary(batch):
        batch.version[(batch.day > 2.2) & (np.arange(len(batch.day)) % 5 == 0)] = 2

    traffic = fleet(devices=4, regions=2, levels=0.5)
    earlier = traffic.reference(reference, days=4)
    baseline = earlier and fit_baseline(TASK, earlier, SETTINGS)
    rows = traffic.rows(0, 7, together(canary, shift(d1, 3.3, by=3), striking("missing", d1, 4.1, 4.9)))
    feed(whole := Watcher(TASK, SETTINGS, baseline), rows)
    state, changes = None, {}
    for part in np.split(np.arange(len(rows)), [1, 613, 881, 1337, 1390, 1700, 2001]):
        feed(watcher := Watcher(TASK, SETTINGS, baseline, state), rows[part])
        state = unpack(pack(watcher.state), State)
        changes |= {change.key: change for change in watcher.updates()}
    assert changes == {change.key: change for change in whole.updates()}
    assert sum(change.segment == D1 for change in changes.values()) >= 2


def test_state_is_bounded_however_many_values_come_and_empty_for_one_version():
    traffic = fleet(devices=1, daily_rows=4000)
    baseline, rows = fit_baseline(TASK, traffic.rows(-0.5, 0), SETTINGS), traffic.rows(0, 2.2)
    sizes = []
    for segments in ({}, {"user": named(np.arange(len(rows)), "u")}):
        watcher = Watcher(TASK, SETTINGS, baseline)
        watcher.observe(replace(rows, segments=rows.segments | segments))
        sizes.append(len(pack(watcher.state.served.segments)))
    assert sizes[0] < 150
    assert sizes[1] < 200_000
