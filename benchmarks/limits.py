"""Bodies at and past each limit, posted to a sidecar whose memory is capped. Linux only.

python -m benchmarks.limits [CASE...]
"""

import argparse
import gzip
import io
import json
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import msgspec
import polars as pl

from benchmarks.sustained import rows
from benchmarks.timing import peak_megabytes
from robust_agent.core.times import SECOND
from robust_agent.pipeline.watch import ALLOWANCE
from robust_collectors import wire
from tests.support.models import settings
from tests.support.servers import Sidecar, eventually

MB = 1 << 20
CAP_MB = 512
JSON, LINES, CSV, PARQUET = "application/json", "application/x-ndjson", "text/csv", "application/parquet"
MODEL = {"task": "binary", "classes": ["0", "1"], "positive": "1", "segments": ["c0"]}
EVENT = {"ce-id": "1", "ce-type": "org.kubeflow.serving.inference.request"}


def parquet(frame, **options):
    frame.write_parquet(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def repeated(item, start=b"[", end=b"]", size=60 * MB):
    return start + (item + b",") * (size // (len(item) + 1)) + item + end


def record(**fields):
    return json.dumps({"prediction": 1} | fields).encode()


def distinct(name):
    return rows(200_000, 0).with_columns(pl.int_range(pl.len()).cast(pl.String).alias(name)).write_csv()


def workbook():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 1500 * MB)
    return buffer.getvalue()


def batch(*records):
    return wire.pack("predictions", wire.Batch("c", {}, list(map(msgspec.Raw, records)))).body


def many_times(value, count):
    return pl.select(prediction=1, x=pl.lit(pl.Series([value])).gather(pl.zeros(count, pl.UInt32)))


def dated(frame):
    """The detectors hold undated rows together, which docs/sidecar.md names as a way past the cap."""
    return frame.with_columns(timestamp=pl.int_range(pl.len()) + int(time.time()) - frame.height)


CASES = {
    "JSON array": (200, JSON, lambda: rows(125_000, 0).write_json()),
    "JSON Lines": (200, LINES, lambda: rows(125_000, 0).write_ndjson()),
    "CSV": (200, CSV, lambda: rows(185_000, 0).write_csv()),
    "Parquet": (200, PARQUET, lambda: parquet(rows(500_000, 0))),
    "1M tiny records": (200, JSON, lambda: repeated(record(), size=18 * MB)),
    "distinct versions": (200, CSV, lambda: distinct("version")[: 60 * MB]),
    "distinct segment values": (200, CSV, lambda: distinct("c0")[: 60 * MB]),
    "a 7 MB text": (200, JSON, lambda: record(note="x" * 7 * MB)),
    "a 60 MB text": (413, JSON, lambda: record(note="x" * 60 * MB)),
    "400,000 fields": (200, JSON, lambda: record(**{f"f{n}": n for n in range(400_000)})),
    "new fields in every record": (
        200,
        LINES,
        lambda: b"\n".join(record(**{f"f{n}": 1}) for n in range(99_999)),
    ),
    "65 MB": (413, JSON, lambda: b" " * 65 * MB),
    "2 GB gzipped": (413, JSON, lambda: gzip.compress(b" " * 32 * MB) * 64),
    "2 GB gzipped twice": (413, CSV, lambda: gzip.compress(gzip.compress(b" " * 32 * MB) * 64)),
    "deep nesting": (413, JSON, lambda: b"[" * 3 * MB),
    "an array of empty objects": (413, JSON, lambda: repeated(b"{}")),
    "an array of numbers": (413, JSON, lambda: repeated(b"0", b"[{},")),
    "20M lists in a record": (413, JSON, lambda: repeated(b"[]", b'{"prediction": 1, "x": [', b"]}")),
    "2M lists in a line": (200, LINES, lambda: repeated(b"[]", b'{}\n{"x": [', b"]}\n", 7 * MB)),
    "broken JSON Lines": (413, LINES, lambda: b"{\n" * 30 * MB),
    "ragged CSV": (413, CSV, lambda: b"id,prediction\n" + b"x\n" * 30 * MB),
    "CSV of unknown classes": (413, CSV, lambda: b"prediction\n" + b"x\n" * 30 * MB),
    "3M columns": (413, CSV, lambda: b"a," * 3 * MB + b"a\n"),
    "Parquet of 100M values": (413, PARQUET, lambda: parquet(many_times(0, 50_000_001))),
    "Parquet of 5 GB of text": (413, PARQUET, lambda: parquet(many_times("x" * 500_000, 10_000))),
    "Parquet of 1 GB of lists": (413, PARQUET, lambda: parquet(many_times([0.0] * 1000, 131_000))),
    "Parquet of 49M list items": (200, PARQUET, lambda: parquet(dated(many_times([0.0] * 1000, 49_000)))),
    "a 1.5 GB workbook": (400, "application/octet-stream", workbook),
    "a collector's batch of lists": (
        200,
        wire.CONTENT_TYPE,
        lambda: batch(*[msgspec.msgpack.encode({"features": {"x": [[]] * 10**6}})] * 7),
    ),
    "a collector's batch of nothing": (413, wire.CONTENT_TYPE, lambda: batch(*[b"\x80"] * 250_000)),
    "a KServe event of lists": (413, "kserve", lambda: repeated(b"[]", b'{"instances": [', b"]}")),
}
"""The status that is expected, the content type, and what makes the body."""


def post(sidecar, content_type, body):
    route, headers = ("kserve", EVENT) if content_type == "kserve" else ("predictions", {})
    headers = {"content-type": content_type} | headers
    return sidecar.http.post(f"/v1/models/m/{route}", content=body, headers=headers)


def flood(sidecar):
    """Forty senders at once, each with 8 MB. Those that are refused do not try again."""
    bodies = [rows(18_000, seed).write_json() for seed in range(40)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: post(sidecar, JSON, body), bodies))


def kill_past_the_cap(process):
    """As a container would. A limit on address space would also count what polars reserves and never uses."""
    with suppress(OSError, IndexError):
        while peak_megabytes(process.pid) <= CAP_MB:
            time.sleep(0.01)
        process.kill()


def is_summarised(sidecar, rows):
    """By a run of the jobs that starts from now on."""
    now = time.time()

    def has_run():
        return (sidecar.gauge("robust_run_timestamp_seconds") or 0) > now

    eventually(lambda: sidecar.process.poll() is not None or has_run(), 300)
    return sidecar.process.poll() is None and sidecar.gauge("robust_predictions_total") == rows


def attempt(name):
    """True if the answers are as expected, and the sidecar then summarises all that it acknowledged."""
    status, content_type, make = CASES.get(name, (429, None, bytes))
    body, text = make(), settings("sqlite:///limits.db", {"m": MODEL}, interval="1s")
    with tempfile.TemporaryDirectory() as folder, Sidecar(folder, text) as sidecar:
        threading.Thread(target=kill_past_the_cap, args=[sidecar.process], daemon=True).start()
        started = time.perf_counter()
        sidecar.http.timeout = 60
        try:
            answers = [post(sidecar, content_type, body)] if content_type else flood(sidecar)
            seconds, statuses = (
                time.perf_counter() - started,
                Counter(answer.status_code for answer in answers),
            )
            answers.append(post(sidecar, JSON, record()).raise_for_status())
        except httpx.TransportError as error:
            print(f"{name:32}killed, or no answer: {error!r}")
            return False
        accepted = sum(answer.json().get("accepted", 0) for answer in answers)
        time.sleep(ALLOWANCE / SECOND if accepted > 1_000 else 0)  # until the detectors may read them
        if not is_summarised(sidecar, accepted):
            print(f"{name:32}killed while its jobs ran")
            return False
        peak, told = peak_megabytes(sidecar.process.pid), answers[0].text[:110]
    print(f"{name:32}{dict(statuses)} {seconds:5.1f} s {peak:5.0f} MB  {told}", flush=True)
    return status in statuses and statuses.keys() <= {200, status}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "flood"])
    if failed := [name for name in parser.parse_args().cases if not attempt(name)]:
        sys.exit(f"not as expected: {failed}")


if __name__ == "__main__":
    main()
