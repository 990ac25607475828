import gzip
import hashlib
import io
import json
import os
import sys
import threading

import numpy as np
import polars as pl
import pytest

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files import bodies, parquet
from robust_agent.readers.files.bodies import read_body
from robust_agent.readers.files.reader import sources

FRAME = pl.DataFrame({"id": [f"r{row}" for row in range(10)], "outcome": ["no", "yes"] * 5})


def as_parquet(frame):
    out = io.BytesIO()
    frame.write_parquet(out)
    return out.getvalue()


FORMS = {
    "parquet": as_parquet(FRAME),
    "csv": FRAME.write_csv().encode(),
    "jsonl": FRAME.write_ndjson().encode(),
    "json": FRAME.write_json().encode(),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_chunks_of_a_file_a_pipe_and_a_body(tmp_path, monkeypatch, form, compress):
    data = compress(FORMS[form])
    path = tmp_path / "s3:" / "run [1]*?.txt"
    path.parent.mkdir()
    path.write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in sources([path, "-"]):
        assert (source.size, source.digest()) == (len(data), hashlib.sha256(data).hexdigest())
        chunks = list(source.chunks(rows=4))
        assert [chunk.first_row for chunk in chunks] == [0, 4, 8]
        assert pl.concat(chunk.frame for chunk in chunks).equals(FRAME)
        assert chunks[-1].progress == 1
    assert pl.concat(chunk.frame for chunk in read_body(data, "text/csv")).equals(FRAME)


def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FORMS["parquet"]], daemon=True).start()
    assert next(sources([pipe])[0].chunks()).frame.equals(FRAME)


def test_a_folder_gives_its_data_files_in_order(tmp_path):
    kept = ["2026/01/b.csv", "2026/02/a.csv", "part-00000"]
    for name in [*reversed(kept), "_SUCCESS", ".part.crc", "_temporary/x.csv", "README.md", "~$open.xlsx"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(FORMS["csv"])
    (tmp_path / "part-00001").touch()
    (tmp_path / "latest").symlink_to(tmp_path / "2026" / "02")
    (tmp_path / "2026" / "loop").symlink_to(tmp_path)
    assert [source.name for source in sources([tmp_path])] == [str(tmp_path / name) for name in kept]


def test_partition_folders_give_back_their_column(tmp_path):
    FRAME.with_columns(region=pl.Series(["a/b", None] * 5)).write_parquet(
        tmp_path / "log", partition_by="region"
    )
    frame = pl.concat(next(source.chunks()).frame for source in sources([tmp_path]))
    assert frame.sort("id")["region"].to_list() == ["a/b", None] * 5


def test_paths_that_hold_nothing_to_read(tmp_path):
    cases = [(tmp_path / "*.csv", "no such file"), (tmp_path, "no data file"), ("", "no such file")]
    for path, message in [*cases, ("example://bucket/log.parquet", "download it first")]:
        with pytest.raises(UserError, match=message):
            sources([path])


def test_parquet_keeps_its_types_and_numbers_its_rows(read):
    frame = pl.DataFrame({"id": [2**63 - 1, 7], "embedding": [[0.5], [1.5]]})
    assert read(as_parquet(frame)) == (
        frame.to_dicts(),
        [1, 2],
        {},
    )


def test_parquet_without_rows_still_has_its_columns():
    (chunk,) = read_body(as_parquet(FRAME.clear()), "application/parquet")
    assert (chunk.frame.columns, chunk.frame.height) == (FRAME.columns, 0)


def test_parquet_that_was_cut_short(read):
    with pytest.raises(UserError, match=r"log\.parquet: it is not readable as Parquet"):
        read(FORMS["parquet"][:-20], "log.parquet")


def test_wide_rows_come_in_smaller_chunks():
    frame = pl.DataFrame({"embedding": np.ones((1000, 4096))})
    heights = [chunk.frame.height for chunk in read_body(as_parquet(frame), "application/parquet")]
    assert sum(heights) == 1000
    assert max(heights) <= 256


@pytest.mark.parametrize("row_group_size", [70, 1000])
def test_parquet_read_in_slices_gives_each_row_once(tmp_path, monkeypatch, row_group_size):
    monkeypatch.setattr(parquet, "_SLICE_BYTES", 2000)
    frame = pl.DataFrame({"id": range(1000), "text": [str(row) for row in range(1000)]})
    frame.write_parquet(tmp_path / "log.parquet", row_group_size=row_group_size)
    chunks = list(sources([tmp_path / "log.parquet"])[0].chunks(most_bytes=500))
    assert pl.concat(chunk.frame for chunk in chunks).equals(frame)
    assert pl.concat(chunk.lines for chunk in chunks).to_list() == list(range(1, 1001))


def test_a_body_that_unpacks_too_far(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_UNPACKED", 1 << 20)
    with pytest.raises(LimitError, match="over 1 MB once unpacked"):
        list(read_body(as_parquet(pl.DataFrame({"text": ["x" * 2000] * 1000})), "application/parquet"))


@pytest.mark.parametrize("before", ["", "[", "{}\n"], ids=["alone", "in an array", "a line"])
def test_a_json_value_of_too_many_bytes(before):
    with pytest.raises(LimitError, match="8 MB"):
        list(read_body((before + json.dumps({"x": ["x" * 1000] * 11_000})).encode(), "application/json"))


def test_many_short_lines_keep_their_numbers(read, monkeypatch):
    monkeypatch.setattr("robust_agent.readers.files.text._MOST_LINES", 8)
    rows, lines, broken = read(
        "id,prediction\n" + "".join(f"{n},a\n" if n != 70 else "7\n" for n in range(99))
    )
    assert [int(row["id"]) + 2 for row in rows] == lines == [n for n in range(2, 101) if n != 72]
    assert list(broken) == [72]


def test_a_small_parquet_body_with_too_many_values(monkeypatch):
    monkeypatch.setattr(bodies, "LIMITS", bodies.LIMITS._replace(cells=19))
    with pytest.raises(LimitError, match="over 19 values"):
        list(read_body(FORMS["parquet"], "application/parquet"))


def test_the_real_logs_read_as_polars_reads_them(shared_data):
    for path in shared_data.glob("*/predictions.parquet"):
        assert pl.concat(chunk.frame for chunk in sources([path])[0].chunks()).equals(pl.read_parquet(path))
