import sqlite3
from contextlib import closing

import msgspec

from robust_agent.core.packing import pack, unpack
from robust_agent.drift.detectors import DETECTORS
from robust_agent.drift.state import State
from tests.upkeep import test_released


def test_the_releases_detectors_keep_their_evidence_and_their_open_changes(tmp_path):
    test_released.unpack("0006", "sqlite", tmp_path)
    with closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as database:
        stored = [data for (data,) in database.execute("SELECT state FROM watchers")]
    still_open = 0
    for data in stored:
        if then := msgspec.msgpack.decode(data)["served"]["detection"]:
            now = unpack(pack(unpack(data, State)), State).served.detection
            for held, was in zip(msgspec.msgpack.decode(pack(now.open)), then["open"], strict=True):
                assert held.items() >= was.items()
            for name, field in (("cusum", "sums"), ("steps", "histories")):
                kept = msgspec.msgpack.decode(pack(unpack(now.detectors[name], DETECTORS[name].State)))
                assert kept[field] == then[field]
            still_open += len(now.open)
    assert still_open
