"""Files in another system's format, read as plain records. What their values mean depends on the model."""

from collections.abc import Iterator
from pathlib import Path

from robust_agent.config.schema import Model
from robust_agent.files.date_order import with_settled_dates
from robust_agent.files.reader import Chunk, Source
from robust_agent.serving.decoding import MEGABYTE
from robust_agent.serving.sagemaker import Translation, recognise

_ROWS = 65_536
_BYTES = 16 * MEGABYTE
"""Several chunks are under way at once, each in several copies."""


def chunks_of(source: Source, model: Model) -> Iterator[Chunk]:
    translation = _translation(source, model)
    translate = translation.translate if translation else None
    return with_settled_dates(lambda: source.chunks(_ROWS, translate, _BYTES), model)


def holds_outcomes(source: Source, model: Model) -> bool:
    """True where the format itself says so."""
    translation = _translation(source, model)
    return translation is not None and translation.outcomes


def _translation(source: Source, model: Model) -> Translation | None:
    return recognise(source.first_json_value(), Path(source.name).absolute(), model)
