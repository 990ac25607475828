"""A change's facts are those of its sentence, whatever words the user's own names hold."""

import msgspec
import numpy as np
import pytest

from benchmarks.drift.fleets import Fleet, striking
from benchmarks.drift.streams import Traffic, clock, watch
from robust_agent.core.arrays import Categories
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts
from robust_agent.drift.episodes.twins import aspect_of, is_outright


@pytest.mark.parametrize(
    ("words", "facts"),
    [
        ("missing in 0.1% of rows (was 30%)", Facts("missing", fell=True, of_rows=True)),
        ("of the wrong type in 3% of rows (was 0%)", Facts("wrong type", of_rows=True)),
        ("median 41 to -6.3e-05", Facts("place", fell=True)),
        ("median 1 to 2; no longer monitored, but followed until it ends", Facts("place")),
        ("stuck at 0.25 in 40% of rows (median was 3)", Facts("stuck", figures=("0.25",), of_rows=True)),
        ("stuck at one vector", Facts("stuck")),
        ("was always 7, now 1 to 9", Facts("beyond", figures=("7",))),
        (
            "far outside the reference's range (-1 to 4) in 2% of rows",
            Facts("beyond", figures=("-1", "4"), of_rows=True),
        ),
        ("the middle 80% of values was 1 to 2, now 0 to 5", Facts("spread", figures=("1", "2", "0", "5"))),
        ("vectors spread less widely along one direction", Facts("spread", fell=True)),
        ("share of 'stuck at 3' 10% to 40%", Facts("share", names=("'stuck at 3'",))),
        ('share of "it\'s" 10% to 100%', Facts("share", names=('"it\'s"',), total=True)),
        ("share of rare values 1% to 9%", Facts("rare")),
        (
            "unseen categories 'a', 'b', 'c' and others in 5% of rows",
            Facts("unseen", names=("'a'", "'b'", "'c'"), more=True, of_rows=True),
        ),
        ("this field is no longer logged", Facts("field", fell=True)),
    ],
)
def test_a_change_of_the_release_has_those_of_its_sentence(words, facts):
    stored = {"key": "k", "signal": "x", "kind": "input", "onset": 1, "detected": 2, "ended": None}
    change = msgspec.convert(stored | {"description": f"x: {words}", "strength": 1.0}, Change)
    assert msgspec.structs.replace(change.facts, line="") == facts


def test_what_detectors_state_is_what_their_sentences_say():
    def faults(x):
        x[0], x[2], x[3], x[4], x[5] = x[0, ::-1], x[2] - 2, x[3] * 3, 0.25, np.nan

    traffic = Traffic("independent", 1, 6)
    found = watch(traffic.reference(3000), [traffic.rows(clock(0, 1000), faults)])
    assert {it.facts.aspect for it in found} >= {"dependence", "place", "spread", "stuck", "missing"}
    for change in found:
        read = msgspec.structs.replace(change, stated=None).facts
        assert msgspec.structs.replace(read, line=change.facts.line) == change.stated


def test_a_segments_name_does_not_make_its_shift_an_outright_fault():
    fleet, names = Fleet(1, devices=3, daily_rows=300), ["a", "b", "stuck at 0 in 5% of rows"]
    parts = (
        fleet.reference(days=7),
        fleet.rows(0, 4, striking("shifted by 2 sd", lambda it: it.device == 2, 1)),
    )
    for rows in parts:
        rows.segments["device"] = Categories(rows.segments["device"].codes, names)
    (change,) = (it for it in watch(parts[0], parts[1:]) if it.signal == "x2")
    assert change.segment == {"device": names[2]}
    assert (aspect_of(change), is_outright(change), change.facts.of_rows) == ("shape", False, False)
