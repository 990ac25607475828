import hashlib
import struct

import polars as pl

from robust_agent.pipeline.intake.load import id_prefix
from robust_agent.records.frames import frame_digest
from robust_agent.records.names import numbered_ids
from tests.support.models import churn_log, open_agent


def test_the_digest_rests_on_the_values_alone():
    frame = pl.DataFrame({"x": [0.5, None], "s": ["é", "bc"]})
    parts = [
        b"x\n2\n\x80",
        struct.pack("<d", 0.5),
        b"s\n2\n\xc0\xc0",
        struct.pack("<2q", 2, 2),
        "ébc".encode(),
    ]
    pieces = pl.concat([frame[:1], frame[1:]], rechunk=False).cast({"x": pl.Float32, "s": pl.Categorical})
    assert frame_digest(frame) == frame_digest(pieces) == hashlib.sha256(b"".join(parts)).hexdigest()


def test_frames_that_differ_have_different_digests():
    columns = [
        ["ab", "c"], ["a", "bc"], [1, None], [None, 1], [[1], [2, 3]], [[1, 2], [3]], [[], [1]],
        [[None], [1]], [None, None],
        [{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 3}], [b"\xff", b"a"], [b"\xfe", b"a"],
    ]  # fmt: skip
    assert len({frame_digest(pl.DataFrame({"x": values})) for values in columns}) == len(columns)


def test_a_frame_stored_under_polars_hash_does_not_load_again(tmp_path, database):
    frame = churn_log(50).drop("id")
    earlier = hashlib.sha256(frame.hash_rows(seed=0).to_numpy().tobytes()).hexdigest()
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", frame.with_columns(id=numbered_ids(id_prefix(earlier), 0, 50)))
        assert agent.ingest("churn", frame).duplicates == 50
        assert [agent.ingest("churn", frame[1:]).accepted for _ in range(2)] == [49, 0]
