"""A search for segments where the model does worse: found on one half of the rows, confirmed on the other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Inputs, Ints, Rows
from robust_agent.core.estimates import Condition, Estimate, WeakSegment
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, difference, scatter
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, number_variables
from robust_agent.metrics.measure import measure
from robust_agent.metrics.segments.conditions import SPANS, WIDTH, Cut, cut_inputs, describe
from robust_agent.metrics.segments.sizes import usual_errors
from robust_agent.metrics.segments.spells import levelled, recurs, spells_of
from robust_agent.metrics.summary import summarise
from robust_agent.tasks import Task

MOST_SEGMENTS = 3
MATERIAL_EXCESS = 1.25
"""A weak segment's errors are at least this many times those of the other rows."""
_CLEAR_EXCESS = 1.5
_CONFIRMING_ALPHA = 0.02
_BEAM = 8
_LARGEST_SHARE = 0.6
# In squared standard errors: what a second bound, and a second condition, must add to be worth stating.
_BOUND_COST, _CONDITION_COST = 5.0, 12.0


class _Choice(NamedTuple):
    input: int
    span: int


class _Candidate(NamedTuple):
    score: float
    choices: tuple[_Choice, ...]


@np.errstate(all="ignore")
def weak_segments(
    task: Task, rows: Rows, inputs: Inputs, timestamps: Ints | None = None
) -> list[WeakSegment]:
    """Strongest first. The search stops at the first that is not confirmed, so one test guards the list."""
    labelled = rows.labelled if rows.weight is None else rows.labelled & (rows.weight > 0)
    rows = replace(rows, labelled=labelled, scores=None, latency=None, in_domain=None)[labelled]
    cuts = cut_inputs(Inputs(inputs.numeric, inputs.categorical)[labelled])
    if not cuts or len(rows) < 4 * MIN_EVENTS:
        return []
    halves = _Halves(task, rows, None if timestamps is None else timestamps[labelled])
    segments: list[WeakSegment] = []
    while len(segments) < MOST_SEGMENTS and (found := halves.next_segment(cuts)):
        segments.append(found)
    return segments


class _Halves:
    """They share no unit, and where the rows of a spell of time are alike, no spell."""

    def __init__(self, task: Task, rows: Rows, timestamps: Ints | None) -> None:
        self.task, self.rows, self.unexplained = task, rows, np.ones(len(rows), bool)
        self.weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.max()
        half = _half(rows)
        self.searching, self.confirming = half, ~half
        self.usual = usual_errors(rows, _errors(rows), half) if task.numeric and half.any() else None
        self.judged = rows
        """With errors in terms of the usual ones."""
        if self.usual is not None:
            self.judged = replace(rows, predicted=_errors(rows) / self.usual, outcome=np.zeros(len(rows)))
        self.losses = _losses(task, self.judged)
        self.spells = None if timestamps is None else spells_of(timestamps, self.losses)
        if self.spells is not None:
            free, odd = ~_have_company(rows), self.spells % 2 == 1
            self.searching, self.confirming = (half | free) & odd, (~half | free) & ~odd

    def next_segment(self, cuts: list[Cut]) -> WeakSegment | None:
        among = self.searching & self.unexplained
        weight, ways = None if self.rows.weight is None else self.weight, [(self.losses, MATERIAL_EXCESS)]
        if (
            self.spells is not None
        ):  # Bad spells draw the search to whatever marks them: look within them first.
            ways.insert(0, (levelled(self.spells, self.losses, among), _CLEAR_EXCESS))
        for losses, least in ways:
            if not (choices := _Search(cuts, losses, weight, among, least).best()):
                continue
            inside = np.logical_and.reduce([cuts[choice.input].holds(choice.span) for choice in choices])
            conditions = [cuts[choice.input].condition(choice.span) for choice in sorted(choices)]
            if self._is_weak(inside) and (found := self._described(conditions, inside)):
                self.unexplained &= ~inside
                return found
        return None

    def _is_weak(self, inside: Flags) -> bool:
        among = self.confirming & self.unexplained
        return _confirmed(self.task, self.judged, inside, among) and (
            self.spells is None or recurs(self.spells, self.losses, self.weight * among, inside)
        )

    def _described(self, conditions: list[Condition], inside: Flags) -> WeakSegment | None:
        # Elsewhere lie neither this segment nor those before it, or they would make it look good.
        task, among, own = self.task, self.confirming & (inside | self.unexplained), inside & self.confirming
        within, without = _sides(task, self.rows, inside, among, ALPHA)
        if self.usual is not None:
            scaled = self.judged.predicted * np.average(self.usual, weights=self.weight * own)
            without = _sides(task, replace(self.judged, predicted=scaled), inside, among, ALPHA)[1]
            if not (within.value or 0) >= MATERIAL_EXCESS * (without.value or 0):
                return None
        description = " and ".join(map(describe, conditions))
        share = float(np.average(inside, weights=self.weight * self.confirming))
        figures = task.row_metric, within, without, self.usual is not None
        return WeakSegment(description, conditions, int(own.sum()), share, *figures)


def _errors(rows: Rows) -> Floats:
    return np.asarray(number_variables(rows.predicted, rows.outcome)[ABSOLUTE_ERROR])


def _losses(task: Task, rows: Rows) -> Floats:
    if not task.numeric:
        return task.errors(rows)
    errors = _errors(rows)
    cap = np.quantile(errors, 0.99) or errors.max()  # so that a few wild errors do not steer the search
    return np.asarray(np.minimum(errors / cap, 1))


def _half(rows: Rows) -> Flags:
    """A unit stays in one half, or its own quirks would confirm themselves."""
    half = scatter().random(len(rows)) < 0.5
    if rows.unit is None:
        return half
    return np.where(rows.unit < 0, half, (rows.unit.astype(np.uint64) * 0x9E3779B97F4A7C15) >> 63 == 0)


def _have_company(rows: Rows) -> Flags:
    """Those of a unit with other rows."""
    if rows.unit is None:
        return np.zeros(len(rows), bool)
    _, units, sizes = np.unique(rows.unit, return_inverse=True, return_counts=True)
    return np.asarray((rows.unit >= 0) & (sizes[units] > 1))


def _sides(task: Task, rows: Rows, inside: Flags, among: Flags, alpha: float) -> tuple[Estimate, Estimate]:
    name = task.row_metric
    summaries = (summarise(task, rows[side & among]) for side in (inside, ~inside))
    first, second = (measure(task, summary, names=[name], alpha=alpha)[name] for summary in summaries)
    return first, second


def _confirmed(task: Task, rows: Rows, inside: Flags, among: Flags) -> bool:
    within, without = _sides(task, rows, inside, among, _CONFIRMING_ALPHA)
    gap = difference(within, without)
    if within.value is None or without.value is None or gap.low is None or gap.high is None:
        return False
    if task.numeric:
        return gap.low > 0 and within.value >= MATERIAL_EXCESS * without.value
    return gap.high < 0 and 1 - within.value >= MATERIAL_EXCESS * (1 - without.value)


class _Search:
    """A beam search for the one or two conditions under which losses stand highest, in standard errors."""

    def __init__(
        self, cuts: list[Cut], losses: Floats, weight: Floats | None, among: Flags, least: float
    ) -> None:
        """`least` is how many times the others' its losses must be."""
        self.least = least
        self.cuts = [cut._replace(bins=cut.bins[among]) for cut in cuts]
        self.places = np.array([cut.bins + WIDTH * place for place, cut in enumerate(self.cuts)]).T.copy()
        self.costs = _BOUND_COST * (np.array([cut.bounds_stated for cut in cuts]) - 1)
        self.losses, self.weight = losses[among], None if weight is None else weight[among]

    def best(self) -> tuple[_Choice, ...]:
        if len(self.losses) < 2 * MIN_EVENTS or not self.losses.std() > 0:
            return ()
        singles = self._extend(None)[:_BEAM]
        pairs = [pair for single in singles for pair in self._extend(single.choices[0])[:1]]
        if pairs:
            # The first condition was chosen alone, and may fit better once the second is known.
            pairs += self._extend(max(pairs).choices[1])[:1]
        return max(singles + pairs, default=_Candidate(0, ())).choices

    def _extend(self, given: _Choice | None) -> list[_Candidate]:
        """The best further condition on each input, best first."""
        inside = slice(None) if given is None else self.cuts[given.input].holds(given.span)
        places, weight = (
            self.places[inside].ravel(),
            np.ones(len(self.losses)) if self.weight is None else self.weight,
        )
        deviations = self.losses - (mean := np.average(self.losses, weights=weight))
        spread = np.sqrt(np.average(deviations**2, weights=weight))
        excess = self._by_span(places, (weight * deviations / spread)[inside])
        sizes = squares = self._by_span(places, None if self.weight is None else weight[inside])
        if self.weight is not None:
            squares = self._by_span(places, weight[inside] ** 2)
        share = sizes / weight.sum()
        variance = squares * (1 - share) ** 2 + (weight @ weight - squares) * share**2
        usable = (sizes**2 / squares >= MIN_EVENTS) & (share <= _LARGEST_SHARE) & (excess > 0)
        # A large segment with a slight excess stands highest, and would end the search.
        usable &= mean + spread * excess / sizes >= self.least * (
            mean - spread * excess / (weight.sum() - sizes)
        )
        scores = np.where(usable, excess**2 / variance, -np.inf) - self.costs
        if given is not None:
            scores -= _CONDITION_COST + self.costs[given]
            scores[given.input] = -np.inf
        found = [_Choice(place, span) for place, span in enumerate(scores.argmax(1).tolist())]
        earlier = () if given is None else (given,)
        candidates = [_Candidate(scores[choice], (*earlier, choice)) for choice in found]
        return sorted((candidate for candidate in candidates if candidate.score > 0), reverse=True)

    def _by_span(self, places: Ints, weights: Floats | None) -> Floats:
        spread = None if weights is None else weights.repeat(len(self.cuts))
        by_bin = np.bincount(places, spread, WIDTH * len(self.cuts)).reshape(-1, WIDTH)
        before = by_bin.cumsum(1) - by_bin
        return np.asarray(before[:, SPANS[:, 1]] - before[:, SPANS[:, 0]], float)
