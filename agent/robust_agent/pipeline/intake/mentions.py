"""The ids and units in what never became a clean row: records set aside, and KServe's halves."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.kserve import Half, to_records
from robust_agent.records.names import read_ids
from robust_agent.store.rejects import SetAside
from robust_agent.values.cells import decoded
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import fold, storable

_FIELDS = ("id", "outcome_id", "unit")
_CELL = re.compile(r"""[^,;|\t\r\n"'{}\[\]]+""")
_WORD = re.compile(r"""[^,;|\s"'{}\[\]:=\\]+""")


class Mention(NamedTuple):
    field: str | None
    """None in text that cannot be read, where any cell or word may be an id or a unit."""
    name: str


def table(found: Iterable[Iterable[Mention]]) -> pl.DataFrame:
    """The `field` and `name` of each mention, the `place` of its list, and what it may be."""
    rows = [(place, field, storable(name)) for place, its in enumerate(found) for field, name in its]
    frame = pl.DataFrame(rows, {"place": pl.Int64, "field": pl.String, "name": pl.String}, orient="row")
    return frame.with_columns(
        name=read_ids(frame["name"], Problems(frame.height)),
        maybe_id=pl.col("field").ne_missing("unit"),
        maybe_unit=pl.col("field").fill_null("unit") == "unit",
    )


def in_reject(entry: SetAside, model: Model) -> Iterator[Mention]:
    if entry.kind == "kserve" and entry.record.startswith("["):
        return in_call(msgspec.json.decode(entry.record, type=list[Half]), model)
    record = decoded(entry.record)
    return _in_record(record, model) if isinstance(record, dict) else _in_text(entry.record)


def in_call(halves: Sequence[Half], model: Model) -> Iterator[Mention]:
    sides = {half.side: half for half in halves}
    try:
        for record in to_records(sides.get("request"), sides.get("response"), model):
            yield from _in_record(record, model)
    except UserError:
        for half in halves:
            yield from _in_text(half.body.decode(errors="replace"))
    for half in halves:
        yield from (Mention(None, name) for name in (half.event_id, *half.metadata.values()))


def _in_record(record: dict[str, object], model: Model) -> Iterator[Mention]:
    fields = {fold(name): field for field in _FIELDS for name in (field, model.columns.get(field, field))}
    for name, value in record.items():
        if value is not None and (field := fields.get(fold(name))):
            yield from (
                _in_text(str(value)) if isinstance(value, list | dict) else [Mention(field, str(value))]
            )


def _in_text(text: str) -> Iterator[Mention]:
    return (Mention(None, name) for name in {*_CELL.findall(text), *_WORD.findall(text)})
