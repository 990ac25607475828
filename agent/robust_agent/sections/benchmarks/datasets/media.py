"""Data sets kept as image or WAV files: in a folder for each class, or listed in a table."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import sources
from robust_agent.sections.benchmarks.datasets.data import (
    Array,
    Data,
    block_rows,
    joint_digest,
    no_outcomes,
    read_truth,
)
from robust_agent.sections.benchmarks.datasets.tables import column_of, read_whole, truth_of
from robust_agent.sections.benchmarks.report import Kind
from robust_agent.sections.benchmarks.spec import DataSpec

T = TypeVar("T")

_ENDINGS = {"image": (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"), "sound": (".wav",)}
_GREY = ("L", "I;16", "I", "F")


def load_media(path: Path, spec: DataSpec, kind: Kind, model: Model) -> Data:
    digests: dict[str, str] = {}
    if path.is_dir():
        folder, names = path, _listed(path, kind)
        classes = pl.Series("folder", [name.split("/")[0] for name in names])
        truth = read_truth(classes if any("/" in name for name in names) else no_outcomes(len(names)), model)
    else:
        frame, digests = read_whole(path)
        column = column_of(frame.to_dict(), spec.inputs[0] if spec.inputs else "file")
        if column.dtype != pl.String or column.null_count():
            raise UserError(f"column {column.name!r} must name a file in every row")
        folder, names, truth = path.parent, column.to_list(), truth_of(frame, spec, model)
    files = [folder / name for name in names]
    digests |= {name: sources([folder / name])[0].digest() for name in names}
    read = _image_reader(files) if kind == "image" else _SoundReader()
    return Data(joint_digest(digests), len(files), lambda: _blocks(files, read), truth)


def _listed(folder: Path, kind: Kind) -> list[str]:
    # Two patterns, because `**` does not enter a class's folder that is a link.
    found = (path.relative_to(folder) for pattern in ("*", "*/**/*") for path in folder.glob(pattern))
    shown = (path for path in found if not any(part.startswith(".") for part in path.parts))
    names = sorted(path.as_posix() for path in shown if path.suffix.lower() in _ENDINGS[kind])
    if not names:
        raise UserError(f"the folder holds no {kind} file ({', '.join(_ENDINGS[kind])})")
    return names


def _blocks(files: Sequence[Path], read: Callable[[Path], Array]) -> Iterator[Array]:
    """Neighbours of one size share a block: nothing is resized or padded."""
    for (shape, _), alike in groupby(
        map(partial(_naming, read), files), lambda item: (item.shape, item.dtype)
    ):
        while some := list(islice(alike, block_rows(int(np.prod(shape))))):
            yield np.stack(some)


def _naming(read: Callable[[Path], T], file: Path) -> T:
    from PIL.Image import DecompressionBombError

    try:
        return read(file)
    except (OSError, ValueError, struct.error, DecompressionBombError) as error:
        raise UserError(f"{file} cannot be read: {error}") from None


def _image_reader(files: Sequence[Path]) -> Callable[[Path], Array]:
    """Images stay grey only if all are, so that a model always gets the same channels."""
    from PIL import Image, ImageOps

    def mode_of(file: Path) -> str:
        with Image.open(file) as image:
            return image.mode

    modes = {_naming(mode_of, file) for file in files}
    if len(modes) > 1 and modes.intersection(_GREY[1:]):
        raise UserError(f"the images differ in bit depth (modes {', '.join(sorted(modes))})")
    mode = modes.pop() if modes.issubset(_GREY) else "RGB"

    def read(file: Path) -> Array:
        with Image.open(file) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert(mode))

    return read


class _SoundReader:
    """Samples as float32 from -1 to 1. A model is not told the rate, so every file must have the same."""

    def __init__(self) -> None:
        self._rate: int | None = None

    def __call__(self, file: Path) -> Array:
        from scipy.io import wavfile

        rate, samples = wavfile.read(file)
        self._rate = self._rate or rate
        if rate != self._rate:
            raise ValueError(f"it has {rate} samples a second, and the files before it have {self._rate}")
        if not samples.size:
            raise ValueError("it has no samples")
        if samples.dtype.kind == "f":
            return samples.astype(np.float32)
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        return np.asarray(samples / full_scale - (samples.dtype.kind == "u"), np.float32)
