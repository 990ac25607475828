"""How the labels are spread over time, versions and segments: the strata that have summaries of their own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import ALPHA, difference
from robust_agent.core.times import DAY
from robust_agent.metrics.labels.bias import AUDIT, CENSORED, holdout_weight, one_class
from robust_agent.metrics.labels.evenness import (
    CHANCE,
    Split,
    Spread,
    falls_short,
    leaving_out,
    split,
    uneven,
)
from robust_agent.metrics.labels.gaps import SMALL, Gap, labelled_amounts, served_amounts
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.labels.weighing import scaled
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.metric import classifies
from robust_agent.metrics.summary import Summary, merge, totals_of
from robust_agent.metrics.time.sums import are_alike, errors
from robust_agent.tasks import Task

LAG_OF_DAYS, _LAG_OF_HOURS = 0.15, 0.25
"""Up to this share of a window, the newest rows merely wait for labels: a day of 7, or 6 hours of 24."""
_ALIKE = 1.05
"""Strata whose coverage differs by less than this factor are weighed together."""
SLIGHT = 0.1
"""The distance that a lag of the labels makes."""
_ONE_RUN = 2
"""It may straddle so many periods."""
_MOST_NAMED = 3
WAIT = f"If labels take that long, set `outcomes.wait` to match; if they have stopped, {AUDIT}"
_FAR_AHEAD = ": the forecasts with the longest horizons have none yet"
_HORIZON = "Set `outcomes.wait` to the longest horizon"
LABEL_THEM = f"Log the outcomes of some of them, chosen at random, or {AUDIT}"
_IF_HORIZONS = (
    f"If those forecasts are not due yet, set `outcomes.wait` to the longest horizon; otherwise {AUDIT}"
)

Side = tuple[int, int]
"""0 for the rows predicted as a class, or 1 for the others; then that class."""


@dataclass
class Division:
    """One whose strata are unevenly covered."""

    task: Task
    parts: list[Summary]
    split: Split
    holdout: float | None
    subject: str
    """What tells the strata apart."""
    problem: str = ""
    """Names the rows that lack labels."""
    cure: str = LABEL_THEM
    brief: bool = False
    waits: bool = False

    @cached_property
    def gap(self) -> Gap | None:
        if not self.split.unknown.any():
            return None
        totals = totals_of(self.task, self._lacking)
        spoken_for = labelled_amounts(self.task, totals) / self.split.coverage.max()
        amounts = (served_amounts(self.task, totals, self.holdout) - spoken_for).clip(0)
        censored = 2 * self._lacking.censored > self._lacking.answered - self._lacking.labelled
        return Gap(amounts, self.problem, CENSORED if censored else self.cure, self.brief, self.waits)

    @cached_property
    def is_harmless(self) -> bool:
        """Its weights would move little, and between rows whose errors are alike."""
        coverage, sums = self.split.coverage, errors(self.task, self.parts)
        sparse = coverage < coverage.max() / _ALIKE
        if self.split.distance > SLIGHT:
            return False
        return not sparse.any() or are_alike(sums[:, sparse].sum(1), sums[:, ~sparse].sum(1))

    @cached_property
    def _lacking(self) -> Summary:
        return _merged(self.task, self.parts, self.split.lacking)

    @cached_property
    def covered(self) -> Summary:
        """The other strata, with their labels thinned to the lowest coverage among them."""
        spread, coverage = self.split.spread, self.split.coverage
        if not self.split.reweights:
            return _merged(self.task, self.parts, ~self.split.lacking)
        steps = np.where(self.split.lacking, np.nan, np.round(np.log(coverage) / np.log(_ALIKE)))
        groups = [steps == step for step in np.unique(steps[~self.split.lacking])]
        factors = [coverage.min() / np.average(coverage[its], weights=spread.served[its]) for its in groups]
        merged = (_merged(self.task, self.parts, its) for its in groups)
        return merge(self.task, [scaled(self.task, *its) for its in zip(merged, factors, strict=True)])

    @cached_property
    def reweighted(self) -> Summary:
        """All the strata."""
        coverage = self.split.coverage
        return merge(
            self.task, [self.covered, scaled(self.task, self._lacking, coverage.min() / coverage.max())]
        )


class Divider:
    """Finds the uneven divisions of one slice; or of one `side` of it, if all its labels are there."""

    def __init__(self, task: Task, whole: Summary, strata: Strata, side: Side | None = None) -> None:
        self.task, self.whole, self.strata, self.side = task, whole, strata, side
        self.totals = totals_of(task, whole)
        assert self.totals.coverage is not None
        self.holdout = holdout_weight(self.totals.coverage)
        self.weighted = self.totals.coverage.weighted
        counted = self.totals.coverage.rows[0] - bool(self.holdout) * whole.censored
        self.skips_censored = bool(counted == whole.answered - whole.censored)
        self.plain = side is None and (self.skips_censored or counted == whole.answered)
        """A summary's own counts of rows will do: none weighs 0, or only the censored."""

    def __iter__(self) -> Iterator[Division]:
        found = [self._by_time(), self._by_name("version", "of version", self.strata.versions)]
        found += [self._by_name(name, f"where {name} is", its) for name, its in self.strata.segments.items()]
        return filter(None, found)

    def _counts(self, part: Summary) -> Sequence[float]:
        """As in a `Spread`."""
        totals = totals_of(self.task, part)
        if totals.coverage is None:
            return 0, 0, 0, 0
        labelled, served = totals.coverage[1], totals.coverage[0].powers
        if self.side is not None and totals.served_classes is not None:
            called = totals.served_classes[self.side[1]].powers
            served = served - called if self.side[0] else called
        elif self.holdout:
            served = served - totals.coverage[2].powers
        return float(labelled.rows), served[0], float(labelled.weights), served[len(served) // 2]

    def _spread(self, parts: Sequence[Summary]) -> tuple[Spread, list[int]]:
        """Of the strata that have rows, and their places."""
        quick = [(its.labelled, its.answered - self.skips_censored * its.censored) * 2 for its in parts]
        spread = Spread(*np.array(quick, float).reshape(-1, 4).T)
        if not self.plain or (self.weighted and (len(parts) <= _ONE_RUN or uneven(*spread[:2]))):
            spread = Spread(*np.array([self._counts(part) for part in parts], float).reshape(-1, 4).T)
        return spread.of(spread.rows > 0), np.flatnonzero(spread.rows > 0).tolist()

    def _by_name(self, subject: str, words: str, strata: Mapping[str, Summary]) -> Division | None:
        if len(strata) < 2:
            return None
        names, parts = list(strata), list(strata.values())
        spread, places = self._spread(parts)
        parts = [parts[at] for at in places]
        if (found := self._split(parts, spread)) is None:
            return None
        division = Division(self.task, parts, found, self.holdout, subject)
        largest = [at for at in np.argsort(-spread.served, kind="stable") if found.lacking[at]]
        where = f"{words} {_listed([names[places[at]] or '(none)' for at in largest])}"
        if self.task.numeric and (least := _all_from([names[at] for at in places], found.lacking)):
            where, division.cure = f"{words} {least} or more", _IF_HORIZONS
        division.problem = _lack(found, where)
        return division

    def _by_time(self) -> Division | None:
        starts, parts = list(self.strata.periods), list(self.strata.periods.values())
        spread, places = self._spread(parts)
        starts, parts = [starts[at] for at in places], [parts[at] for at in places]
        sharing = self.totals.served_sharing
        forecasts = sharing is not None and 2 * sharing.rows[0] > self.whole.answered
        found = self._split(parts, spread)
        # One run shows no lag, since all its rows are of one age.
        if not parts or (found is None and not (forecasts and len(parts) <= _ONE_RUN)):
            return None
        if found and found.lacking.any():  # A short period beside an outage is not empty by chance.
            found = leaving_out(spread, found.lacking | (spread.labels == 0))
        late = np.arange(len(parts)) >= start_of_shortfall(spread)
        if forecasts and (~late).sum() < 2 + (found is None):
            late[:] = True
        arriving = late & (spread.labels > 0) & ~(found.lacking if found else ~late)
        if found is None or (arriving.any() and (forecasts or self._only_quick(parts, found, late))):
            found = leaving_out(spread, late | (found.lacking if found else late))
        else:
            arriving[:] = False
        division = Division(self.task, parts, found, self.holdout, "time")
        unknown = found.unknown / spread.served.sum()
        lag = _LAG_OF_HOURS if self.strata.period < DAY else LAG_OF_DAYS
        horizons = bool(forecasts and (arriving.sum() > 1 or late.all()))
        division.brief = unknown[~late].sum() <= SMALL and unknown.sum() <= (SMALL if horizons else lag)
        if found.lacking.any():
            where = _when(found.lacking, lambda at: self.strata.moment(starts[at]))
            division.problem = _lack(found, where) + _FAR_AHEAD * horizons
            division.waits = bool(found.lacking[-1])
            division.cure = _HORIZON if horizons else WAIT if division.waits else LABEL_THEM
        return division

    def _only_quick(self, parts: list[Summary], found: Split, late: Flags) -> bool:
        """Whether the latest labels are still arriving, and those that came first are unlike the rest."""
        spread, partial = found.spread, late & ~found.lacking
        if leaving_out(spread, late).unknown.sum() <= SMALL * spread.served.sum():
            return True  # Too few to be worth telling.
        sums = errors(self.task, parts)
        if are_alike(sums[:, ~late].sum(1), sums[:, partial].sum(1)):  # The quicker test
            return False
        earlier, latest = (_merged(self.task, parts, its) for its in (~late, partial))
        before, now = (estimate_of(self.task, its, self.task.row_metric, None) for its in (earlier, latest))
        change = difference(now, before)
        if change.low is not None and change.high is not None and change.low <= 0 <= change.high:
            return False
        # A steady coverage after a step is a smaller sample. The step itself may lie inside a period.
        places = np.flatnonzero(partial)[int(partial.sum() > 2) :]
        halves = np.array_split(places, 2)
        labels, rows = (np.array([its[half].sum() for half in halves]) for its in spread[:2])
        return len(places) == 1 or bool(uneven(labels, rows))

    def _split(self, parts: list[Summary], spread: Spread) -> Split | None:
        """Sparse labels of one class are those that report themselves, as chargebacks do: no sample."""
        if (found := split(spread)) is None or not classifies(self.task):
            return found
        sparse = ~found.lacking & (found.coverage < found.coverage.max() / 2)
        if not sparse.any():
            return found
        own = totals_of(self.task, _merged(self.task, parts, sparse))
        if own.class_cells is None or self.totals.class_cells is None or not one_class(self.task, own):
            return found
        seen, everywhere = (its.rows[:2] + its.rows[2:] for its in (own.class_cells, self.totals.class_cells))
        chance = (((everywhere - seen + 1) / ((everywhere - seen).sum(0) + 2)) ** seen).min()
        return leaving_out(spread, found.lacking | sparse) if chance < CHANCE else found


def _merged(task: Task, parts: list[Summary], chosen: Flags) -> Summary:
    return merge(task, [parts[at] for at in np.flatnonzero(chosen)])


def start_of_shortfall(spread: Spread) -> int:
    """From this period to the last, each has fewer labels than those before it would suggest."""
    before: Floats = spread.labels.cumsum()[:-1] / spread.rows.cumsum()[:-1]
    short = falls_short(spread.labels[1:], spread.rows[1:], before.clip(None, 0.999), ALPHA)
    return int(np.flatnonzero(np.append(True, ~(short | (spread.labels[1:] == 0))))[-1]) + 1


def _when(lacking: Flags, moment: Callable[[int], str]) -> str:
    places, others = np.flatnonzero(lacking).tolist(), np.flatnonzero(~lacking).tolist()
    if not others or others[-1] < places[0]:
        return f"since {moment(places[0])}"
    if places[-1] < others[0]:
        return f"before {moment(others[0])}"
    if others[-1] - others[0] == len(others) - 1:
        return f"before {moment(others[0])} or since {moment(others[-1] + 1)}"
    return f"of {_listed([moment(at) for at in places])}"


def _all_from(names: list[str], lacking: Flags) -> str | None:
    """The least of the lacking values, if they are several and are the highest numbers, as horizons are."""
    try:
        order = np.argsort([float(name) for name in names])
    except ValueError:
        return None
    highest = order[len(order) - lacking.sum() :]
    return names[highest[0]] if 1 < len(highest) < len(order) and lacking[highest].all() else None


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"]
    return " or ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _lack(found: Split, where: str) -> str:
    labels, rows = (round(its[found.lacking].sum()) for its in found.spread[:2])
    if not labels:
        return f"no row {where} has a label"
    return f"only {labels:,} of the {rows:,} rows {where} {'has' if labels == 1 else 'have'} a label"
