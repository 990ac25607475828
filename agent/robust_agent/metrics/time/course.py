"""How a model's figures moved up to a window's end, and so what time adds to the window's intervals."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, Numbers, z_score
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import AS_IF_RIGHT, WANDER, Totals, named, unweighed
from robust_agent.metrics.clustering import mean_effects
from robust_agent.metrics.count_metrics import ABOVE, BELOW, SHARE_PLACE, pooled_effects, share_effects
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, wape_of
from robust_agent.metrics.ratios import RATIO, ratio_of
from robust_agent.metrics.summary import Summary, folded, totals_of
from robust_agent.metrics.time.allan import SQUARED_WEIGHT, SQUARES, SUM, WEIGHT, Series, Wander
from robust_agent.metrics.time.final import Final
from robust_agent.metrics.time.hours import Hours, come_in_spells
from robust_agent.metrics.time.outline import CELLS, WAPE, Outline, means_in, weighings
from robust_agent.metrics.time.sums import errors, share_sums
from robust_agent.tasks import Task
from robust_agent.tasks.lists import NDCG
from robust_agent.values.segments import OTHER

Slicing = tuple[str, str]
"""A segment's name, or VERSION, and a value."""

FEWEST_PERIODS = 6
"""Fewer say too little, so finer ones are looked at as well."""
TOO_FEW = 3
"""Among so few, a step cannot be told from noise."""
_ENOUGH = 14
"""Labelled periods, to trust that they are alike."""
_WILD = 50
"""Times the usual period's sum."""

LATEST = (1, 2, 4)
"""So many periods at the end are looked at by themselves."""
_TRAFFIC = ("failures", "in_domain", "log_latency")


def cluster_for(length: int) -> int:
    """The periods that a window of this length is cut into: a hundred at most."""
    if length <= 3 * HOUR:
        return 5 * MINUTE
    return HOUR if length <= 3 * DAY else -(-length // (100 * DAY)) * DAY


def days_needed(task: Task, length: int) -> int:
    """Some dozens of windows, while the seasons and the number of classes allow."""
    return min(max(26 * length // DAY, 56), 365, max(4000 // task.columns, 28))


def worth(sizes: Floats) -> float:
    """How many periods of equal size would be as good."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


class Variables(NamedTuple):
    """What a `Series` of all accumulators is made of, and the shape of each one's part."""

    sums: Floats
    units: Floats
    sizes: Numbers
    shapes: dict[str, tuple[int, ...]]


class Course:
    """Periods of one length, by their start. Those without rows are skipped, as if they had not been."""

    def __init__(
        self,
        task: Task,
        whole: Summary,
        period: int,
        outlines: Mapping[int, Outline],
        earlier: Sequence[Outline] = (),
        hours: Sequence[Hours] = (),
    ) -> None:
        """`whole` and `hours` are the window's. `earlier` are periods of the reference."""
        self._in_spells = period == DAY and come_in_spells(hours)
        self._task, self._totals, self._period = task, totals_of(task, whole), period
        self._outlines, self._seam = [*earlier, *outlines.values()], len(earlier)
        self._starts = np.array(list(outlines), np.int64)
        self._slices: dict[str, tuple[dict[str, int], Floats, Series]] = {}
        self._found: dict[tuple[str | None, int, Final | None], Wander] = {}

    def __len__(self) -> int:
        return len(self._outlines)

    @property
    def labelled(self) -> int:
        return int(np.count_nonzero(self._sizes))

    def through(self, sums: Callable[[Outline], dict[str, Floats]]) -> "Course":
        """The same periods, with other sums."""
        other = copy(self)
        for cached in ("_sizes", "_series", "_variables"):
            vars(other).pop(cached, None)
        other._outlines, other._found = [Outline(sums(its), {}) for its in self._outlines], {}
        return other

    def tells(self, final: Final | None) -> bool:
        return len(self) > TOO_FEW or (final is not None and self._period == DAY)

    @np.errstate(all="ignore")
    def wander(
        self, since: int, until: int, of: Slicing | None, final: Final | None = None
    ) -> tuple[dict[str, Wander], Wander | None]:
        """Of each accumulator's variables among all rows, and of the errors of the slice itself."""
        own = None
        if of and of[1] in self._slice(of[0])[0]:
            places, sums, series = self._slice(of[0])
            length = self._length(since, until, sums[WEIGHT, places[of[1]]])
            own = Wander(*(its[places[of[1]]] for its in self._at(of[0], series, length, final)))
        else:
            length = self._length(since, until, self._sizes)
            if of and OTHER in self._slice(of[0])[0]:
                # Outlines do not follow the values that they pool. Each is taken to swing as the others do.
                places, _, series = self._slice(of[0])
                followed = np.arange(len(places)) != places[OTHER]
                found = self._at(of[0], series, length, final)
                if followed.any():
                    own = Wander(found.variance[followed].mean(), found.freedom[followed].sum())
        if not self._totals.failures:  # Every row is a shadow's, or weighs nothing.
            return {}, own
        series, shapes = self._series
        both, start, whole = np.array(self._at(None, series, length, final)), 0, {}
        for name, shape in shapes.items():
            stop = start + int(np.prod(shape))
            whole[name], start = Wander(*both[:, start:stop].reshape(2, *shape)), stop
        return whole, own

    @np.errstate(all="ignore")
    def surge(self, name: str, *, few: bool) -> float:
        """What one period may add to a ratio's sum, since outcomes near 0 come again.

        It is a sum that dwarfed the usual one though its errors did not: an outage of the model is a step.
        A window of `few` labels has not seen even the ordinary tail, which shows between periods.
        """
        weight, total = self._stacked(name)[[WEIGHT, SUM], 0]
        mean = (total / weight)[weight > 0]
        if len(mean) <= TOO_FEW or (usual := np.median(mean)) <= 0:
            return 0
        if (wild := total > _WILD * usual * weight.max()).any():
            error = np.divide(*self._stacked("numbers")[[SUM, WEIGHT], ABSOLUTE_ERROR])
            wild &= total / weight / usual > np.sqrt(_WILD) * error / np.median(error[weight > 0])
        ordinary = np.quantile(np.abs(np.diff(mean)), 0.85) * np.median(weight[weight > 0]) if few else 0
        return float(total[wild].max(initial=ordinary))

    def _at(self, name: str | None, series: Series, length: int, final: Final | None) -> Wander:
        if (key := (name, length, final)) not in self._found:
            daily = self._period == DAY
            self._found[key] = (
                final.wander(series, length, daily=daily)
                if final
                else series.wander(length, in_spells=self._in_spells)
            )
        return self._found[key]

    def _length(self, since: int, until: int, sizes: Floats) -> int:
        """How many periods of equal size the rows are worth."""
        inside = sizes[self._seam :][self._starts > since - self._period]
        if not inside.any():
            return 1
        # A long window may begin before the first outline.
        known = until - max(since, self._starts[0])
        length = worth(inside) * (until - since) / max(known, 1)
        return max(round(min(length, (until - since) / self._period)), 1)

    @cached_property
    def _sizes(self) -> Floats:
        """The weight of each period's labels, or of its rows if no period has any."""
        labelled = self._stacked(CELLS)[0, :, 0].sum(0) if self._totals.class_cells else None
        for name in ("numbers", "failures") if labelled is None else ():
            if getattr(self._totals, name) is not None:
                return np.asarray(self._stacked(name)[WEIGHT, 0])
        return np.zeros(len(self)) if labelled is None else labelled

    def _stacked(self, name: str) -> Floats:
        """With one more axis, for the period."""
        if unweighed(name) == WAPE:
            nothing = np.zeros((5, 1))
        else:
            state = getattr(self._totals, name)
            nothing = np.zeros(
                (2, *state.weights.shape) if unweighed(name) == CELLS else (5, *state.mean.shape)
            )
        return np.stack([its.whole.get(name, nothing) for its in self._outlines], -1)

    @cached_property
    def _series(self) -> tuple[Series, dict[str, tuple[int, ...]]]:
        """All the variables as one series, which is several times quicker, and the shape of each part."""
        sums, units, sizes, shapes = self._variables
        return Series(sums, units, sizes, self._seam), shapes

    @cached_property
    def _variables(self) -> Variables:
        z, totals = z_score(ALPHA), self._totals
        parts: dict[str, tuple[Floats, Numbers, Numbers]] = {
            name: (self._stacked(name), ratio_of(its, 0, 1, z).units, True)
            if name.startswith(RATIO)
            else (self._stacked(name), mean_effects(its, z), _are_sizes(its))
            for name, its in means_in(self._task, totals).items()
        }
        for mark, under in weighings(self._task, totals).items():
            if under.class_cells is not None:
                cells = self._stacked(CELLS + mark)
                cells = np.concatenate([cells, cells.sum(2, keepdims=True)], 2)
                units = share_effects(under.class_cells, under.group_cells, z)
                pooled = np.prod(pooled_effects(under.row_cells, z), 0) if under.row_cells else units.max(1)
                sides = (np.einsum("sc,wckp->wskp", side, cells) for side in (ABOVE, BELOW))
                parts[CELLS + mark] = share_sums(*sides), np.column_stack([units, pooled]), False
            if self._task.numeric and under.numbers is not None:
                parts[WAPE + mark] = self._stacked(WAPE + mark), wape_of(under.numbers, z).units, True
        shapes = {name: sums.shape[1:-1] for name, (sums, _, _) in parts.items()}
        units, sizes = (
            np.concatenate([np.broadcast_to(its[at], shapes[name]).ravel() for name, its in parts.items()])
            for at in (1, 2)
        )
        sums = np.concatenate([its[0].reshape(5, -1, len(self)) for its in parts.values()], 1)
        return Variables(sums, units, sizes, shapes)

    def _slice(self, name: str) -> tuple[dict[str, int], Floats, Series]:
        if name not in self._slices:
            found = [(at, its.slices[name]) for at, its in enumerate(self._outlines) if name in its.slices]
            values = dict.fromkeys(value for _, its in found for value in its.values)
            places = {value: place for place, value in enumerate(values)}
            sums = np.zeros((5, len(places), len(self)))
            for period, its in found:
                sums[:, [places[value] for value in its.values], period] = its.sums
            self._slices[name] = (
                places,
                sums,
                Series(sums, self._units_of_errors, self._task.numeric, self._seam),
            )
        return self._slices[name]

    @cached_property
    def _units_of_errors(self) -> float:
        z, totals = z_score(ALPHA), self._totals
        if totals.class_cells is not None:
            return float(
                share_effects(totals.class_cells, totals.group_cells, z)[SHARE_PLACE["accuracy"]].max()
            )
        if totals.ranks is not None:
            return float(mean_effects(totals.ranks, z)[NDCG])
        return 1 if totals.numbers is None else float(mean_effects(totals.numbers, z)[ABSOLUTE_ERROR])


class Timing(NamedTuple):
    """Where some of a window's rows lie in its courses."""

    courses: Sequence[Course] = ()
    since: int = 0
    until: int = 0
    of: Slicing | None = None
    final: Final | None = None
    """Set where a verdict will not be taken back."""

    @np.errstate(all="ignore")
    def allow(self, task: Task, summary: Summary) -> Summary:
        """These rows' summary, with the wander that its intervals are to allow for; itself if there is none.

        A slice shares the good and bad days of the whole, and may have its own as well.
        """
        if not summary.predictions or not (courses := [its for its in self.courses if its.tells(self.final)]):
            return summary
        totals = totals_of(task, summary)
        means = means_in(task, totals)
        shapes = {name: its.mean.shape for name, its in means.items()}
        for mark, under in weighings(task, totals).items():
            if under.class_cells is not None:
                shapes[CELLS + mark] = len(SHARE_PLACE), task.columns + 1
            if task.numeric and under.numbers is not None:
                shapes[WAPE + mark] = (1,)
        largest: dict[str, Wander] = {}
        for course in courses:
            whole, own = course.wander(self.since, self.until, self.of, self.final)
            if not (task.numeric or any(its.variance.any() for its in filter(None, (own, *whole.values())))):
                continue
            relative = own
            if own is not None and own.variance and task.numeric:
                own = Wander(own.variance * _steadiness(errors(task, [summary])[:, 0]), own.freedom)
            for name, shape in shapes.items():
                wander = whole.get(name, Wander(np.zeros(shape), np.ones(shape)))
                is_ratio = unweighed(name) == WAPE or name.startswith(RATIO)
                if name in means and not is_ratio and wander.variance.any():
                    wander = Wander(wander.variance * _per_row(means[name]), wander.freedom)
                if (least := relative if is_ratio else own) is not None and _of_labels(name):
                    wander = wander.at_least(least)
                largest[name] = wander.at_least(largest.get(name, wander))
        # To know that days do not differ lets few labels have an interval too.
        few = [name for name, its in means.items() if task.numeric and its.events < MIN_EVENTS]
        known = few if few and courses[0].labelled >= _ENOUGH else ()
        found = {name: np.array(its) for name, its in largest.items() if its.variance.any() or name in known}
        single = (name for name, its in means.items() if its.mean.shape == (1,) and _of_labels(name))
        single = (name for name in single if not named(name).columns)
        ratios = single if task.numeric and self.of is None else ()
        surges = {name: courses[0].surge(name, few=name in known) for name in ratios}
        if not found and not any(surges.values()):
            return summary
        totals = totals.replaced(**{name: replace(means[name], surge=its) for name, its in surges.items()})
        return replace(folded(task, summary), totals=_with_wander(task, totals, found))


TIMELESS = Timing()


def _of_labels(name: str) -> bool:
    return unweighed(name) not in _TRAFFIC and not name.startswith("served_")


def _with_wander(task: Task, totals: Totals, wander: dict[str, Floats]) -> dict[str, Any]:
    means = {name: replace(its, wander=wander.get(name)) for name, its in means_in(task, totals).items()}
    states: dict[str, Any] = totals.replaced(**means).states | {
        WANDER + mark: wander.get((WAPE if task.numeric else CELLS) + mark)
        for mark in weighings(task, totals)
    }
    if AS_IF_RIGHT in states:
        states[AS_IF_RIGHT] = _with_wander(task, Totals(states[AS_IF_RIGHT]), wander)
    return states


def _are_sizes(moments: Moments) -> Flags:
    """Never negative, and no flag."""
    of_flag = moments.mean * (1 - moments.mean)
    return np.asarray((moments.low >= 0) & ~(np.abs(moments.variance - of_flag) <= 1e-5 * np.abs(of_flag)))


def _per_row(moments: Moments) -> Floats:
    """What turns the wander of a size into units of one row's variance."""
    ratio = moments.mean**2 / (moments.squared or moments).variance
    return np.where(_are_sizes(moments), np.nan_to_num(ratio, posinf=0), 1)


def _steadiness(sums: Floats) -> float:
    mean = sums[SUM] / sums[WEIGHT]
    return float(np.nan_to_num(mean**2 / (sums[SQUARES] / sums[SQUARED_WEIGHT] - mean**2), posinf=0).clip(0))
