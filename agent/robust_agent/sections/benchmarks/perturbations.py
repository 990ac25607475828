"""The perturbations that a benchmark asks for, checked against its data and seeded."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from robust_agent.config.document import Place
from robust_agent.config.schema import Features, Model
from robust_agent.config.source import nearest, quoted
from robust_agent.features import FEATURE_TYPES
from robust_agent.features.faults import Fault, Whole
from robust_agent.features.text_faults import TEXT_FAULTS
from robust_agent.records.features import infer_features
from robust_agent.sections.benchmarks import signal_faults
from robust_agent.sections.benchmarks.datasets.data import Array, Block, Data
from robust_agent.sections.benchmarks.report import Kind
from robust_agent.sections.benchmarks.spec import PerturbationSpec, Spec
from robust_agent.values.columns import INPUT

FAULTS: dict[Kind, Mapping[str, Fault[Any]]] = {
    "table": {name: it for kind in FEATURE_TYPES.values() for name, it in kind.perturbations.items()},
    "text": {name: it for name, it in TEXT_FAULTS.items() if name != "missing"},
    "image": signal_faults.IMAGE_FAULTS,
    "sound": signal_faults.SOUND_FAULTS,
}

_Alter = Callable[[Any, float, list[int]], Block]
"""Takes a block, a signed severity and a seed."""


@dataclass(frozen=True)
class Perturbation:
    unit: str
    severities: list[float]
    withstand: float
    _sign: int
    _seed: list[int]
    _alter: _Alter

    def blocks(self, data: Data, severity: float) -> Iterator[Block]:
        """Every severity and every version meets the same draws, so they differ by nothing else."""
        for number, block in enumerate(data.blocks()):
            yield self._alter(block, self._sign * severity, [*self._seed, number])


class Planner:
    def __init__(self, spec: Spec, model: Model, data: Data) -> None:
        self._spec, self._model, self._data = spec, model, data
        self._faults = FAULTS[spec.kind]

    def perturbations(self, place: Place) -> dict[str, Perturbation]:
        asked = self._spec.perturbations
        if asked is None:
            asked = tuple(
                name for name in self._faults if self._data.table is None or self._usual_inputs(name)
            )
        listed = asked if isinstance(asked, dict) else dict.fromkeys(asked)
        return {
            name: self._planned(
                spec.type if spec and spec.type else name, spec or PerturbationSpec(), place / name
            )
            for name, spec in listed.items()
        }

    def _planned(self, name: str, spec: PerturbationSpec, place: Place) -> Perturbation:
        if name not in self._faults:
            known = ", ".join(self._faults)
            raise place.error(
                f"{quoted(name)} is not a `type` of perturbation for {self._spec.kind}s: {known}"
            )
        fault, table = self._faults[name], self._data.table
        applies = {"direction": fault.signed, "at": name == "stuck", "inputs": table is not None}
        for key, allowed in applies.items():
            if getattr(spec, key) not in (None, ()) and not allowed:
                raise (place / key).error(f"does not apply to {name}")
        withstood = [] if spec.withstand is None else [spec.withstand]
        severities = sorted({*map(float, spec.severities or fault.severities), *withstood})
        if severities[0] <= 0 or severities[-1] > fault.most:
            raise place.error(f"a severity ({fault.unit}) must be above 0 and at most {fault.most:g}")
        down = spec.direction == "down"
        return Perturbation(
            fault.unit + (", downward" if down else ""),
            severities,
            spec.withstand or 0,
            -1 if down else 1,
            [self._spec.seed, _number(name)],
            self._of_signal(fault) if table is None else self._of_table(table, name, spec, place),
        )

    def _of_signal(self, fault: signal_faults.SignalFault) -> _Alter:
        limits = self._range
        return lambda block, severity, seed: signal_faults.perturb(
            block, fault, limits, severity, np.random.default_rng(seed)
        )

    def _of_table(self, table: pl.DataFrame, fault: str, spec: PerturbationSpec, place: Place) -> _Alter:
        names = spec.inputs or self._usual_inputs(fault)
        if not names:
            raise place.error(f"no input is of a type that {fault} applies to; name some with `inputs`")
        for name in names:
            if name not in table.columns:
                raise (place / "inputs").error(
                    f"{quoted(name)} is not an input; {nearest(name, table.columns)}"
                )
            if not self._faults[fault].takes(table[name].dtype):
                raise (place / "inputs").error(
                    f"{fault} does not apply to {quoted(name)}, of {table[name].dtype}"
                )
        inputs = {name: Whole(table[name], spec.at) for name in names}
        apply = self._faults[fault].apply
        return lambda block, severity, seed: block.with_columns(
            apply(block[name], whole, severity, np.random.default_rng([*seed, _number(name)])).alias(name)
            for name, whole in inputs.items()
        )

    def _usual_inputs(self, fault: str) -> list[str]:
        table, takes = cast(pl.DataFrame, self._data.table), self._faults[fault].takes
        names = [name for name, kind in self._features.kinds.items() if fault in kind.perturbations]
        return [name for name in names if name in table.columns and takes(table[name].dtype)]

    @cached_property
    def _features(self) -> Features:
        table, declared = cast(pl.DataFrame, self._data.table), self._model.features
        if self._spec.kind == "text":
            return Features.of(dict.fromkeys(table.columns, "text"))
        if declared and not set(declared.names).isdisjoint(table.columns):
            return declared
        if self._data.from_array:
            return Features(numeric=tuple(table.columns))
        return infer_features(table.rename(lambda name: INPUT + name))

    @cached_property
    def _range(self) -> signal_faults.Range:
        return signal_faults.range_of(cast(Iterator[Array], self._data.blocks()), self._spec.kind)


def _number(name: str) -> int:
    return zlib.crc32(name.encode())
