"""What to tell someone about how a configuration reads their file."""

from robust_agent.config.schema import Model
from robust_agent.readers.files.reader import Source
from robust_agent.readers.files.translated import chunks_of, holds_outcomes
from robust_agent.records.remarks import remarks


def file_remarks(source: Source, model: Model, *, as_reference: bool) -> list[str]:
    if as_reference and holds_outcomes(source):
        return []
    frame = next(chunks_of(source, model)).frame
    return [f"{source.name}: {note}" for note in remarks(frame, model, as_reference=as_reference)]
