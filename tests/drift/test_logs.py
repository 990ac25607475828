"""Real prediction logs, with change points known from their sources."""

import pytest

from benchmarks.drift.logs import load
from robust_agent.core.times import DAY, parse_instant
from robust_agent.drift.episodes.changes import episodes


@pytest.mark.long
def test_electricitys_three_inputs_are_named_within_two_days(shared_data):
    start = parse_instant("1997-05-05T00:00:00Z", 0)
    changes = load(shared_data / "electricity").changes()
    named = {change.signal for change in changes if start <= change.detected <= start + 2 * DAY}
    assert named == {"vicprice", "vicdemand", "transfer"}


@pytest.mark.parametrize(
    ("name", "words"), [("occupancy", "CO2: median"), ("bike_sharing", "loss: median absolute")]
)
def test_a_known_change_is_named(shared_data, name, words):
    assert any(change.description.startswith(words) for change in load(shared_data / name).changes())


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["beijing_pm25", "beijing_pollutants", "bike_sharing", "electricity", "metro_traffic"]
)
def test_a_long_log_is_neither_noisy_nor_silent_nor_one_episode(shared_data, name):
    log = load(shared_data / name)
    changes = log.changes()
    assert len(changes) <= log.weeks
    assert len(episodes(changes)) > 1
    assert any(change.kind == "input" and change.ended is not None for change in changes)
