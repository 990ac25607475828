"""The one reader that every command shares."""

import hashlib
import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl

from robust_agent.errors import UserError


@dataclass(frozen=True)
class BrokenLine:
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Chunk:
    frame: pl.DataFrame
    first_row: int
    lines: pl.Series
    broken: list[BrokenLine]
    progress: float


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    _open: Callable[[], BinaryIO]

    def digest(self) -> str:
        with self._open() as stream:
            return hashlib.sha256(stream.read()).hexdigest()

    def chunks(self, rows: int = 131_072) -> Iterator[Chunk]:
        with self._open() as stream:
            data = stream.read()
        broken: list[BrokenLine] = []
        if data.startswith(b"PAR1"):
            frame = pl.read_parquet(data)
        elif data.lstrip()[:1] in (b"{", b"["):
            from robust_agent.records.frames import from_records

            records, broken = parse_json_records(data, lines=data.lstrip()[:1] == b"{")
            frame, _ = from_records(records)
        else:
            frame = pl.read_csv(data, infer_schema=False)
        for first in range(0, frame.height, rows):
            part = frame.slice(first, rows)
            end = first + part.height
            lines = pl.int_range(first + 1, end + 1, eager=True)
            yield Chunk(part, first, lines, [] if first else broken, end / frame.height)


def sources(paths: Sequence[str | Path]) -> list[Source]:
    return [_source(Path(path)) for path in paths]


def _source(path: Path) -> Source:
    if str(path) == "-":
        return _in_memory("standard input", sys.stdin.buffer.read())
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    return Source(str(path), path.stat().st_size, lambda: path.open("rb"))


def _in_memory(name: str, data: bytes) -> Source:
    return Source(name, len(data), lambda: io.BytesIO(data))


def read_body(data: bytes, content_type: str) -> Iterator[Chunk]:
    return _in_memory("the body", data).chunks()


def parse_json_records(data: bytes, *, lines: bool) -> tuple[list[object], list[BrokenLine]]:
    records: list[object] = []
    broken = []
    for number, text in enumerate(data.splitlines() if lines else [data], 1):
        try:
            value = json.loads(text)
        except ValueError as error:
            broken.append(BrokenLine(number, str(error), text.decode(errors="replace")))
        else:
            records.extend(value if isinstance(value, list) else [value])
    return records, broken
