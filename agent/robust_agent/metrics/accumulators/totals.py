"""What a set of rows adds up to: the state of each registered accumulator, under its name and version."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import UNKNOWN, Flags, Floats, Ints, Rows
from robust_agent.core.packing import convert
from robust_agent.metrics.accumulators.moments import GROUPS, Moments, moments_of, plain_moments
from robust_agent.metrics.accumulators.score_table import ScoreTable
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.tasks import Task

_WEIGHT_RANGE = 1e-50, 1e50
"""Within it, no product of their sums overflows."""

AS_IF_RIGHT = "as if right"
"""Beside the states, where some outcomes are unknown: the states if each was its prediction, misspelt."""
WANDER = "wander"
"""Beside the states, and not stored: as `Moments.wander`, for the shares of each column, then of all."""
UNRECORDED = -np.inf
"""In one of `Rows.own`: the row was kept before any metric read that column."""
_AT, _BY, _OF = " at ", " by ", " of "
_MEANS = {"labelled": "mean", "served": "served_mean", "any": "served_measurement"}

T = TypeVar("T")
Add = TypeVar("Add", bound=Callable[["Batch"], Any])


class Batch:
    """Rows to add, none of weight 0. Its methods honour their weights and their units."""

    def __init__(self, task: Task, rows: Rows, served: Flags, design_effect: float = 1.0) -> None:
        """A row that is not `served` was counted before, and only brings its label."""
        self.task, self.rows, self.served, self.design_effect = task, rows, served, design_effect
        self.groups = groups_of(rows)
        self.weights: Floats | None = None
        """Each row's weight, and its square."""
        if rows.weight is not None or design_effect != 1:
            weight = np.ones(len(rows)) if rows.weight is None else rows.weight.clip(*_WEIGHT_RANGE)
            self.weights = np.array([weight, weight**2 * design_effect])
        self._shared: dict[Any, Any] = {}

    def where(self, chosen: Flags) -> "Batch":
        if chosen.all():
            return self
        places = np.flatnonzero(chosen)
        return Batch(self.task, self.rows[places], self.served[places], self.design_effect)

    @property
    def labelled(self) -> "Batch":
        # Kept in itself, a batch would wait for the garbage collector, with all its arrays.
        return self if self.rows.labelled.all() else self.once(_labelled_part)

    def once(self, work: Callable[["Batch"], T]) -> T:
        """For work that several accumulators share."""
        if work not in self._shared:
            self._shared[work] = work(self)
        found: T = self._shared[work]
        return found

    def weights_of(self, chosen: Flags) -> Floats | None:
        return None if self.weights is None else only(chosen, self.weights)

    def moments(self, values: NDArray[Any], chosen: Flags | None = None) -> Moments | None:
        """`values` is variables by rows."""
        if chosen is None:
            return moments_of(np.asarray(values, float), self.groups, self.weights)
        values = np.asarray(only(chosen, values), float)
        return moments_of(values, only(chosen, self.groups), self.weights_of(chosen))

    def counts(self, places: NDArray[Any], size: int, chosen: Flags | None = None) -> Counts:
        """The last axis of `places` is the row, which counts in each of its places."""
        weights = self.weights
        if chosen is not None:
            places, weights = only(chosen, places), self.weights_of(chosen)
        spread = [] if weights is None else [np.broadcast_to(w, places.shape).ravel() for w in weights]
        return Counts(np.array([np.bincount(places.ravel(), by, size) for by in (None, *spread)]))

    def flags(self, flags: Flags) -> Counts:
        """The last axis of `flags` is the row, which counts wherever it is true."""
        rows = flags.sum(-1)[None]
        return Counts(rows if self.weights is None else np.vstack([rows, self.weights @ flags.T]))


class State(Protocol):
    """A msgspec struct of bounded size."""

    @staticmethod
    def merge(parts: Sequence[Any]) -> Any:
        """Any split of some rows, in any order, gives the same."""


@dataclass(frozen=True)
class Accumulator:
    name: str
    kind: type[State]
    add: Callable[[Batch], Any]
    """None if no row bears on it."""
    applies: Callable[[Task], bool]
    version: int
    """Raise it whenever the state changes in form or in meaning. Stored days then count as lacking it."""
    retroactive: bool = False
    """No row that was summarised before it was added can bear on it, so no day lacks it."""
    columns: tuple[str, ...] = ()
    """Those of `Rows.own` that it reads."""
    setting: Callable[[Task], object] | None = None
    """One that its state depends on. It is part of the name, so states under another are not mistaken."""
    reads_its_setting: bool = False
    """The setting names its `columns`, with spaces between."""

    def under(self, task: Task) -> "Accumulator":
        if self.setting is None:
            return self
        plain, by, tag = self.name.partition(_BY)
        return named(f"{plain}{_AT}{self.setting(task)}{by}{tag}")

    @cached_property
    def key(self) -> str:
        return f"{self.name}/{self.version}"


ACCUMULATORS: dict[str, Accumulator] = {}
NAMED_BY_TASK: list[Callable[[Task], Iterable[str]]] = []
"""Each gives further ones that a task's own metrics need, as `mean_of` and `weighed_by` name them."""


def accumulator(
    name: str,
    kind: type[State],
    applies: Callable[[Task], bool] = lambda task: True,
    version: int = 1,
    *,
    retroactive: bool = False,
    setting: Callable[[Task], object] | None = None,
    reads: Callable[[Task], Sequence[str]] | None = None,
) -> Callable[[Add], Add]:
    """`reads` is a setting that names columns of `Rows.own`."""
    if reads:
        setting = lambda task: " ".join(reads(task))  # noqa: E731

    def register(add: Add) -> Add:
        if name in ACCUMULATORS:
            raise ValueError(f"there are two accumulators named {name}")
        ACCUMULATORS[name] = Accumulator(
            name, kind, add, applies, version, retroactive, (), setting, bool(reads)
        )
        return add

    return register


def accumulators_for(task: Task) -> list[Accumulator]:
    own = [named(name) for names in NAMED_BY_TASK for name in names(task)] if task.own else []
    return [its.under(task) for its in (*ACCUMULATORS.values(), *own) if its.applies(task)]


def mean_of(tag: str, rows: Literal["labelled", "served", "any"]) -> str:
    """Names the moments of one of `Rows.own`. `any` is for values that, like labels, may come later."""
    return f"{_MEANS[rows]}{_OF}{tag}"


def weighed_by(name: str, tag: str) -> str:
    """Names an accumulator whose rows weigh so many times as much as one of `Rows.own` says."""
    return f"{name}{_BY}{tag}"


def unweighed(name: str) -> str:
    return name.partition(_BY)[0]


def named(name: str) -> Accumulator:
    return ACCUMULATORS.get(name) or _derived(name)


@lru_cache(maxsize=4096)
def _derived(name: str) -> Accumulator:
    plain, _, by = name.partition(_BY)
    if by:
        base, weigh = named(plain), _weighing(by)

        def add(batch: Batch) -> Any:
            return base.add(weighed) if len((weighed := batch.once(weigh)).rows) else None

        return replace(base, name=name, add=add, retroactive=False, columns=(*base.columns, by))
    if _AT in name and _BY not in name:
        plain, _, setting = name.partition(_AT)
        columns = tuple(setting.split()) if ACCUMULATORS[plain].reads_its_setting else ()
        return replace(ACCUMULATORS[plain], name=name, setting=None, columns=columns)
    if not (tag := name.partition(_OF)[2]):
        raise AttributeError(name)
    add_values = partial(_own_moments, tag, name.partition(_OF)[0])
    return Accumulator(name, Moments, add_values, lambda task: True, 1, columns=(tag,))


def _own_moments(tag: str, kind: str, batch: Batch) -> Moments | None:
    values = batch.rows.own[tag]
    chosen = ~np.isnan(values)
    if kind != _MEANS["any"]:
        chosen &= batch.served if kind == _MEANS["served"] else batch.rows.labelled
    if batch.weights is None and batch.rows.unit is None:
        return plain_moments(only(chosen, values))
    return batch.moments(values[None], chosen)


@lru_cache(maxsize=1024)
def _weighing(tag: str) -> Callable[[Batch], Batch]:
    """One function for each tag, so that accumulators share its work."""

    def weigh(batch: Batch) -> Batch:
        batch = batch.where(batch.rows.own[tag] > 0)
        rows, by = batch.rows, batch.rows.own[tag].clip(*_WEIGHT_RANGE)
        rows = replace(rows, weight=by if rows.weight is None else by * rows.weight)
        return Batch(batch.task, rows, batch.served, batch.design_effect)

    return weigh


class Totals:
    """An attribute is the state of the accumulator of that name: None if no row bears on it or it is lacking.

    Any registered one can be read so. Those below are declared for their types.
    """

    coverage: Counts | None
    outside: Counts | None
    failures: Moments | None
    in_domain: Moments | None
    latencies: Tally | None
    log_latency: Moments | None
    served_numbers: Moments | None
    numbers: Moments | None
    squares: Moments | None
    ranks: Moments | None
    served_classes: Counts | None
    confusion: Tally | None
    class_cells: Counts | None
    group_cells: Counts | None
    row_cells: Moments | None
    served_scores: ScoreTable | None
    scores: ScoreTable | None
    class_losses: Moments | None
    row_losses: Moments | None
    calibration: Counts | None

    def __init__(self, states: dict[str, Any]) -> None:
        """By key. One that comes from the store is plain data until it is read, so any version loads."""
        self.states = states

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__[name] = _read(named(name), self.states)
        return state

    @property
    def cells(self) -> Floats | None:
        """The weights of TP, FP, FN and TN, by column."""
        return None if self.class_cells is None else self.class_cells.weights

    def lacks(self, task: Task, names: Iterable[str]) -> bool:
        """Whether some of the rows were summarised without one of these accumulators."""
        return any(its.applies(task) and not _has(self.states, its.under(task)) for its in map(named, names))

    def under_its_setting(self, name: str) -> Any:
        """Merged totals hold the state for one setting only."""
        found = (
            key.rpartition("/")[0] for key in self.states if key.startswith(name + _AT) and _BY not in key
        )
        return next((getattr(self, its) for its in found), None)

    def replaced(self, **states: State) -> "Totals":
        return Totals(self.states | {named(name).key: state for name, state in states.items()})

    def weighed_by(self, tag: str) -> "Totals":
        """The states that were kept under those weights, as if they were the plain ones."""
        mark = weighed_by("", tag)
        return Totals({key.replace(mark, ""): state for key, state in self.states.items() if mark in key})


def _labelled_part(batch: Batch) -> Batch:
    return batch.where(batch.rows.labelled)


def total(batch: Batch) -> dict[str, Any]:
    rows = batch.rows
    recorded = {tag for tag, values in rows.own.items() if UNRECORDED not in values}
    possible = (its for its in accumulators_for(batch.task) if recorded.issuperset(its.columns))
    states = {its.key: its.add(batch) for its in possible}
    if rows.outside is not None and (unknown := rows.labelled & (rows.outside == UNKNOWN)).any():
        outcome = np.where(unknown, rows.predicted.T, rows.outcome.T).T
        right = replace(rows, outcome=outcome, outside=rows.outside * ~unknown)
        states[AS_IF_RIGHT] = total(Batch(batch.task, right, batch.served, batch.design_effect))
    return states


def merge_totals(task: Task, parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The whole lacks what any part lacks: a state of only some of the rows would mislead."""
    merged = {}
    for its in accumulators_for(task):
        if all(_has(part, its) for part in parts):
            states = [state for part in parts if (state := _read(its, part)) is not None]
            merged[its.key] = its.kind.merge(states) if len(states) > 1 else next(iter(states), None)
    if any(AS_IF_RIGHT in part for part in parts):
        merged[AS_IF_RIGHT] = merge_totals(task, [part.get(AS_IF_RIGHT, part) for part in parts])
    return merged


def _has(states: dict[str, Any], accumulator: Accumulator) -> bool:
    return accumulator.retroactive or accumulator.key in states


def _read(accumulator: Accumulator, states: dict[str, Any]) -> Any:
    state = states.get(accumulator.key)
    return convert(state, accumulator.kind) if isinstance(state, list | dict) else state


def only(chosen: Flags, values: NDArray[Any]) -> NDArray[Any]:
    """The last axis of `values` is the row."""
    return values if chosen.all() else values.compress(chosen, -1)


def groups_of(rows: Rows) -> Ints:
    if rows.unit is None:
        return np.full(len(rows), GROUPS)
    return np.where(rows.unit < 0, GROUPS, rows.unit % GROUPS)


def class_flags(task: Task, answers: NDArray[Any]) -> Flags:
    """Columns by rows: the answer is, or includes, the column's class."""
    if not task.exclusive:
        return np.ascontiguousarray(answers.T)
    classes = np.arange(len(task.classes)) if task.per_class else np.array([task.positive])
    narrow = np.min_scalar_type(len(task.classes))
    flags: Flags = answers.astype(narrow) == classes.astype(narrow)[:, None]
    return flags


def outcome_flags(task: Task, rows: Rows, *, for_the_positive: bool = False) -> Flags:
    """As `class_flags`. Of two classes, an outcome that is neither counts as the one not predicted.

    But `for_the_positive` class's own figures, one that is out of scope is simply not positive.
    """
    flags = class_flags(task, rows.outcome)
    if rows.outside is None or task.per_class:
        return flags
    wrong = rows.outside == UNKNOWN if for_the_positive else rows.outside > 0
    return np.asarray(flags | (wrong & (rows.predicted != task.positive)))
