"""A search for segments where the model does worse: found on one half of the rows, confirmed on the other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Inputs, Ints, Rows
from robust_agent.core.estimates import Estimate, WeakSegment
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, difference, scatter
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, number_variables
from robust_agent.metrics.measure import measure
from robust_agent.metrics.segments.conditions import SPANS, WIDTH, Cut, cut_inputs, describe
from robust_agent.metrics.summary import summarise
from robust_agent.tasks import Task

MOST_SEGMENTS = 3
MATERIAL_EXCESS = 1.25
"""A weak segment's errors are at least this many times those of the other rows."""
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
def weak_segments(task: Task, rows: Rows, inputs: Inputs) -> list[WeakSegment]:
    """Strongest first. The search stops at the first that is not confirmed, so one test guards the list."""
    labelled = rows.labelled if rows.weight is None else rows.labelled & (rows.weight > 0)
    rows = replace(rows, labelled=labelled, scores=None, latency=None, in_domain=None)[labelled]
    cuts = cut_inputs(Inputs(inputs.numeric, inputs.categorical)[labelled])
    if not cuts or len(rows) < 4 * MIN_EVENTS:
        return []
    losses, searching = _losses(task, rows), _half(rows)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.max()
    unexplained = np.ones(len(rows), bool)
    segments: list[WeakSegment] = []
    while len(segments) < MOST_SEGMENTS:
        choices = _Search(
            cuts, losses, None if rows.weight is None else weight, searching & unexplained
        ).best()
        if not choices:
            break
        inside = np.logical_and.reduce([cuts[choice.input].holds(choice.span) for choice in choices])
        if not _confirmed(task, rows, inside, ~searching & unexplained):
            break
        conditions = [cuts[choice.input].condition(choice.span) for choice in sorted(choices)]
        count = int((inside & ~searching).sum())
        description, share = (
            " and ".join(map(describe, conditions)),
            float(np.average(inside, weights=weight * ~searching)),
        )
        # Elsewhere lie neither this segment nor those before it, or they would make it look good.
        sides = _sides(task, rows, inside, ~searching & (inside | unexplained), ALPHA)
        segments.append(WeakSegment(description, conditions, count, share, task.row_metric, *sides))
        unexplained &= ~inside
    return segments


def _losses(task: Task, rows: Rows) -> Floats:
    if not task.numeric:
        return task.errors(rows)
    errors = number_variables(rows.predicted, rows.outcome)[ABSOLUTE_ERROR]
    cap = np.quantile(errors, 0.99) or errors.max()  # so that a few wild errors do not steer the search
    return np.asarray(np.minimum(errors / cap, 1))


def _half(rows: Rows) -> Flags:
    """A unit stays in one half, or its own quirks would confirm themselves."""
    half = scatter().random(len(rows)) < 0.5
    if rows.unit is None:
        return half
    return np.where(rows.unit < 0, half, (rows.unit.astype(np.uint64) * 0x9E3779B97F4A7C15) >> 63 == 0)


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

    def __init__(self, cuts: list[Cut], losses: Floats, weight: Floats | None, among: Flags) -> None:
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
        deviations = self.losses - np.average(self.losses, weights=weight)
        standardised = weight * deviations / np.sqrt(np.average(deviations**2, weights=weight))
        excess = self._by_span(places, standardised[inside])
        sizes = squares = self._by_span(places, None if self.weight is None else weight[inside])
        if self.weight is not None:
            squares = self._by_span(places, weight[inside] ** 2)
        share = sizes / weight.sum()
        variance = squares * (1 - share) ** 2 + (weight @ weight - squares) * share**2
        usable = (sizes**2 / squares >= MIN_EVENTS) & (share <= _LARGEST_SHARE) & (excess > 0)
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
