"""Data sets kept as tables."""

from pathlib import Path

import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import sources
from robust_agent.records.features import infer_features
from robust_agent.records.frames import concat
from robust_agent.records.inputs import stored_inputs
from robust_agent.records.layout import find_fields, lay_out
from robust_agent.records.own_columns import own_inputs
from robust_agent.sections.benchmarks.datasets.data import (
    Data,
    Truth,
    joint_digest,
    no_outcomes,
    read_truth,
    refuse_problems,
    table_data,
)
from robust_agent.sections.benchmarks.spec import DataSpec
from robust_agent.values.cells import as_text
from robust_agent.values.columns import INPUT, WEIGHT
from robust_agent.values.problems import Problems


def load_table(path: Path, spec: DataSpec, model: Model) -> Data:
    frame, digests = read_whole(path)
    problems = Problems(frame.height)
    inputs = _inputs(frame, with_outcome_column(model, spec), problems)
    refuse_problems(problems)
    names = spec.inputs or (model.features.names if model.features else tuple(inputs))
    if not names:
        raise UserError("it has no inputs")
    table = pl.DataFrame({name: column_of(inputs, name) for name in names})
    return table_data(joint_digest(digests), table, truth_of(frame, spec, model, inputs))


def load_texts(path: Path, spec: DataSpec, model: Model) -> Data:
    """One column: that which is named, or the model's text input, or else the only one that holds text."""
    frame, digests = read_whole(path)
    inputs = lay_out(frame, with_outcome_column(model, spec)).inputs
    strings = {INPUT + name: column for name, column in inputs.items() if column.dtype == pl.String}
    names = (
        spec.inputs
        or [name for name in (model.features.by_kind["text"] if model.features else ()) if name in inputs]
        or infer_features(pl.DataFrame(strings)).by_kind["text"]
        or tuple(name.removeprefix(INPUT) for name in strings)
    )
    if len(names) != 1:
        found = f"it has {', '.join(map(quoted, names))}" if names else "it has none"
        raise UserError(
            f"`kind: text` takes one column of text, and {found}; "
            "name one with `inputs`, or use `kind: table`"
        )
    table = as_text(column_of(inputs, names[0])).fill_null("").to_frame(names[0])
    return table_data(joint_digest(digests), table, truth_of(frame, spec, model))


def read_whole(path: Path) -> tuple[pl.DataFrame, dict[str, str]]:
    """A file or a folder of them, with each one's digest."""
    frames, digests = [], {}
    for source in sources([path]):
        digests[Path(source.name).relative_to(path if path.is_dir() else path.parent).as_posix()] = (
            source.digest()
        )
        for chunk in source.chunks():
            if chunk.broken:
                raise UserError(f"line {chunk.broken[0].line} of {source.name}: {chunk.broken[0].reason}")
            frames.append(chunk.frame)
    return concat(frames), digests


def truth_of(
    frame: pl.DataFrame, spec: DataSpec, model: Model, inputs: dict[str, pl.Series] | None = None
) -> Truth:
    """With all the table's `inputs`, read here unless given. Metrics may need more than the model gets."""
    if spec.outcomes:
        column_of(frame.to_dict(), spec.outcomes)
    model = with_outcome_column(model, spec)
    fields = find_fields(frame, model, ("outcome", "unit", WEIGHT))
    outcomes = fields.get("outcome", no_outcomes(frame.height))
    truth = read_truth(outcomes, model, fields.get("unit"), fields.get(WEIGHT))
    if not own_inputs(model):
        return truth
    return truth.with_inputs(inputs or _inputs(frame, model, Problems(frame.height)))


def with_outcome_column(model: Model, spec: DataSpec) -> Model:
    return replace(model, columns=model.columns | {"outcome": spec.outcomes}) if spec.outcomes else model


def column_of(columns: dict[str, pl.Series], name: str) -> pl.Series:
    if name not in columns:
        raise UserError(f"it has no column {quoted(name)}; {nearest(name, columns)}")
    return columns[name]


def _inputs(frame: pl.DataFrame, model: Model, problems: Problems) -> dict[str, pl.Series]:
    layout = lay_out(frame, model)
    if model.features and "features" not in layout.fields:
        # A category written 3 goes to the model as the number that it was trained on.
        model = replace(model, features=replace(model.features, categorical=()))
    typed = stored_inputs(layout, model, problems)
    inputs = layout.inputs | {name.removeprefix(INPUT): column for name, column in typed.items()}
    return inputs | {name: _whole_if_written_so(raw, inputs[name]) for name, raw in layout.inputs.items()}


def _whole_if_written_so(raw: pl.Series, typed: pl.Series) -> pl.Series:
    """A server whose schema says integer refuses 3.0."""
    if raw.dtype != pl.String or not typed.dtype.is_float():
        return typed
    whole = raw.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == typed.null_count() else typed
