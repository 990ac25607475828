"""Stored rows under their public column names, as `ingest` reads them."""

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.records.forecasts import with_quantiles
from robust_agent.records.frames import concat
from robust_agent.records.layout import lay_out
from robust_agent.values.cells import is_empty, present
from robust_agent.values.columns import CLASS_SCORE, INPUT, PREDICTION_COLUMNS, WEIGHT
from robust_agent.values.quantiles import QUANTILE
from robust_agent.values.spelling import fold

_ALWAYS = ("id", "timestamp", "prediction", "outcome")
_FLAGS = ("shadow", "censored")


class Columns:
    """Blocks differ in their columns and types, and a file cannot. Show it every frame before `convert`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._extremes = pl.DataFrame()
        """Two rows that decide each column's common type just as all the rows would."""

    def see(self, rows: pl.DataFrame) -> None:
        rows = with_quantiles(rows, self._model)
        self._extremes = _extremes(concat([self._extremes, _extremes(rows)]))

    def names(self) -> dict[str, str]:
        """The public name of each stored column that says something: fields first, then inputs."""
        used = [column.name for column in self._extremes if column.name in _ALWAYS or _says_something(column)]
        fields = {name: name for name in (*PREDICTION_COLUMNS, WEIGHT, "outcome") if name in used}
        fields |= {n: n.replace(CLASS_SCORE, "score_", 1) for n in used if n.startswith(CLASS_SCORE)}
        fields |= {name: name for name in used if name.startswith(QUANTILE)}
        configured = self._model.columns
        if any(column in fields.values() and column != name for name, column in configured.items()):
            # The configuration reads one field from a column with the name of another.
            fields = {
                stored: configured.get(name, name)
                for stored, name in fields.items()
                if name in configured or name not in configured.values()
            }
        return fields | self._input_names([name for name in used if name.startswith(INPUT)])

    def convert(self, rows: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
        rows = concat([self._extremes, with_quantiles(rows, self._model)])[self._extremes.height :]
        task = self._model.as_task()
        answers = (
            task.exported(pl.col("prediction")),
            task.exported_outcomes(pl.col("outcome")).alias("outcome"),
        )
        rows = rows.with_columns(*answers, pl.col("timestamp").cast(pl.Datetime("us", "UTC")))
        return pl.DataFrame({public: rows[stored] for stored, public in names.items()})

    def _input_names(self, stored: list[str]) -> dict[str, str]:
        """An input keeps its prefix where it would otherwise be read as something else."""
        model, plain = self._model, [name.removeprefix(INPUT) for name in stored]
        taken = {fold(name) for name in (*model.record_fields, *model.columns.values())}
        read_back = lay_out(pl.DataFrame(schema=dict.fromkeys(plain, pl.Null)), model).inputs
        return {INPUT + n: n if n in read_back and fold(n) not in taken else INPUT + n for n in plain}


def _extremes(rows: pl.DataFrame) -> pl.DataFrame:
    def two(column: pl.Series) -> pl.Series:
        if column.dtype.is_integer() or column.name in (*_FLAGS, "version"):
            return pl.Series(column.name, [column.min(), column.max()], column.dtype)
        return column.new_from_index(int(present(column).argmax()), 2)

    return pl.DataFrame([two(column) for column in rows])


def _says_something(column: pl.Series) -> bool:
    return bool(column.max()) if column.name in (*_FLAGS, "version") else not is_empty(column)
