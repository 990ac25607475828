"""What every registered detector must do, with no other to help it."""

from functools import cache
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.drift.streams import SETTINGS, TASK, Traffic, clock
from robust_agent.core.packing import pack, unpack
from robust_agent.drift.detectors import DETECTORS
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher
from tests.drift.traffic import row_of

ROWS, ONSET = 3000, 1500
NARROW = ("daily", "collapse", "first rows")
"""They read only labels and outputs, or only a stream's start."""
pytestmark = pytest.mark.parametrize("name", [name for name in DETECTORS if name not in NARROW])


@cache
def case(kind, shift, size=ROWS):
    def change(x):
        if shift:
            x[3, ONSET:] = shift

    traffic = Traffic(kind, 1, width=4)
    return fit_baseline(TASK, traffic.reference(3000), SETTINGS), traffic.rows(clock(0, size), change)


def run(name, baseline, rows, cuts=(), state=None):
    """The changes and the last state. A detector that compares with the recent past gets no reference."""
    found = {}
    with patch.dict(DETECTORS, {name: DETECTORS[name]}, clear=True):
        for start, stop in pairwise([0, *sorted(cuts), len(rows)]):
            watcher = Watcher(TASK, SETTINGS, None if DETECTORS[name].relative else baseline, state)
            watcher.observe(rows[start:stop])
            found |= {change.key: change for change in watcher.updates()}
            state = unpack(pack(watcher.state), State)
    return list(found.values()), state


def test_it_finds_a_gross_change_once(name):
    (change,), state = run(name, *case("independent", 4))
    assert change.signal == "x3"
    assert ONSET <= row_of(change.detected) <= ONSET + 200
    assert abs(row_of(change.onset) - ONSET) <= 100
    assert list(state.served.detection.detectors) == [name]


@pytest.mark.parametrize("kind", ["independent", "ar1"])
def test_it_is_quiet(name, kind):
    assert run(name, *case(kind, 0, 30_000))[0] == []


def test_it_is_repeatable(name):
    assert pack(run(name, *case("independent", 4))) == pack(run(name, *case("independent", 4)))


@settings(max_examples=5, phases=[Phase.generate])
@given(cuts=st.lists(st.integers(0, ROWS) | st.integers(ONSET, ONSET + 150), min_size=2, max_size=8))
def test_it_is_the_same_after_being_saved_at_any_row(name, cuts):
    assert run(name, *case("independent", 4), cuts)[0] == run(name, *case("independent", 4))[0]


def test_it_can_join_a_stream_that_it_has_not_read(name):
    baseline, rows = case("independent", 4)
    state = run(name, baseline, rows[:1000])[1]
    state.served.detection.detectors.clear()
    assert [change.signal for change in run(name, baseline, rows[1000:], state=state)[0]] == ["x3"]
