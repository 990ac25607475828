"""The one reader that every command shares."""

import hashlib
import os
import shutil
import sys
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import BrokenLine, Chunk, Piece, Size, check_width, line_list
from robust_agent.readers.files.folders import data_files, partition_values
from robust_agent.readers.files.formats import first_json_value, read_pieces
from robust_agent.readers.files.json_frames import Translate
from robust_agent.readers.serving.decoding import MEGABYTE, naming_bad_gzip

__all__ = ["BrokenLine", "Chunk", "Source", "sources"]

CHUNK_ROWS = 131_072
CHUNK_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class Source:
    """A file, which can be read any number of times."""

    name: str
    size: int
    """In bytes, as stored."""
    _path: Path
    _partition: dict[str, str | None] = field(default_factory=dict)

    def digest(self) -> str:
        """SHA-256 of the content, and of the values that its folders' names add to it."""
        with naming(self.name), self._path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        if self._partition:
            digest.update(repr(self._partition).encode())
        return digest.hexdigest()

    def first_json_value(self) -> object:
        """For telling whose format a file is. None if it is not JSON."""
        with naming(self.name), self._path.open("rb") as stream:
            return first_json_value(stream)

    def chunks(
        self,
        rows: int = CHUNK_ROWS,
        translate: Translate | None = None,
        most_bytes: int = CHUNK_BYTES,
        may_be_empty: Collection[str] = (),
    ) -> Iterator[Chunk]:
        """At least one chunk, each of at most `rows` rows. `translate` is applied to JSON values."""
        with naming(self.name), self._path.open("rb") as stream:
            found = read_pieces(stream, Size(rows, most_bytes), translate, may_be_empty=may_be_empty)
            pieces = map(self._with_partition, found)
            yield from in_chunks(pieces, rows, lambda: stream.tell() / self.size)

    def _with_partition(self, piece: Piece) -> Piece:
        absent = {name: value for name, value in self._partition.items() if name not in piece.frame.columns}
        columns = [
            pl.repeat(value, len(piece.lines), dtype=pl.String, eager=True).alias(name)
            for name, value in absent.items()
        ]
        return replace(piece, frame=piece.frame.hstack(columns)) if columns else piece


def sources(paths: Sequence[str | Path]) -> list[Source]:
    """Files, the data files of folders, and `-` for standard input. A name is never a pattern or a URL."""
    found = []
    for path in paths:
        with naming(_printable(path)):
            found += _sources_at(path)
    return found


def _sources_at(given: str | Path) -> list[Source]:
    if given == "-" or given == Path("-"):
        return [_spooled("standard input", sys.stdin.buffer)]
    path = Path(given)
    if not str(given) or not path.exists():
        raise UserError("it is a URL; download it first" if "://" in str(given) else "no such file or folder")
    if path.is_dir():
        return [_file(file, partition_values(file.relative_to(path))) for file in data_files(path)]
    if path.is_file():
        return [_file(path, {})]
    with path.open("rb") as pipe:
        return [_spooled(str(path), pipe)]


def _file(path: Path, partition: dict[str, str | None]) -> Source:
    return Source(_printable(path), path.stat().st_size, path, partition)


def _spooled(name: str, pipe: BinaryIO) -> Source:
    """A pipe can be read only once, and its digest is needed before its first row."""
    folder = tempfile.TemporaryDirectory(prefix="robust-agent-")
    spool = Path(folder.name, "input")
    with spool.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    source = replace(_file(spool, {}), name=name)
    weakref.finalize(source, folder.cleanup)
    return source


def _printable(path: str | Path) -> str:
    """A name that is not valid text could be neither shown nor stored."""
    return os.fsencode(path).decode(errors="replace")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Errors start with the name of what was being read."""
    try:
        with naming_bad_gzip():
            yield
    except UserError as error:
        raise type(error)(f"{name}: {error}") from None
    except OSError as error:
        raise UserError(f"{error.filename or name}: {error.strerror or error}") from None


def in_chunks(
    pieces: Iterator[Piece], rows: int, position: Callable[[], float] = lambda: 1.0
) -> Iterator[Chunk]:
    first_row, broken_before, any_yet, columns = 0, 0, False, pl.DataFrame()
    for piece in pieces:
        check_width(piece.frame.width)
        columns = piece.frame.clear()
        progress = min(position(), 1.0) if piece.progress is None else piece.progress
        broken = sorted(piece.broken, key=lambda broken: broken.line)
        for start in range(0, len(piece.lines) or bool(broken), rows):
            frame, lines = piece.frame.slice(start, rows), piece.lines.slice(start, rows)
            is_last = start + rows >= len(piece.lines)
            count = len(broken) if is_last else bisect_left(broken, lines[-1], key=lambda broken: broken.line)
            yield Chunk(frame, first_row, lines, broken[:count], progress, broken_before)
            first_row, broken_before, any_yet = first_row + len(lines), broken_before + count, True
            del broken[:count]
    if not any_yet:
        yield Chunk(columns, 0, line_list([]), [], 1.0)
