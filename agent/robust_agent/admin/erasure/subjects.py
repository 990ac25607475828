"""Who is to be forgotten."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import sources
from robust_agent.records.layout import find_fields
from robust_agent.records.names import read_ids
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import storable


@dataclass(frozen=True)
class Subjects:
    ids: pl.Series
    units: pl.Series
    cases: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    """Outcome ids that no other unit's rows await. A row that awaits one and names no unit is theirs."""

    def with_ids(self, more: Iterable[pl.Series]) -> "Subjects":
        return replace(self, ids=pl.concat([self.ids, *more]).unique())

    @property
    def named_row(self) -> pl.Expr:
        return _among(pl.col("id"), self.ids) | _among(pl.col("unit"), self.units)

    @property
    def own_row(self) -> pl.Expr:
        return self.named_row | _among(pl.col("outcome_id"), self.ids) | _among(OUTCOME_KEY, self.cases)

    @property
    def mentioned(self) -> pl.Expr:
        """For a table of `intake.mentions`."""
        name = pl.col("name")
        by_id = pl.col("maybe_id") & (_among(name, self.ids) | _among(name, self.cases))
        return by_id | (pl.col("maybe_unit") & _among(name, self.units))


def read_subjects(model: Model, ids: Sequence[str], units: Sequence[str], file: str | None) -> Subjects:
    """`file` has a column of ids, of units, or both. One name that cannot be read refuses them all."""
    given = {"id": ids, "unit": units}
    found = {
        kind: [_read(pl.Series(kind, [storable(name) for name in names], pl.String), f"--{kind}")]
        for kind, names in given.items()
    }
    for source in sources([] if file is None else [file]):
        for chunk in source.chunks():
            if chunk.broken:
                raise UserError(f"{source.name}:{chunk.broken[0].line}: {chunk.broken[0].reason}")
            if not (columns := find_fields(chunk.frame, model, list(given))):
                raise UserError(f"{source.name}: it needs a column named id or unit")
            for kind, column in columns.items():
                found[kind].append(_read(column, source.name))
    subjects = Subjects(*(pl.concat(parts).drop_nulls().unique() for parts in found.values()))
    if subjects.ids.is_empty() and subjects.units.is_empty():
        raise UserError("say what to forget, with --id, --unit or a file that lists some in --from")
    return subjects


def _read(column: pl.Series, source: str) -> pl.Series:
    problems = Problems(len(column))
    names = read_ids(column, problems)
    if rejects := problems.rejects():
        raise UserError(f"{source}: {rejects[0].reason}")
    return names


def _among(column: pl.Expr, names: pl.Series) -> pl.Expr:
    return column.is_in(names.implode()).fill_null(False)
