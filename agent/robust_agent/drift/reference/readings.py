"""Inputs, outputs, outcomes and losses in one shape: lines of numbers, of categories and of faults."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import (
    Categories,
    Flags,
    Floats,
    Inputs,
    Ints,
    Observations,
    Rows,
    Selection,
)
from robust_agent.core.packing import pack, unpack
from robust_agent.drift.reference.cells import compact, joined
from robust_agent.drift.wording import quoted
from robust_agent.features import FEATURE_TYPES, ROLES
from robust_agent.tasks import Task
from robust_agent.tasks.base import Signal

FAULTS = ("missing", "wrong type", "infinite", "outside")
"""A fault's code is its place here, plus one."""
_SQUARABLE = 1e-100, 1e100


class Line(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    signal: str
    role: str = "number"
    """Or category, rate, or one of an input's `ROLES`."""
    label: str = ""
    """Tells apart the lines of one signal."""

    @property
    def caption(self) -> str:
        """What a sentence calls it."""
        return self.label or (ROLES[self.role].label if self.role in ROLES else "")


class Lines(msgspec.Struct, frozen=True):
    numbers: list[Line]
    categories: list[Line]
    faults: list[Line]

    @property
    def of_labels(self) -> bool:
        return any(line.kind == "loss" for line in self.numbers)


class Readings(msgspec.Struct, frozen=True):
    """Each array is lines by rows."""

    times: Ints
    numbers: Floats
    codes: NDArray[np.int32]
    values: list[list[str]]
    faults: NDArray[np.uint8]
    weights: Floats | None = None
    """Of labelled rows. None if all are 1."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Selection) -> "Readings":
        lines = self.numbers[:, rows], self.codes[:, rows], self.values, self.faults[:, rows]
        return Readings(self.times[rows], *lines, None if self.weights is None else self.weights[rows])

    def each_weight(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def category(self, line: int) -> Categories:
        return Categories(self.codes[line], self.values[line])

    def compact(self) -> "Readings":
        columns = [compact(self.category(line)) for line in range(len(self.values))]
        return _readings(self.times, self.numbers, columns, self.faults, self.weights)

    def followed_by(self, later: "Readings") -> "Readings":
        columns = [joined(self.category(line), later.category(line)) for line in range(len(self.values))]
        numbers, faults = np.hstack([self.numbers, later.numbers]), np.hstack([self.faults, later.faults])
        unweighted = self.weights is None and later.weights is None
        weights = None if unweighted else np.append(self.each_weight(), later.each_weight())
        return _readings(np.append(self.times, later.times), numbers, columns, faults, weights)


Columns = Iterator[tuple[Line, Floats | Categories | NDArray[np.uint8]]]
Profiles = dict[str, msgspec.Raw]
"""What each input's kind keeps of the reference, as that kind alone can decode it."""


def read_served(
    task: Task, observations: Observations, profiles: Profiles, *, own: bool = False, outputs: bool = True
) -> tuple[Lines, Readings]:
    inputs = _inputs(observations.inputs, profiles, own)
    return _gather(observations, inputs, _outputs(task, observations.rows) if outputs else iter(()))


def weighed_labels(rows: Rows) -> Flags:
    """A row of weight 0 is in no metric, so its loss is no reason for an alarm."""
    return rows.labelled if rows.weight is None else rows.labelled & (rows.weight > 0)


def read_labelled(task: Task, observations: Observations) -> tuple[Lines, Readings]:
    rows = observations.rows
    outcomes = _lines("outcome", "outcome", task.answer_signals(rows.outcome, rows.labelled))
    losses = {"loss": task.loss_signal(rows)} | task.further_losses(rows)
    lines, readings = _gather(
        observations, outcomes, *(_lines("loss", n, [its]) for n, its in losses.items())
    )
    weights = None if rows.weight is None else rows.weight.clip(*_SQUARABLE)
    return lines, msgspec.structs.replace(readings, weights=weights)


def _gather(observations: Observations, *parts: Columns) -> tuple[Lines, Readings]:
    lines, size = Lines([], [], []), len(observations)
    numbers, categories, faults = [], [], []
    for line, column in (pair for part in parts for pair in part):
        if isinstance(column, Categories):
            lines.categories.append(line)
            categories.append(compact(column) if len(column.values) > size else column)
        elif column.dtype == np.uint8:
            lines.faults.append(line)
            faults.append(column)
        else:
            lines.numbers.append(line)
            numbers.append(column)
    times = np.zeros(size, np.int64) if observations.timestamps is None else observations.timestamps
    return lines, _readings(times, numbers, categories, faults)


def _readings(
    times: Ints, numbers: Any, categories: list[Categories], faults: Any, weights: Floats | None = None
) -> Readings:
    def stack(lines: Any, dtype: type) -> NDArray[Any]:
        return np.asarray(lines, dtype).reshape(len(lines), len(times))

    codes, values = stack([it.codes for it in categories], np.int32), [it.values for it in categories]
    return Readings(times, stack(numbers, np.float64), codes, values, stack(faults, np.uint8), weights)


def fit_profiles(inputs: Inputs, *, brief: bool = False) -> Profiles:
    fitted = {
        name: kind.fit(values, brief=brief)
        for kind in FEATURE_TYPES.values()
        for name, values in inputs.of(kind.name).items()
    }
    return {name: msgspec.Raw(pack(profile)) for name, profile in fitted.items() if profile is not None}


def read_input(kind: str, name: str, inputs: Inputs, profiles: Profiles, *, own: bool) -> list[Signal]:
    its = FEATURE_TYPES[kind]
    profile = unpack(bytes(profiles[name]), its.profile) if name in profiles else None
    return list(its.signals(inputs.of(kind)[name], profile, own=own))


def _inputs(inputs: Inputs, profiles: Profiles, own: bool) -> Columns:
    for kind in FEATURE_TYPES:
        for name in sorted(inputs.of(kind)):
            signals = read_input(kind, name, inputs, profiles, own=own)
            shown = [_blanked(signals[0], inputs.explained[name])] if name in inputs.explained else signals
            yield from _lines("input", name, shown)
            yield Line("input", name), _faults(inputs, name, signals[0].values)


def _blanked(signal: Signal, rows: Flags) -> Signal:
    if isinstance(values := signal.values, Categories):
        return signal._replace(values=Categories(np.where(rows, np.int32(-1), values.codes), values.values))
    return signal._replace(values=np.where(rows, np.nan, values))


def _lines(kind: str, name: str, signals: list[Signal]) -> Columns:
    for values, role, label, of_class in signals:
        role = "category" if isinstance(values, Categories) else role
        yield Line(kind, name, role, label if of_class is None else quoted(of_class)), values


def _faults(inputs: Inputs, name: str, values: Floats | Categories) -> NDArray[np.uint8]:
    if isinstance(values, Categories):
        missing, infinite = values.codes < 0, None
    elif np.count_nonzero(missing := ~np.isfinite(values)):
        infinite = np.isinf(values)
    else:
        infinite = None
    codes = missing.view(np.uint8)
    worst_last = inputs.outside.get(name), infinite, inputs.wrong_type.get(name)
    for worse, rows in enumerate(worst_last):
        if rows is not None:
            codes[rows] = len(FAULTS) - worse
    return codes


def _outputs(task: Task, rows: Rows) -> Columns:
    yield from _lines("output", "prediction", task.prediction_signals(rows))
    yield Line("output", "prediction"), (~rows.answered).astype(np.uint8)
    yield from _lines("output", "score", task.score_signals(rows))
