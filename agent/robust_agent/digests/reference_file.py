"""Reading a reference from files."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import Chunk, Source
from robust_agent.readers.files.translated import labelled_chunks
from robust_agent.records.clean import clean_predictions
from robust_agent.records.frames import concat
from robust_agent.values.columns import by_time


class ReferenceRows(NamedTuple):
    rows: pl.DataFrame
    """Clean, in time order."""
    problems: list[str]
    """One for each row that could not be read."""


def read_reference(sources: Sequence[Source], model: Model) -> ReferenceRows:
    frames, problems = [], []
    for source, chunk in labelled_chunks(sources, model):
        rows, found, _ = clean_chunk(source, chunk, model, as_reference=True)
        frames.append(rows)
        problems += found
    if not any(frame.height for frame in frames):
        cause = problems[0] if problems else f"{sources[0].name} has no rows"
        raise UserError(f"the reference has no readable row: {cause}")
    return ReferenceRows(by_time(concat(frames)), problems)


def clean_chunk(
    source: Source, chunk: Chunk, model: Model, *, as_reference: bool = False
) -> tuple[pl.DataFrame, list[str], list[int]]:
    """For rows that are not stored as predictions, and so need no id or timestamp.

    Gives also the places among them of those with an unknown outcome.
    """
    prefix = f"{zlib.crc32(source.name.encode(errors='replace')):x}" if as_reference else None
    cleaned = clean_predictions(
        chunk.frame, model, now=0, id_prefix=prefix, first_row=chunk.first_row, as_reference=as_reference
    )
    problems = [(broken.line, broken.reason) for broken in chunk.broken]
    problems += [(chunk.lines[reject.row], reject.reason) for reject in cleaned.rejects]
    strays = cleaned.rows["row"].search_sorted(pl.Series([its.row for its in cleaned.strays], dtype=pl.Int64))
    told = [f"{source.name}:{line}: {reason}" for line, reason in sorted(problems)]
    return cleaned.rows.drop("row"), told, strays.to_list()
