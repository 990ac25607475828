"""What to tell someone about how a configuration reads their rows."""

from collections.abc import Sequence

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.config.source import nearest
from robust_agent.records.clean import clean_predictions
from robust_agent.records.features import Kind, input_kinds
from robust_agent.records.layout import lay_out, unnested
from robust_agent.records.meanings import as_told, explanations, is_open, told
from robust_agent.tasks.scores import turns
from robust_agent.values.columns import INPUT
from robust_agent.values.segments import inputs_of

_LEFT_OUT: dict[Kind, str] = {
    "identifier": "identifiers",
    "free text": "names or other short texts",
    "time": "times",
    "nested": "lists that are no vectors",
    "map": "objects whose other keys are rare or too many",
    "empty": "empty",
}
_SAMPLE_CELLS = 100_000


def left_out(kinds: dict[str, Kind]) -> list[str]:
    return [
        f"Stored but not monitored, as {plural}: {', '.join(names)}."
        for kind, plural in _LEFT_OUT.items()
        if (names := [name for name in kinds if kinds[name] == kind])
    ]


def remarks(frame: pl.DataFrame, model: Model, *, as_reference: bool = False) -> list[str]:
    """`frame` is a file's first rows, as they were read. A training set need not have a record's fields."""
    if frame.is_empty():
        return []
    some = frame.gather_every(frame.height // max(2_000, _SAMPLE_CELLS // frame.width) + 1)
    cleaned = clean_predictions(some, model, now=0, as_reference=as_reference)
    notes = _unmatched(some, model, as_reference) + cleaned.notes + _of_scores(cleaned.rows, model)
    return notes + (left_out(input_kinds(cleaned.rows)) if as_reference and not model.features else [])


def _unmatched(frame: pl.DataFrame, model: Model, as_reference: bool) -> list[str]:
    layout = lay_out(frame, model)
    found = {*layout.fields, *layout.inputs, *(f"score_{name}" for name in layout.nested_scores)}
    inputs = model.named_inputs
    asked: dict[str, Sequence[str]] = {
        "columns": [name for name in model.columns if name in inputs or not as_reference],
        "features": model.features.names if model.features and "features" not in layout.fields else (),
        "segments": list(dict.fromkeys(it for name in model.listed_segments for it in inputs_of(name))),
        "domain": list(model.domain),
        "quantiles": [name for name in model.quantile_fields if name not in model.columns],
        "baseline": [model.baseline] if model.baseline and "features" not in layout.fields else (),
    }
    headers = [column.name.removeprefix(INPUT) for column in unnested(frame)]
    notes = []
    for setting, names in asked.items():
        if lacking := [model.columns.get(name, name) for name in names if name not in found]:
            hint = nearest(lacking[0], headers)
            hint = f"; {hint}" if hint.endswith("?") and len(lacking) == 1 else "."
            notes.append(f"No column matches {', '.join(lacking)} in `{setting}`{hint}")
    return notes


def _of_scores(rows: pl.DataFrame, model: Model) -> list[str]:
    read, found = as_told(model, [rows]), set(told(rows, model).values())
    notes = explanations(read) if is_open(model) else []
    if notes and any(map(turns, found)):
        notes.append("That does not hold beside a reference or earlier rows whose scores are as declared.")
    return notes + model.as_task().remarks(rows, read, found)
