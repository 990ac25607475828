"""Joined rows to a file, a step at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl

from robust_agent.admin.files import private_file
from robust_agent.api import Agent
from robust_agent.core.errors import UserError
from robust_agent.records.exported import Columns
from robust_agent.records.measured import as_inputs, measurements_in, read_as_measurements
from robust_agent.sections.audits.sheet import as_plain_text
from robust_agent.store import measurements
from robust_agent.values.cells import as_text
from robust_agent.values.columns import MEASURED, by_time


@dataclass
class Exported:
    rows: int = 0
    escaped: int = 0
    """Cells of a CSV file that got an apostrophe."""
    expired_until: int | None = None
    """Set if the period starts before this, where retention has left no rows."""


def export(
    agent: Agent, model: str, since: int, until: int, path: Path, *, verbatim: bool = False
) -> Exported:
    if (suffix := path.suffix.lower()) not in (".parquet", ".csv"):
        raise UserError(f"{path}: the name must end in .parquet or .csv")
    with private_file(path) as unfinished, agent.caught_up(model) as context:
        frozen = context.progress.frozen_until
        exported, columns = Exported(expired_until=frozen if since < frozen else None), Columns(context.model)
        with_measurements = partial(measurements.joined, context.session, context.name)
        plain, measured = read_as_measurements(context.model), set[str]()
        for rows in map(with_measurements, context.predictions.between(since, until)):
            exported.rows += rows.height
            measured.update(measurements_in(rows))
            columns.see(as_inputs(rows, plain).with_columns(outcome=pl.lit(None, pl.String)))
        if not exported.rows:
            cause = "; retention has expired the earlier ones" if exported.expired_until else ""
            raise UserError(f"{model} has no rows in that period{cause}")
        names = columns.names()
        # Intake goes on, and a measurement that is new by now has no column.
        labelled = (rows.drop(pl.selectors.starts_with(MEASURED)) for rows in context.rows(since, until))
        whole = (as_inputs(with_measurements(rows, measured), plain) for rows in labelled)
        frames = (columns.convert(by_time(rows), names) for rows in whole)
        if suffix == ".parquet":
            _write_parquet(frames, unfinished)
        else:
            with unfinished.open("wb") as file:
                exported.escaped = write_csv(frames, file, verbatim=verbatim)
    return exported


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """polars cannot append to a file, but it can stream several into one."""
    parts, group = [], 1
    for number, frame in enumerate(frames):
        parts.append(path.with_name(f"{number}.part"))
        group = max(group, frame.height)
        with _writing(parts[-1]) as part:
            frame.write_parquet(part, compression="lz4", statistics=False)
    with _writing(path) as file:
        pl.scan_parquet(parts, glob=False).sink_parquet(file, row_group_size=group)


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("wb") as file:
            yield file
    except pl.exceptions.ComputeError as error:  # That is how its Parquet writer tells of a full disk.
        raise OSError(str(error).rpartition("IO error: ")[2]) from None


def write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO, *, verbatim: bool = False) -> int:
    """Gives how many cells got an apostrophe, so that no spreadsheet runs them."""
    escaped = 0
    for number, frame in enumerate(frames):
        # As text, a Float32 has the digits that give the same number when it is read as a Float64.
        columns = [as_text(c) if c.dtype.is_nested() or c.dtype == pl.Float32 else c for c in frame]
        if not verbatim:
            safe = [_inert(column) for column in columns]
            escaped += sum(int(a.ne_missing(b).sum()) for a, b in zip(columns, safe, strict=True))
            escaped += 0 if number else sum(a.name != b.name for a, b in zip(columns, safe, strict=True))
            columns = safe
        pl.DataFrame(columns).write_csv(
            file, include_header=not number, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ"
        )
    return escaped


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        doubtful = column.filter(column.str.contains(r"^[^\w\[]")).unique().to_list()
        column = column.replace({cell: as_plain_text(cell) for cell in doubtful}) if doubtful else column
    return column.alias(as_plain_text(column.name))
