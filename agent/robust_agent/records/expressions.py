"""An expression's value in each stored row."""

from collections.abc import Collection

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.features.numeric import Numeric
from robust_agent.records.forecasts import with_quantiles
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import field_column, input_columns
from robust_agent.values.cells import as_text, is_empty, repeated
from robust_agent.values.columns import CLASS_SCORE, INPUT, PREDICTION_COLUMNS, WEIGHT
from robust_agent.values.expressions import Expression, Name
from robust_agent.values.spelling import fold

_FLAGS = {
    "true": True,
    "t": True,
    "yes": True,
    "1": True,
    "false": False,
    "f": False,
    "no": False,
    "0": False,
}


def fields_of(model: Model) -> dict[str, str]:
    """The stored column of each field, by its folded name."""
    fields = {name: name for name in (*PREDICTION_COLUMNS, WEIGHT, "outcome", *model.quantile_fields)}
    task = model.as_task()
    return fields | {fold(f"score_{name}"): CLASS_SCORE + name for name in task.classes if task.per_class}


def inputs_read(expression: Expression, model: Model) -> list[str]:
    fields = fields_of(model)
    names = (name.text for name in expression.names.values() if _field(name.text, fields) is None)
    return list(dict.fromkeys(name.removeprefix(INPUT) for name in names))


def evaluate(expression: Expression, rows: pl.DataFrame, model: Model, numeric: Collection[str]) -> pl.Series:
    """`numeric`: the inputs that are watched as numbers. An input that a row lacks is null."""
    rows = with_quantiles(rows, model)
    wanted, fields = inputs_read(expression, model), fields_of(model)
    inputs = claim_inputs(input_columns(rows, wanted), wanted)
    numbers = {*map(fold, numeric), *(("prediction", "outcome") if model.as_task().numeric else ())}
    columns = {"row": repeated(None, pl.Null, rows.height)}
    for alias, name in expression.names.items():
        field, text = _field(name.text, fields), name.text.removeprefix(INPUT)
        column = field_column(rows, field) if field else inputs.get(text, field_column(rows, INPUT + text))
        if field == "timestamp":
            columns[alias] = column.cast(pl.Datetime("us"))
        else:
            columns[alias] = _as_used(column.fill_null(1) if field == WEIGHT else column, name, numbers)
    try:
        return pl.DataFrame(columns).with_columns(value=expression.expr)["value"]
    except pl.exceptions.PolarsError as error:
        raise expression.failure(error) from None


def as_flags(column: pl.Series) -> pl.Series:
    return as_text(column).str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)


def _field(name: str, fields: dict[str, str]) -> str | None:
    return None if name.startswith(INPUT) else fields.get(fold(name))


def _as_used(column: pl.Series, name: Name, numbers: Collection[str]) -> pl.Series:
    use = name.use or ("number" if fold(name.text) in numbers else None)
    if use == "number":
        return pl.Series(Numeric().read(column, 0)[0], nan_to_null=True)
    if use == "flag":
        return as_flags(column)
    plain = column.dtype.is_numeric() or column.dtype == pl.Boolean or is_empty(column)
    return column if plain and use is None else as_text(column)
