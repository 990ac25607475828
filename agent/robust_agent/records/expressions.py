"""An expression's value in each stored row."""

from collections import deque
from contextlib import suppress

import numpy as np
import polars as pl

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.features.numeric import Numeric
from robust_agent.records.forecasts import with_quantiles
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import field_column, input_columns
from robust_agent.records.timestamps import read_timestamps
from robust_agent.values.cells import as_text, decoded, holds_numbers, is_empty, only, repeated, value_text
from robust_agent.values.columns import CLASS_SCORE, INPUT, PREDICTION_COLUMNS, WEIGHT
from robust_agent.values.expressions import DTYPES, FAILURES, Expression
from robust_agent.values.functions import Use
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import fold
from robust_agent.values.vectors import number_lists

_ALIKE: tuple[Use, ...] = ("text", "number")
_MOST_TRIES = 500
_CODE = r"^\s*(?:0[0-9]+|[0-9]{16,})\s*$"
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


def evaluate(
    expression: Expression,
    rows: pl.DataFrame,
    model: Model,
    features: Features | None,
    *,
    strict: bool = True,
) -> pl.Series:
    """An input that a row lacks is null. Where a name's use does not tell its type, `features` do.

    Unless it is `strict`, a row on which it fails, as on a date that is none, is null too.
    """
    rows = with_quantiles(rows, model)
    wanted, fields = inputs_read(expression, model), fields_of(model)
    inputs = claim_inputs(input_columns(rows, wanted), wanted)
    kinds = {fold(name): kind.name for name, kind in (features or Features()).kinds.items()}
    columns, untold = {"row": repeated(None, pl.Null, rows.height)}, []

    def read(column: pl.Series, use: Use | None) -> pl.Series:
        return _as_used(column, use, expression, model)

    for alias, name in expression.names.items():
        field, text = _field(name.text, fields), name.text.removeprefix(INPUT)
        column = field_column(rows, field) if field else inputs.get(text, field_column(rows, INPUT + text))
        if field == "timestamp":
            columns[alias] = column.cast(pl.Datetime("us"))
        elif field in ("prediction", "outcome"):
            use = name.use or ("number" if model.as_task().numeric else None)
            columns[alias] = read(
                _as_shown(column, field, expression, model) if use == "text" else column, use
            )
        elif field or name.use:
            columns[alias] = read(column.fill_null(1) if field == WEIGHT else column, name.use)
        else:
            columns[alias] = read(column, "number" if _is_a_number(column, kinds.get(fold(text))) else None)
            untold.append((alias, column))
    try:
        return _value(expression, columns)
    except UserError:
        # Two inputs that are compared may have been stored in two types.
        for alike in _ALIKE if untold else ():
            with suppress(UserError):
                return _value(expression, columns | {alias: read(its, alike) for alias, its in untold})
        if strict:
            raise
    return _sparing_sound_rows(expression, columns)


def _sparing_sound_rows(expression: Expression, columns: dict[str, pl.Series]) -> pl.Series:
    """polars fails a whole column for one cell, so halve the distinct rows until the sound ones are apart."""
    rows = pl.DataFrame(columns)
    distinct, found = rows.unique(maintain_order=True), _value(expression, rows.clear().to_dict())
    waiting, parts = deque([distinct]), [distinct.clear().with_columns(found)]
    for _ in range(_MOST_TRIES):
        if not waiting:
            break
        part = waiting.popleft()
        try:
            parts.append(part.with_columns(_value(expression, part.to_dict())))
        except UserError:
            half = part.height // 2
            waiting += [part[:half], part[half:]] if half else []

    return rows.join(pl.concat(parts), rows.columns, "left", nulls_equal=True, maintain_order="left")["value"]


def _value(expression: Expression, columns: dict[str, pl.Series]) -> pl.Series:
    try:
        return pl.DataFrame(columns).with_columns(value=expression.expr)["value"]
    except FAILURES as error:
        raise expression.failure(error) from None


def as_flags(column: pl.Series) -> pl.Series:
    return as_text(column).str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)


def _field(name: str, fields: dict[str, str]) -> str | None:
    return None if name.startswith(INPUT) else fields.get(fold(name))


def _is_a_number(column: pl.Series, kind: str | None) -> bool:
    """One stray word makes text of a whole block's amounts. `01067` is a code, unless it is declared not."""
    if kind or column.dtype != pl.String:
        return kind == Numeric.name or column.dtype.is_numeric()
    numbers = int(np.count_nonzero(~np.isnan(read_numbers(column).values)))
    return 2 * numbers >= column.count() and not column.str.contains(_CODE).any()


def _as_used(column: pl.Series, use: Use | None, expression: Expression, model: Model) -> pl.Series:
    if use in ("number", "whole"):
        return pl.Series(Numeric().read(column, 0)[0], nan_to_null=True).cast(DTYPES[use], strict=False)
    if use == "flag":
        return as_flags(column)
    if use == "time":
        instants, dated = read_timestamps(column, model, problems := Problems(len(column)))
        return only(dated & problems.good, pl.Series(instants)).cast(DTYPES[use])
    if use == "numbers" or (use == "texts" and holds_numbers(column)):
        return number_lists(column)[0]
    if use == "texts":
        return pl.Series([_items(decoded(text)) for text in as_text(column)], dtype=DTYPES[use])
    plain = column.dtype.is_numeric() or column.dtype == pl.Boolean or is_empty(column)
    if plain and use is None:
        return column
    if not column.dtype.is_numeric():
        return as_text(column)
    # Whether 3 was stored as 3.0 depends on the rows beside it, so it is spelt as the expression has it.
    spellings = {text.removesuffix(".0"): text for text in expression.literals if text.endswith(".0")}
    return as_text(column).str.strip_suffix(".0").replace(spellings)


def _items(value: object) -> list[str | None] | None:
    """Of an object, such as a ranking's grades, its keys."""
    return list(map(value_text, value)) if isinstance(value, list | dict) else None


def _as_shown(stored: pl.Series, field: str, expression: Expression, model: Model) -> pl.Series:
    """An answer as `rows` shows it; or as the expression spells it, if that is the same list or grades."""
    task = model.as_task()
    exported = task.exported if field == "prediction" else task.exported_outcomes

    def shown(answers: pl.Series) -> pl.Series:
        return as_text(answers).to_frame("answer").select(exported(pl.col("answer"))).to_series()

    if not (answers := shown(stored)).dtype.is_nested():
        return answers
    written = pl.Series(
        [text for text in expression.literals if text.startswith(("[", "{"))], dtype=pl.String
    )
    meant = as_text(shown(task.read_answers(written, Problems(len(written))))) if len(written) else written
    spellings = {its: text for its, text in zip(meant, written, strict=True) if its is not None}
    return as_text(answers).replace(spellings)
