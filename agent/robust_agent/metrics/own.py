"""The metrics that a configuration defines: means of the rows' own columns, and ours under other weights."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import Bounded, positive_mean, proportion
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Totals, mean_of, weighed_by
from robust_agent.metrics.clustering import effective_rows, share_of_flags
from robust_agent.metrics.counts import FORMULAS, value_range
from robust_agent.metrics.means import TOO_LARGE, Means, are_flags, one_row_dominates
from robust_agent.metrics.metric import Measuring, Metric
from robust_agent.tasks import Task
from robust_agent.tasks.own import Column, OwnMetric

_CLAUSE = "5.2.4"
_UNSEEN_AMOUNT, _FEW_AMOUNTS = 1.7, 16
"""A row that the sample lacks may lie so many times as far out as its farthest, and further still where the
mean rests on fewer rows' amounts. Kurtosis would take rare small costs for a heavy tail."""
_UNSEEN_WEIGHT = 2.5
"""A sample may lack a row so many times as heavy as the one that its typical unit of weight lies in."""
_UNSEEN_SPREAD = 1.1
"""The weights that a sample has mostly understate how much weights vary."""
_WHICH_ROWS = ("coverage", "served_classes", "served_numbers", "outside")
"""Accumulators that tell how much of the weight the labels speak for."""
_ALL_ALIKE = "every value is 0, so nothing tells how large another would be"


def own_metrics(task: Task, built_in: Mapping[str, Metric]) -> Iterator[Metric]:
    for own in task.own or ():
        yield _mean(own, own.values) if own.values else _reweighed(own, built_in[str(own.metric)], task)


def _mean(own: OwnMetric, values: Column) -> Metric:
    state = mean_of(values.tag, "any" if values.measured else "labelled" if own.needs_outcome else "served")
    state = weighed_by(state, own.weights.tag) if own.weights else state

    def family(measuring: Measuring) -> dict[str, Estimate]:
        coverage, moments = measuring.totals.coverage, getattr(measuring.totals, state)
        rows = int(coverage.rows[int(own.needs_outcome)]) if coverage else 0
        if moments is None:
            return {own.name: Estimate(None, reason=_why_none(own, values))} if rows else {}
        span = values.span
        if span is None and moments.low[0] == moments.high[0]:
            span = _likely_span(moments.low[0], values, getattr(measuring.reference(), state))
        found = _estimate(moments, span, measuring.z)
        if moments.count < rows:
            which = "have the measurement" if values.measured else "give it a value"
            found = replace(found, note=f"of the {moments.count:,} of {rows:,} rows that {which}")
        return {own.name: found}

    subject = f"the measurement {values.text}" if values.measured else " ".join(values.text.split())
    return Metric(
        own.name,
        _CLAUSE,
        own.better or "higher",
        f"Mean of {subject}{f', weighted by {own.weight_by}' if own.weights else ''}.",
        "numbers" if own.needs_outcome else "traffic",
        lambda task: True,
        (state,),
        family,
        dominated=lambda totals: one_row_dominates(getattr(totals, state)),
        own=own,
    )


def _why_none(own: OwnMetric, values: Column) -> str:
    if values.measured and not own.weights:
        return f"no row has the measurement {values.text}"
    names = dict.fromkeys(name for column in own.columns for name in column.names)
    return f"no row gives {own.name} a value; it reads {', '.join(names)}"


def _likely_span(value: float, values: Column, before: Moments | None) -> tuple[float, float] | None:
    """What other rows might have, where all so far have one value."""
    known = [0, value, *(() if before is None else (before.low[0], before.high[0]))]
    if any(known):
        return min(known), max(known)
    return (0, 1) if values.measured else None


def _estimate(moments: Moments, span: tuple[float, float] | None, z: float) -> Estimate:
    low, high = float(moments.low[0]), float(moments.high[0])
    if low == high and span is None:
        return Estimate(low, reason=_ALL_ALIKE)
    if low == high and span:
        unseen = proportion(0.0, effective_rows(moments, z)[0], z)[2]
        return finite_estimate(low, low + unseen * (span[0] - low), low + unseen * (span[1] - low), TOO_LARGE)
    if are_flags(moments) and span in (None, (0, 1)):
        value, low, high = share_of_flags(moments, 0, z)
        return finite_estimate(value, low, high, TOO_LARGE)
    means = Means(moments, z)
    return means.estimate(_with_tails(means, span))


def _with_tails(means: Means, span: tuple[float, float] | None) -> Bounded:
    """Each end is that of a mean of losses, counted from the far side. Either may have the heavy tail."""
    mean, low, high, scale = means.mean[0], means.low[0], means.high[0], means.scale[0]
    floor, ceiling = np.array(span or (0 if low >= 0 else -math.inf, math.inf)) / scale

    def loss(origin: float, nearest: float, farthest: float, limit: float) -> Bounded:
        typical = 1 + means.variance[0] / (mean - nearest) ** 2
        further = _UNSEEN_AMOUNT * np.clip(_FEW_AMOUNTS * typical / means.rows[0], 1, _FEW_AMOUNTS)
        unseen = min(further * abs(farthest - mean), abs(limit - mean))
        size, variance = abs(mean - origin), means.variance[0] * means.widening[0]
        return np.asarray(positive_mean(size, variance, size + unseen, means.rows[0], means.z) - size)

    _, below, above = loss(min(low, 0), low, high, ceiling)
    if low < 0 or means.third[0] < 0:
        below = min(-loss(high, high, low, floor)[2], below)
    return np.asarray((mean + np.array([0, below, above])).clip(floor, ceiling) * scale)


def _reweighed(own: OwnMetric, base: Metric, task: Task) -> Metric:
    assert own.weights is not None
    tag, needs = own.weights.tag, dict.fromkeys([*_WHICH_ROWS, *base.needs])
    if not task.per_class:
        needs.pop("confusion", None)  # The cells of one table say it all.

    def family(measuring: Measuring) -> dict[str, Estimate]:
        under = partial(Totals.weighed_by, tag=tag)
        totals, side = under(measuring.totals), int(base.source != "traffic")
        rows, kept = (int(it.coverage.rows[side]) if it.coverage else 0 for it in (measuring.totals, totals))
        if rows and not kept:
            return {own.name: Estimate(None, reason=f"no row's {own.weight_by} is a number above 0")}
        weighed = measuring._replace(
            totals=totals, wanted={base.name: base}, reference=lambda: under(measuring.reference())
        )
        if (found := base.family(weighed).get(base.name)) is None:
            return {}
        found = _with_a_heavy_row(found, base, measuring.task, totals)
        if kept < rows and not found.note:
            found = replace(found, note=f"of the {kept:,} of {rows:,} rows whose {own.weight_by} is above 0")
        return {own.name: found}

    return replace(
        base,
        name=own.name,
        explanation=f"{base.name}, weighted by {own.weight_by}. {base.explanation}",
        needs=tuple(weighed_by(name, tag) for name in needs),
        family=family,
        terms=None,
        dominated=lambda totals: base.dominated(totals.weighed_by(tag)),
        of_class=False,
        own=own,
    )


def _with_a_heavy_row(found: Estimate, base: Metric, task: Task, totals: Totals) -> Estimate:
    """Sampling weights are known by design, but amounts have a tail that a sample mostly lacks."""
    cells = totals.class_cells
    if base.source != "classes" or not cells or found.value is None or found.low is None or not found.high:
        return found
    name = base.name.removesuffix("_macro").removesuffix("_micro")
    weights, (least, most) = cells.weights[:, 0], value_range(name)
    heavy = _UNSEEN_WEIGHT * cells.squares[:, 0] / weights
    if task.per_class or name not in FORMULAS:
        share = _UNSEEN_WEIGHT * cells.squares[:, 0].sum() / weights.sum() ** 2
        moves = np.nan_to_num((np.array([least, most]) - found.value) * share / (1 + share), posinf=0)
    else:
        heavy = np.fmax(heavy, np.fmax(heavy[[2, 3, 0, 1]], 0))  # like the others of its true class
        moves = np.nan_to_num(FORMULAS[name](*(weights[:, None] + np.diag(heavy))) - FORMULAS[name](*weights))
    low = found.value - _UNSEEN_SPREAD * math.hypot(found.value - found.low, min(moves.min(), 0))
    high = found.value + _UNSEEN_SPREAD * math.hypot(found.high - found.value, max(moves.max(), 0))
    return replace(found, low=max(low, least), high=min(high, most))
