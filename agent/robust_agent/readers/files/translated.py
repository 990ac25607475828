"""Files in another system's format, read as plain records. What their values mean depends on the model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.files.date_order import with_settled_dates
from robust_agent.readers.files.reader import Chunk, Source
from robust_agent.readers.serving.decoding import MEGABYTE
from robust_agent.readers.serving.sagemaker import is_capture, is_ground_truth, recognise
from robust_agent.readers.serving.sample import for_guessing, stand_in
from robust_agent.records.frames import concat, from_records
from robust_agent.records.layout import free_texts
from robust_agent.records.remarks import remarks

_ROWS = 65_536
_BYTES = 16 * MEGABYTE
"""Several chunks are under way at once, each in several copies."""
_SAMPLE_LINES = 10_000


def chunks_of(source: Source, model: Model) -> Iterator[Chunk]:
    translation = recognise(source.first_json_value(), Path(source.name).absolute(), model)
    translate = translation.translate if translation else None
    return with_settled_dates(lambda: source.chunks(_ROWS, translate, _BYTES, free_texts(model)), model)


def holds_outcomes(source: Source) -> bool:
    """True where the format itself says so."""
    return is_ground_truth(source.first_json_value())


def labelled_chunks(sources: Sequence[Source], model: Model) -> Iterator[tuple[Source, Chunk]]:
    """The files' rows. Ground truth among them is joined to the others, for readers that have no database."""
    outcomes = _latest_outcomes(sources, model)
    for source in [source for source in sources if not holds_outcomes(source)] or sources:
        for chunk in chunks_of(source, model):
            yield source, replace(chunk, frame=_joined(chunk.frame, outcomes))


def captured_rows(sources: Sequence[Source]) -> pl.DataFrame | None:
    """A sample from which to guess a configuration, with any ground truth. None if these are no captures."""
    captures = [source for source in sources if not holds_outcomes(source)]
    if not captures or not is_capture(captures[0].first_json_value()):
        return None
    lines = list(islice(chain.from_iterable(map(_json_values, captures)), _SAMPLE_LINES))
    model = stand_in(lines)
    translation = recognise(lines[0], Path(), model)
    assert translation
    records, causes = [], []
    for line in lines:
        try:
            records += translation.translate(line)
        except UserError as error:
            causes.append(str(error))
    if causes and not records:
        raise UserError(f"{captures[0].name}: {causes[0]}")
    known = dict(_latest_outcomes(sources, model).iter_rows())
    records = [it | {"outcome": known[it["id"]]} if it["id"] in known else it for it in records]
    return from_records(for_guessing(records, model))[0]


def _latest_outcomes(sources: Sequence[Source], model: Model) -> pl.DataFrame:
    frames = [chunk.frame for source in filter(holds_outcomes, sources) for chunk in chunks_of(source, model)]
    if not (frames := [frame for frame in frames if "outcome" in frame.columns]):
        return pl.DataFrame(schema={"id": pl.String, "outcome": pl.String})
    rows = concat(frames).drop_nulls("outcome")
    rows = rows.sort("timestamp", maintain_order=True) if "timestamp" in rows.columns else rows
    return rows.unique("id", keep="last").select("id", "outcome")


def _joined(frame: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    if outcomes.is_empty() or "id" not in frame.columns or "outcome" in frame.columns:
        return frame
    return frame.cast({"id": pl.String}).join(outcomes, on="id", how="left", maintain_order="left")


def _json_values(source: Source) -> Iterator[object]:
    values: list[object] = []

    def keep(value: object) -> list[object]:
        values.append(value)
        return [{"read": True}]

    for _ in source.chunks(translate=keep):
        yield from values
        values.clear()


def file_remarks(source: Source, model: Model, *, as_reference: bool) -> list[str]:
    """What to tell someone about how a configuration reads their file."""
    if as_reference and holds_outcomes(source):
        return []
    frame = next(chunks_of(source, model)).frame
    return [f"{source.name}: {note}" for note in remarks(frame, model, as_reference=as_reference)]
