"""A fixed data set: its inputs in blocks, its outcomes and its digest."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Rows
from robust_agent.core.errors import UserError
from robust_agent.records.names import read_ids, read_weights
from robust_agent.records.observe import to_rows
from robust_agent.values.cells import present, repeated
from robust_agent.values.columns import INPUT, WEIGHT
from robust_agent.values.problems import Problems

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = pl.DataFrame | Array

# Blocks depend on the data alone, so the batch size cannot change a random draw. Changing these does.
_BLOCK_ROWS = 4096
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Truth(Rows):
    """The outcomes, units and weights, as rows whose predictions are still to be filled in.

    A row without an outcome is not `labelled`.
    """

    logged: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Those and the unperturbed inputs, as stored rows have them: what a model's own metrics read."""

    def with_inputs(self, inputs: Mapping[str, pl.Series]) -> "Truth":
        named = {INPUT + name: column for name, column in inputs.items()}
        return replace(self, logged=pl.DataFrame(named | self.logged.to_dict()))


@dataclass(frozen=True)
class Data:
    sha256: str
    rows: int
    blocks: Callable[[], Iterator[Block]]
    truth: Truth
    table: pl.DataFrame | None = None
    from_array: bool = False
    """A table that was stored as an array, and that models get as one."""


def block_rows(values_a_row: int) -> int:
    return int(np.clip(_BLOCK_VALUES // max(values_a_row, 1), 1, _BLOCK_ROWS))


def table_data(sha256: str, table: pl.DataFrame, truth: Truth, *, from_array: bool = False) -> Data:
    truth = truth.with_inputs(table.to_dict())
    return Data(
        sha256, table.height, lambda: table.iter_slices(block_rows(table.width)), truth, table, from_array
    )


def joint_digest(digests: Mapping[str, str]) -> str:
    """One file's own digest; for several, that of the lines which `sha256sum` prints for them."""
    if len(digests) == 1:
        return next(iter(digests.values()))
    listing = "".join(f"{digest}  {name}\n" for name, digest in digests.items())
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()


def read_truth(
    outcomes: pl.Series, model: Model, units: pl.Series | None = None, weights: pl.Series | None = None
) -> Truth:
    """A row that cannot be read is an error: leaving it out would change the benchmark."""
    problems = Problems(len(outcomes))
    answers = model.as_task().read_outcomes(outcomes, model.outcomes.out_of_scope, problems)
    columns = {"outcome": answers}
    if units is not None:
        columns["unit"] = read_ids(units, problems)
    if weights is not None:
        columns[WEIGHT] = read_weights(weights, problems)
    refuse_problems(problems)
    rows, every = to_rows(logged := pl.DataFrame(columns), model, own=False), np.ones(len(answers), bool)
    outside = model.as_task().truth(answers, model.outcomes.out_of_scope).outside
    return Truth(
        **vars(replace(rows, answered=every, labelled=present(answers), outside=outside)), logged=logged
    )


def no_outcomes(rows: int) -> pl.Series:
    return repeated(None, pl.String, rows)


def refuse_problems(problems: Problems) -> None:
    if rejects := problems.rejects():
        raise UserError(f"row {rejects[0].row + 1}: {rejects[0].reason}")
