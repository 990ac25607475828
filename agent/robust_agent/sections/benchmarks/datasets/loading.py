"""From a benchmark's file to its data sets, checked against their digests and each other."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from robust_agent.config.document import Place
from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.sections.benchmarks.datasets.arrays import load_arrays
from robust_agent.sections.benchmarks.datasets.data import Data, Truth
from robust_agent.sections.benchmarks.datasets.media import load_media
from robust_agent.sections.benchmarks.datasets.tables import load_table, load_texts
from robust_agent.sections.benchmarks.report import DataSet, Kind
from robust_agent.sections.benchmarks.spec import DataSpec


@dataclass(frozen=True)
class Loaded:
    spec: DataSpec
    data: Data
    truth: Truth

    def described(self) -> DataSet:
        return DataSet(source=self.spec.path, sha256=self.data.sha256, rows=self.data.rows)


@dataclass(frozen=True)
class Loader:
    kind: Kind
    model: Model
    scratch: Path
    needs_outcomes: str | None
    """What does, if anything."""

    def load(self, given: str | DataSpec, place: Place, clean: Loaded | None = None) -> Loaded:
        """`clean` is given for a further set."""
        spec = DataSpec(path=given) if isinstance(given, str) else given
        try:
            data = self._read(spec, place.path.parent, clean)
            truth = _truth(spec, data, clean, self.needs_outcomes)
        except UserError as error:
            raise place.error(f"{spec.path}: {error}") from None
        if spec.sha256 and spec.sha256.lower() != data.sha256:
            raise (place / "sha256").error(f"{spec.path} has changed: its digest is now {data.sha256}")
        return Loaded(spec, data, truth)

    def _read(self, spec: DataSpec, folder: Path, clean: Loaded | None) -> Data:
        path = folder / spec.path
        if not path.exists():
            raise UserError("no such file or folder")
        if path.suffix.lower() in (".npy", ".npz"):
            return load_arrays(path, spec, self.kind, self.model, folder, self.scratch)
        if self.kind == "text":
            named = spec.inputs or (clean.spec.inputs if clean else ())
            return load_texts(path, structs.replace(spec, inputs=named), self.model)
        if self.kind != "table":
            return load_media(path, spec, self.kind, self.model)
        if clean is None or clean.data.table is None:
            return load_table(path, spec, self.model)
        # A model gets the same columns, in the same order and form, from every set.
        alike = structs.replace(spec, inputs=spec.inputs or tuple(clean.data.table.columns))
        return replace(load_table(path, alike, self.model), from_array=clean.data.from_array)


def _truth(spec: DataSpec, data: Data, clean: Loaded | None, needs_outcomes: str | None) -> Truth:
    if not data.rows:
        raise UserError("it has no rows")
    labelled = data.truth.labelled
    if clean and spec.same_rows:
        if data.rows != clean.data.rows:
            raise UserError(
                f"`same_rows` is set, but it has {data.rows:,} rows and the data {clean.data.rows:,}"
            )
        if labelled.any() and not np.array_equal(data.truth.outcome, clean.truth.outcome):
            raise UserError("`same_rows` is set, but its outcomes are not those of the data, in their order")
        return clean.truth
    if needs_outcomes and not labelled.any():
        other_way = ", or set `same_rows: true` if it is the data altered row for row" if clean else ""
        raise UserError(
            f"it has no outcomes, which {needs_outcomes} needs; say where they are with `outcomes`{other_way}"
        )
    if needs_outcomes and not labelled.all():
        raise UserError(f"row {labelled.argmin() + 1}: it has no outcome")
    return data.truth
