"""Measurements as columns of their rows, which is how a file holds them."""

from collections.abc import Collection

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.records.expressions import inputs_read
from robust_agent.records.frames import coalesce
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import input_columns
from robust_agent.values.columns import INPUT, MEASURED
from robust_agent.values.spelling import fold


def is_measurement(name: str, model: Model) -> bool:
    """Whether an input of this name only carries one, and so is not watched."""
    return name.startswith(MEASURED) or fold(name) in map(fold, model.measurements)


def read_as_measurements(model: Model) -> set[str]:
    """The names under which a file's column is a measurement, and no input besides."""
    others = (inputs_read(its.expression, model) for its in model.own_columns if not its.measured)
    inputs = {fold(name) for names in (model.named_inputs, *others) for name in names}
    return {name for name in model.measurements if fold(name) not in inputs}


def as_inputs(rows: pl.DataFrame, plain: Collection[str]) -> pl.DataFrame:
    """Each of the `plain` measurements stands in for the input of its name. The others keep their prefix."""
    for name in sorted({*measurements_in(rows), *plain}):
        holders = [rows[its] for its in (MEASURED + name, INPUT + MEASURED + name) if its in rows.columns]
        stored, gone = INPUT + MEASURED + name, [its.name for its in holders]
        if name in plain:
            others = input_columns(rows)
            holders += claim_inputs(others, [name]).values()
            stored, gone = (
                INPUT + name,
                gone + [INPUT + its for its in input_columns(rows) if its not in others],
            )
        rows = rows.drop(gone).with_columns(coalesce(holders).alias(stored)) if holders else rows
    return rows


def measurements_in(rows: pl.DataFrame) -> list[str]:
    """Those that were sent, and those that an export brought."""
    names = (name.removeprefix(INPUT) for name in rows.columns)
    return sorted({name.removeprefix(MEASURED) for name in names if name.startswith(MEASURED)})
