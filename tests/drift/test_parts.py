import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from robust_agent.core.times import DAY, HOUR, from_datetime
from robust_agent.drift.detectors import cusum
from robust_agent.drift.episodes.changes import Change, episodes
from robust_agent.drift.reference.cells import cut
from robust_agent.drift.reference.cycles import fortnight_hours
from robust_agent.drift.streams.blocks import split_runs
from robust_agent.drift.streams.evidence import SIDES, tilt
from robust_agent.drift.streams.weighing import Weighed
from robust_agent.drift.wording import numbers, percent


def first_alarm(values, shift, threshold, monkeypatch):
    """The row at which a CUSUM of one normal signal, for one size of shift, first passes the threshold."""
    monkeypatch.setattr(cusum, "shift_sizes", lambda _: np.array([shift]))
    stats = SimpleNamespace(skew=np.zeros((2, 1)))
    alarms = SimpleNamespace(settings=None, stats=stats, threshold=float(threshold), open={})
    means, ones = values[:, None], np.ones((len(values), 2, 1))
    blocks = Weighed(np.ones(len(values), int), means, None, None, SIDES * means[:, None], ones, *[None] * 3)
    found = cusum.Cusum(alarms, cusum.Cusum.State()).read(blocks)
    return next(row for row, leads in enumerate(found, 1) if leads)


def test_a_cusum_waits_for_a_slight_shift(monkeypatch):
    values = np.random.default_rng(1).normal(0.5 * (np.arange(2000) >= 1000))
    assert 1000 < first_alarm(values, 0.5, 10, monkeypatch) < 1200


def test_a_cusum_has_the_published_run_length(monkeypatch):
    """Montgomery's table for a two-sided CUSUM with k = 0.5 and h = 4: 8.38 rows at a shift of 1 sd."""
    runs = np.random.default_rng(1).normal(1, 1, (400, 100))
    assert np.mean([first_alarm(run, 1.0, 4, monkeypatch) for run in runs]) == pytest.approx(8.38, abs=0.7)


@pytest.mark.parametrize("events", [0, 1, 3])
def test_a_tilt_is_the_poisson_log_likelihood_ratio(events):
    before, after = 0.01, 0.04
    gain, slack = tilt(np.array((after - before) / before**0.5), np.array(before**-0.5))
    expected = stats.poisson.logpmf(events, after) - stats.poisson.logpmf(events, before)
    assert gain * ((events - before) / before**0.5 - slack) == pytest.approx(expected)


@given(st.lists(st.floats(allow_nan=False)), st.sets(st.floats(allow_nan=False), max_size=40))
def test_cut_agrees_with_a_binary_search(values, edges):
    edges = np.array(sorted(edges))
    assert cut(np.array(values), edges).tolist() == np.searchsorted(edges, values, "right").tolist()


@pytest.mark.parametrize("day", [26, 28, 29])
def test_hours_are_local_across_a_clock_change(day):
    moment = datetime(2027, 3, day, 9, 30, tzinfo=ZoneInfo("Europe/Paris"))
    assert (
        fortnight_hours(np.array([from_datetime(moment)]), "Europe/Paris") % 168 == moment.weekday() * 24 + 9
    )


def test_runs_end_at_a_pause_or_after_a_whole_cadence():
    assert split_runs(np.array([23, 24, 25, 47, 48, 73]) * HOUR, DAY)[0].tolist() == [0, 3, 5]
    assert split_runs(np.arange(60) * HOUR, DAY)[0].tolist() == [0, 24, 48]


def change(signal, onset, ended, kind="input", strength=1.0):
    return Change(signal, signal, kind, onset * DAY, (onset + 1) * DAY, ended and ended * DAY, "", strength)


def test_episodes_group_what_overlaps_and_rank_causes_first():
    changes = [
        change("d", 9, None),
        change("a", 0, 3),
        change("b", 2, 6, "loss", 9),
        change("c", 5, 7, strength=2),
    ]
    first, second = episodes(changes)
    assert [change.signal for change in first.changes] == ["c", "a", "b"]
    assert (first.onset, first.detected, first.ended, second.ended) == (0, DAY, 7 * DAY, None)


def test_a_change_that_never_ends_does_not_swallow_much_later_ones():
    assert [episode.ended for episode in episodes([change("a", 0, None), change("b", 60, 70)])] == [
        None,
        70 * DAY,
    ]


def test_wording_tells_close_numbers_apart():
    assert numbers([41.234, 63.01]) == ["41.2", "63"]
    assert numbers([1e9 + 0.25, 1e9 + 0.75]) == ["1000000000", "1000000001"]
    assert [percent(share) for share in (0, 0.001, 0.254, 0.998, 1)] == ["0%", "0.1%", "25%", "99.8%", "100%"]


def test_only_the_watcher_pays_for_river():
    imports = "; ".join(
        f"import robust_agent.drift.{name}" for name in ("reference.baseline", "state", "reference.distances")
    )
    code = f"{imports}; import sys; print(sorted({{'river', 'scipy', 'pandas'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
