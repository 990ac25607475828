"""Before labels come: how the predictions have moved, and which inputs moved them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from robust_agent.causes import faults, proposals
from robust_agent.causes.bench import Bench, Trial, Tried
from robust_agent.causes.faults import Fault
from robust_agent.causes.proposals import UNUSUAL
from robust_agent.causes.scopes import Scan, Scope
from robust_agent.causes.split import Part
from robust_agent.causes.table import Sample, Table
from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA, difference
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.summary import folded, summarise
from robust_agent.metrics.time.course import Course, Timing, cluster_for
from robust_agent.metrics.time.outline import Outline, outline
from robust_agent.tasks import TASKS, Task

_MOST_CLASSES = 8
_ROWS_TRIED, _ROWS_MENDED = 2000, 8000
_LEAST = 0.2
_TOLD_BY_OTHERS, _BROKEN, _LEAP = 0.8, 0.75, 1.0


class Quantity(NamedTuple):
    """A mean over the predictions."""

    name: Literal["mean_prediction", "prediction_spread", "positive_rate", "class_share"]
    of_class: str | None
    of: Callable[[Rows], Floats]

    def mean(self, sample: Sample, rows: Rows | None = None) -> float:
        return float(np.average(self.of(sample.rows if rows is None else rows), weights=sample.weights))


def what_moved(task: Task, table: Table) -> tuple[Quantity, Estimate]:
    """The first quantity that surely changed, or else the first; with its change."""
    quantities = list(_quantities(task, table))
    changes = []
    for quantity in quantities:
        now, then = (
            _level(quantity, its, table.then, ALPHA / len(quantities)) for its in (table.now, table.then)
        )
        changes.append(change := difference(now, then))
        if change.low is not None and change.high is not None and change.low * change.high > 0:
            return quantity, change
    return quantities[0], changes[0]


def movers(bench: Bench, quantity: Quantity, change: float) -> list[Part]:
    """Largest first. Only what a real shift would hardly do is taken for a fault."""
    now = bench.table.now
    scan, features, parts = Scan(bench.table, now), bench.usual.features(now.values), []
    matter = (its for its in bench.suspects if bench.surrogate.surely_matters[its])
    found = [its for column in matter if (its := _likeliest(bench, scan, features, column))]
    whole = _trial(bench, scan.whole)
    swaps = (its for its in proposals.of_pairs(whole) if _mends_both(whole, its))
    if swap := max(swaps, key=lambda its: its.evidence, default=None):
        found = [(swap.fault, True), *(its for its in found if its[0].columns[0] not in swap.fault.columns)]
    for fault, is_fault in (*found, *((its, False) for its in proposals.of_versions(bench, now))):
        trial = Trial(bench, now, fault.scope, _ROWS_MENDED, labelled=False)
        outputs = trial.output, trial.outputs(fault.columns, trial.candidates(fault, 1))[0]
        logged, mended = (
            quantity.mean(trial.sample, bench.outputs.answered(trial.sample.rows, its)) for its in outputs
        )
        effect = (logged - mended) * float(np.average(fault.scope.of(now.values), weights=now.weights))
        if effect / change >= _LEAST:
            parts.append(
                Part(
                    "concept" if fault.form == "version" else "input" if is_fault else "mix",
                    effect,
                    fault.scope,
                    fault,
                )
            )
    return sorted(parts, key=lambda its: -abs(its.effect))


def _trial(bench: Bench, scope: Scope) -> Trial:
    return Trial(bench, bench.table.now, scope, _ROWS_TRIED, labelled=False)


def _mends_both(trial: Trial, swap: Tried) -> bool:
    first, second = swap.fault.columns
    return swap.by_inputs.sum() > 4 * UNUSUAL and all(
        trial.misfit_alone(own, other) < trial.misfit_alone(own, own) / 2 + UNUSUAL
        for own, other in ((first, second), (second, first))
    )


def _likeliest(bench: Bench, scan: Scan, features: Floats, column: int) -> tuple[Fault, bool] | None:
    """What has become of an input, if anything, and whether that is a fault."""
    now, usual = bench.table.now, bench.usual
    for fault in proposals.of_single_values(bench, scan, now, column):
        if fault.evident or (fault.form == "wild" and _stand_apart(bench, fault)):
            return fault, True
    trial = _trial(bench, proposals.scope_of(bench, scan, now, features, column))
    drawn = faults.lost("scrambled", column, trial.scope, usual, lambda its: np.ones(len(its), bool), (1, 0))
    if column in usual.levels:
        renamed = [its.fault for its in proposals.of_category(trial, column) if its.fault.evident]
        if renamed:
            return renamed[0], True
        return (drawn, False) if trial.misfit(column).sum() > UNUSUAL else None
    for crept in proposals.of_creep(bench, now, features, column, partial(_trial, bench)):
        return crept.fault, _is_wrong(_trial(bench, crept.fault.scope), crept)
    tried = (its for its in proposals.of_number(trial, column) if not its.fault.lost)
    best = max(tried, key=lambda its: its.evidence, default=None)
    return best and (best.fault, _is_wrong(trial, best))


def _stand_apart(bench: Bench, wild: Fault) -> bool:
    """Or they are only the tail of values that have all moved."""
    values, (column,) = bench.table.now.values, wild.columns
    others = values[wild.scope.of(values) & ~wild.touches(values), column]
    return wild.facts[0] < 0.5 and bench.usual.margins[column].beyond(others) < wild.facts[0] / 2


def _is_wrong(trial: Trial, tried: Tried) -> bool:
    """It is far beyond all that it ever was, or has moved where the other inputs say that it should not."""
    usual, (column,) = trial.bench.usual, tried.fault.columns
    margin, values = usual.margins[column], trial.values[:, column]
    middle = np.nanmedian(values)
    if max(middle - margin.high, margin.low - middle) > (margin.high - margin.low) / 2 > 0:
        return True
    scores = margin.scores(values)
    astray = np.nanmean(scores - usual.expected(column, trial.features)) / np.nanmean(scores)
    is_told = np.nanstd(usual.residuals(column)) < _TOLD_BY_OTHERS
    unusual = min(tried.by_inputs[0], tried.by_inputs[2])
    is_leap = abs(np.nanmean(scores)) > _LEAP and unusual > 2 * UNUSUAL
    return bool(astray > _BROKEN and (is_leap or (is_told and unusual > UNUSUAL)))


def _quantities(task: Task, table: Table) -> Iterator[Quantity]:
    then, now = table.then, table.now
    if task.numeric:
        middle = np.median(then.rows.predicted)
        yield Quantity("mean_prediction", None, lambda rows: rows.predicted)
        yield Quantity("prediction_spread", None, lambda rows: np.abs(rows.predicted - middle))
    elif not task.per_class:
        yield Quantity(
            "positive_rate",
            task.classes[task.positive],
            lambda rows: (rows.predicted == task.positive).astype(float),
        )
    else:
        shares = [
            Quantity("class_share", name, _share(task, place)) for place, name in enumerate(task.classes)
        ]
        yield from sorted(shares, key=lambda its: -abs(its.mean(now) - its.mean(then)))[:_MOST_CLASSES]


def _share(task: Task, place: int) -> Callable[[Rows], Floats]:
    return lambda rows: (rows.predicted == place if task.exclusive else rows.predicted[:, place]).astype(
        float
    )


def _level(quantity: Quantity, sample: Sample, earlier: Sample, alpha: float) -> Estimate:
    """A mean is the bias against an outcome of 0, so the one estimator gives its interval."""
    task = TASKS["regression"]()

    def rows(of: Sample) -> Rows:
        every = np.ones(len(of), bool)
        return Rows(quantity.of(of.rows), every, np.zeros(len(of)), every, weight=of.rows.weight)

    whole, timing = folded(task, summarise(task, rows(sample))), Timing()
    if sample.times is not None:
        period = cluster_for(int(np.ptp(sample.times)))

        def outlines(of: Sample) -> dict[int, Outline]:
            if of.times is None:
                return {}
            every, starts = rows(of), of.times // period * period
            return {
                int(at): outline(task, summarise(task, every[starts == at]), {})
                for at in np.unique(starts)[-56:]
            }

        before = [] if earlier is sample else list(outlines(earlier).values())
        timing = Timing(
            [Course(task, whole, period, outlines(sample), before)],
            int(sample.times[0]),
            int(sample.times[-1]) + 1,
        )
    return Evidence(task, whole, timing=timing).estimate("bias", None, alpha)
