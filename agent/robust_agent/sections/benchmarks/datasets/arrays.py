"""Data sets kept as .npy or .npz. They are mapped rather than read, and never unpickled."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.reader import sources
from robust_agent.readers.serving.labels import as_answer
from robust_agent.readers.serving.payloads import from_rows
from robust_agent.records.frames import from_records
from robust_agent.records.own_columns import own_inputs
from robust_agent.sections.benchmarks.datasets.data import (
    Array,
    Data,
    Truth,
    block_rows,
    joint_digest,
    no_outcomes,
    read_truth,
    table_data,
)
from robust_agent.sections.benchmarks.report import Kind
from robust_agent.sections.benchmarks.spec import DataSpec
from robust_agent.values.cells import as_text

_SHAPES: dict[Kind, tuple[tuple[int, ...], str]] = {
    "table": ((2,), "rows by inputs; for other data set `kind` to text, image or sound"),
    "text": ((1,), "one text a row"),
    "image": ((3, 4), "images by height by width, with or without channels"),
    "sound": ((2, 3), "clips by samples, with or without channels"),
}


def load_arrays(path: Path, spec: DataSpec, kind: Kind, model: Model, folder: Path, scratch: Path) -> Data:
    """`folder` is where relative paths start. An .npz is unpacked into `scratch`."""
    digests = {path.name: sources([path])[0].digest()}
    if path.suffix.lower() == ".npz":
        inputs, outcomes, further = _unpacked(path, spec, model, Path(tempfile.mkdtemp(dir=scratch)))
    else:
        inputs, outcomes, further = _mapped(path), None, {}
        if spec.outcomes:
            digests[spec.outcomes] = sources([folder / spec.outcomes])[0].digest()
            outcomes = _mapped(folder / spec.outcomes)
    _check(inputs, kind)
    truth = _truth(outcomes, len(inputs), model).with_inputs(_as_columns(further, len(inputs)))
    if kind == "text":
        texts = as_text(pl.Series("text", inputs.tolist()))
        if model.features and len(named := model.features.by_kind["text"]) == 1:
            truth = truth.with_inputs({named[0]: texts})
        return table_data(joint_digest(digests), texts.to_frame(), truth)
    if kind == "table":
        return table_data(joint_digest(digests), _as_table(inputs, model), truth, from_array=True)
    return Data(joint_digest(digests), len(inputs), lambda: _blocks(inputs), truth)


def _mapped(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise UserError(
            f"{path.name} is not a plain array ({error}); pickled objects are never loaded"
        ) from None


def _unpacked(
    path: Path, spec: DataSpec, model: Model, scratch: Path
) -> tuple[Array, Array | None, dict[str, Array]]:
    """The inputs, any outcomes, and the arrays that metrics read."""
    try:
        with zipfile.ZipFile(path) as archive:
            inputs = _member(archive, spec.inputs[0] if spec.inputs else "x", "inputs", scratch)
            labelled = spec.outcomes or "y.npy" in map(str.lower, archive.namelist())
            outcomes = _member(archive, spec.outcomes or "y", "outcomes", scratch) if labelled else None
            read = (name for name in own_inputs(model) if f"{name}.npy" in archive.namelist())
            return inputs, outcomes, {name: _member(archive, name, "inputs", scratch) for name in read}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"it is not an .npz, or is damaged ({error})") from None


def _member(archive: zipfile.ZipFile, name: str, role: str, scratch: Path) -> Array:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    member = members.get(name) or members.get(name.upper())
    if member is None:
        raise UserError(f"it has no array {name!r}; name one of {', '.join(members)} with `{role}`")
    if member.file_size > shutil.disk_usage(scratch).free:
        raise LimitError(f"there is no room to unpack {name!r}; set TMPDIR, or save it as an .npy")
    return _mapped(Path(archive.extract(member, scratch)))


def _check(inputs: Array, kind: Kind) -> None:
    dimensions, meaning = _SHAPES[kind]
    if inputs.ndim not in dimensions or not inputs.size:
        raise UserError(f"the inputs have shape {inputs.shape}, but must be {meaning}")
    kinds, wanted = ("US", "texts") if kind == "text" else ("iuf", "numbers")
    if inputs.dtype.kind not in kinds:
        raise UserError(f"the inputs are {inputs.dtype}, but must be {wanted}")
    if kind == "sound" and inputs.dtype.kind == "u":
        raise UserError(f"the samples are {inputs.dtype}, but must be signed, with silence at 0")


def _as_columns(arrays: dict[str, Array], rows: int) -> dict[str, pl.Series]:
    for name, array in arrays.items():
        if array.shape not in ((rows,), (rows, 1)) or array.dtype.kind not in "biufUS":
            raise UserError(
                f"a metric reads {name!r}, which must be one number or text for each of {rows:,} rows"
            )
    plain = {name: array.astype(str) if array.dtype.kind == "S" else array for name, array in arrays.items()}
    return {name: pl.Series(name, array.ravel().tolist()) for name, array in plain.items()}


def _truth(outcomes: Array | None, rows: int, model: Model) -> Truth:
    if outcomes is None:
        return read_truth(no_outcomes(rows), model)
    if outcomes.shape[:1] != (rows,):
        raise UserError(f"there are {rows:,} inputs, but the outcomes have shape {outcomes.shape}")
    values = from_rows((outcomes.astype(str) if outcomes.dtype.kind == "S" else outcomes).tolist())[0].rows
    frame, _ = from_records([{"outcome": as_answer(value, model)} for value in values])
    return read_truth(frame.to_series(), model)


def _as_table(inputs: Array, model: Model) -> pl.DataFrame:
    names = list(model.features.names if model.features else ())
    if len(names) != inputs.shape[1]:
        names = [str(place) for place in range(inputs.shape[1])]
    return pl.DataFrame(_native(inputs), names, orient="row")


def _blocks(inputs: Array) -> Iterator[Array]:
    step = block_rows(inputs[0].size)
    for start in range(0, len(inputs), step):
        yield _native(inputs[start : start + step])


def _native(values: Array) -> Array:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
