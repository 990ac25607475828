"""A sample drawn with unequal probabilities, as evidence about all the rows that it was drawn from.

The estimates are prediction-powered: mean(λf + (y - λf) drawn/π), for controls f whose totals over all rows
are known. With λ tuned as in PPI++, that equals a weighted mean of y alone (Deville and Särndal 1992). So one
set of weights serves every metric, each with its own λ, and controls that predict nothing get a λ near 0.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from copy import copy

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats, Ints, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA, MIN_EVENTS
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, described, metrics_for
from robust_agent.metrics.contrasts.additive import additive
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Allowed
from robust_agent.metrics.measure import estimate_of, measure
from robust_agent.metrics.summary import Summary, summarise
from robust_agent.metrics.time.course import Timing
from robust_agent.tasks import Task

NO_ANSWERS = Estimate(None, reason="no audited row has an answer yet")
_ROWS_A_CONTROL = 10
_LARGEST_ADJUSTMENT = 4
_UNSEEN_ROWS = 0.7
"""The controls say nothing of the errors that a sample lacks, among the rows that it seldom draws."""
_EFFECT_STEP = 1.05
"""Design effects are rounded, so that metrics with like ones share a summary."""


def labelled_metrics(task: Task) -> list[str]:
    """Those that an audit estimates."""
    return [
        name for name, its in metrics_for(task).items() if task.is_audited(its.own, its.source != "traffic")
    ]


class Weighted:
    def __init__(
        self,
        task: Task,
        rows: Rows,
        probabilities: Floats,
        controls: Floats,
        totals: Floats,
        inside: Flags,
        times: Ints | None = None,
    ) -> None:
        """`controls` is rows by controls. All rows tune the weights; those `inside` are described."""
        plain = 1 / probabilities
        root = np.sqrt(plain * (plain - 1))
        usable = (np.count_nonzero(controls * root[:, None], axis=0) >= _ROWS_A_CONTROL) & (
            len(plain) >= MIN_EVENTS
        )
        basis, sizes, axes = np.linalg.svd(root[:, None] * controls[:, usable], full_matrices=False)
        kept = sizes > 1e-6 * sizes.max(initial=0)
        self._basis = basis[:, kept]
        gap = axes[kept] @ (totals - plain @ controls)[usable] / sizes[kept]
        adjusted = plain + root * (self._basis @ gap)
        weights = adjusted.clip(np.maximum(plain / _LARGEST_ADJUSTMENT, 1), plain * _LARGEST_ADJUSTMENT)
        # A fit lies nearer to its own rows than to the others, by their leverage.
        leverage = np.minimum((self._basis**2).sum(1), 0.9)
        self._stretch = (weights / plain) ** 2 / (1 - leverage)
        self._root, self._inside, self._in_draw = root, inside, weights
        self.task = task
        own = 1 if rows.weight is None else rows.weight
        self.task, self.rows = task, dataclasses.replace(rows, weight=weights * own)[inside]
        self.times = np.zeros(len(self.rows), np.int64) if times is None else times[inside]

    def since(self, moment: int) -> "Weighted":
        later, chosen = copy(self), self.times >= moment
        later.rows, later.times, later._inside = self.rows[chosen], self.times[chosen], self._inside.copy()
        later._inside[self._inside] = chosen
        return later

    def summary(self, *, scored: bool = False, design_effect: float = 1) -> Summary:
        rows = self.rows if scored else dataclasses.replace(self.rows, scores=None)
        return summarise(self.task, rows, design_effect=design_effect)

    def measure(
        self,
        names: Sequence[str],
        of_class: str | None,
        alpha: float,
        reference: Summary | None,
        timing: Timing,
    ) -> dict[str, Estimate]:
        found = dict.fromkeys(names, NO_ANSWERS)
        alike = defaultdict(list)
        for name in names if len(self.rows) else ():
            counted = described(self.task, name, of_class).source == "classes"
            alike[not counted, self._design_effect(name, of_class) if counted else 1].append(name)
        for (scored, effect), some in alike.items():
            summary = timing.allow(self.task, self.summary(scored=scored, design_effect=effect))
            if of_class is None:
                found |= measure(self.task, summary, names=some, alpha=alpha, reference=reference)
            else:
                found |= {name: estimate_of(self.task, summary, name, of_class, alpha) for name in some}
        return found

    @np.errstate(all="ignore")
    def _design_effect(self, metric: str, of_class: str | None) -> float:
        """The variance that the controls leave, over that of the weights alone. 1 unless rows have terms.

        Beside the chance in the draw, it holds the chance in which rows came, as every other interval does.
        """
        sums, weight = additive(self.task, metric, of_class), self.rows.weight
        if sums is None or weight is None or not self._basis.size or not sums.usable(self.rows).all():
            return 1
        places, amounts = np.broadcast_arrays(*sums.terms(self.rows))
        amounts = amounts * (weight := weight / weight.mean())
        _, slopes = sums.linearise(np.bincount(places.ravel(), amounts.ravel(), sums.width).astype(float))
        pulls = np.zeros(len(self._inside))
        pulls[self._inside] = (slopes[places] * amounts).sum(0)
        scaled = self._root * pulls / self._in_draw
        residuals = scaled - self._basis @ (self._basis.T @ scaled)
        left = self._stretch @ residuals**2 + pulls**2 @ (1 / self._in_draw)
        unseen = _UNSEEN_ROWS * sums.counts_rows * (np.abs(slopes).max() * np.mean(weight**2)) ** 2
        effect = (left + unseen) / (pulls @ pulls + unseen)
        return float(_EFFECT_STEP ** np.round(np.emath.logn(_EFFECT_STEP, effect))) if effect > 0 else 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampled(Evidence):
    readings: Sequence[Weighted]
    """Without the tied rows; then, if there are any, with all broken for the model, and all against it."""

    @classmethod
    def of(cls, readings: Sequence[Weighted], reference: Summary | None = None) -> "Sampled":
        return cls(readings[0].task, readings[0].summary(), reference, complete=False, readings=readings)

    def estimate(self, metric: str, of_class: str | None = None, alpha: float = ALPHA) -> Estimate:
        return self.measure([metric], of_class, alpha)[metric]

    def allowed(self, metric: str, of_class: str | None, alpha: float) -> Allowed:
        found = self.estimate(metric, of_class, alpha)
        return Allowed(found, found)

    def _from(self, since: int) -> "Sampled":
        return dataclasses.replace(self, readings=[its.since(since) for its in self.readings])

    def measure(
        self, names: Sequence[str], of_class: str | None = None, alpha: float = ALPHA
    ) -> dict[str, Estimate]:
        """Ties are the hard cases, so an interval must hold whichever way they are broken."""
        ways = [
            reading.measure(names, of_class, alpha, self.reference, self.timing) for reading in self.readings
        ]
        found = ways[0]
        for name, own in found.items():
            if name in JUDGED_AS_OBSERVED and self.summary.labelled:
                found[name] = replace(own, note="among the audited rows; the others may hold a larger one")
            elif own.low is not None:
                bounds = [end for way in ways for end in (way[name].low, way[name].high) if end is not None]
                found[name] = replace(own, low=min(bounds), high=max(bounds))
        for name, (words, fatal) in self.task.audit_doubts(self.readings[0].rows).items():
            if name in found and (value := found[name].value) is not None:
                found[name] = Estimate(value, reason=words) if fatal else replace(found[name], note=words)
        return found


def is_selective(answered: Flags, controls: Floats) -> bool:
    """Whether the rows that were answered differ from the others, in some control, far beyond chance."""
    share = answered.mean()
    deviations = controls - controls.mean(0)
    # Ranks, because a few risky rows would make the normal approximation a poor one.
    for column in deviations.T:
        ordered = np.sort(column)
        column[:] = np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right") - len(column)
    noise = np.sqrt(share * (1 - share) * (deviations**2).sum(0))
    allowance = np.abs(deviations).max(0)  # for one row more or less
    return bool((np.abs(answered @ deviations) > 3.5 * noise + allowance).any())
