"""Two versions of a model on the same rows."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from robust_agent.core.arrays import Ints, Rows
from robust_agent.core.estimates import Estimate, Pairing
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.contrasts.additive import additive, mean_of, weighed
from robust_agent.metrics.contrasts.jackknife import Jackknife, change
from robust_agent.metrics.contrasts.unit_sums import UnitSums, side, strays
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import Summary, folded, summarise
from robust_agent.tasks import TASKS, Task

# Two versions share their outliers, and on 200 heavy-tailed rows the interval covers only 88%.
_FEWEST_FOR_A_CORRELATION = 5_000
_GROUPS = 4096
"""Of units: enough to tell what chance gives."""
_SAME_OR_NOT = TASKS["binary"](("other", "same"))
NO_KAPPA = Estimate(None, reason="kappa is for classes, not numbers")


@np.errstate(all="ignore")
def compare_paired(task: Task, control: Rows, candidate: Rows, times: Ints | None = None) -> Pairing:
    """The rows are aligned by id. Those that both versions answered count, at the control's weights."""
    both = control.answered & candidate.answered
    control, candidate = control[both], replace(candidate, weight=control.weight)[both]
    control, candidate = _essentials(control, candidate), _essentials(candidate, control)
    labelled = control.labelled & candidate.labelled
    as_truth = replace(
        candidate, outcome=control.predicted, labelled=control.answered, scores=None, outside=None
    )
    own = (name for name, its in metrics_for(task).items() if its.own and its.source != "traffic")
    names = [*task.headline, *own]
    before, after = (Jackknife(task, rows[labelled], names) for rows in (control, candidate))
    differences = {name: change(before, after, name) for name in names}
    if times is not None:
        dated = labelled if control.weight is None else labelled & (control.weight > 0)
        differences = _over_time(task, differences, control[dated], candidate[dated], times[both][dated])
    if not (task.numeric or task.classes):
        same = ~task.differ(control.predicted, candidate.predicted)
        task, as_truth = _SAME_OR_NOT, replace(as_truth, predicted=same * 1, outcome=np.ones(len(same), int))
    agreeing = folded(task, summarise(task, as_truth))
    return Pairing(len(control), int(labelled.sum()), *_agreement(task, agreeing), differences)


def _over_time(
    task: Task, differences: dict[str, Estimate], control: Rows, candidate: Rows, times: Ints
) -> dict[str, Estimate]:
    """A metric that is no function of sums is widened as much as any that is."""
    sides = {
        name: (its.value, its.value - its.low, its.high - its.value)
        for name, its in differences.items()
        if its.value is not None and its.low is not None and its.high is not None and its.low < its.high
    }
    reaches = {name: _reach_of_time(task, name, control, candidate, times) for name in sides}
    most = max((reach / max(sides[name][1:]) for name, reach in reaches.items() if reach), default=0)
    found = dict(differences)
    for name, (value, *widths) in sides.items():
        reach = most * max(widths) if reaches[name] is None else reaches[name]
        if reach:
            below, above = (math.hypot(width, reach) for width in widths)
            found[name] = structs.replace(found[name], low=value - below, high=value + above)
    return found


def _reach_of_time(task: Task, name: str, control: Rows, candidate: Rows, times: Ints) -> float | None:
    signed = mean_of(lambda rows: rows.labelled, lambda rows: np.asarray(rows.predicted - rows.outcome))
    about = metrics_for(task)[name]
    if about.own and about.own.weights:
        signed = weighed(signed, about.own.weights.tag)
    if (metric := signed if about.plain_name == "bias" else additive(task, name)) is None:
        return None
    units = np.arange(len(times))
    units = (units if control.unit is None else np.where(control.unit < 0, units, control.unit)) % _GROUPS
    if not (usable := metric.usable(control) & metric.usable(candidate)).all():
        control, candidate, units, times = control[usable], candidate[usable], units[usable], times[usable]
    sides = []
    for rows in (control, candidate):
        (sums := UnitSums(metric)).add(units, rows, times)
        sides.append(side(sums, len(rows)))
    found = strays(*sides, paired=True)
    return found.reach(z_score(ALPHA)) if found else None


def _essentials(rows: Rows, other: Rows) -> Rows:
    """Keeps a score only where the other version has one too."""
    scores = None
    if rows.scores is not None and other.scores is not None:
        scores = np.where(np.isnan(other.scores), np.nan, rows.scores)
    unit = other.unit if rows.unit is None else rows.unit
    return replace(rows, scores=scores, unit=unit, latency=None, in_domain=None)


def _agreement(task: Task, agreeing: Summary) -> tuple[Estimate, Estimate]:
    if task.numeric:
        correlation = measure(task, agreeing, names=["pearson"])["pearson"]
        if agreeing.labelled and correlation.value is None:
            correlation = Estimate(None, reason="one version's predictions are constant")
        elif agreeing.labelled < _FEWEST_FOR_A_CORRELATION and correlation.value is not None:
            correlation = Estimate(correlation.value, reason="too few shared rows for an interval")
        agreement = structs.replace(correlation, note="the correlation of the two versions' predictions")
        return agreement, NO_KAPPA
    if task is _SAME_OR_NOT:
        return measure(task, agreeing, names=["accuracy"])["accuracy"], NO_KAPPA
    names = ["accuracy", "cohen_kappa" if task.exclusive else "cohen_kappa_macro"]
    agreement, kappa = measure(task, agreeing, names=names).values()
    if agreeing.labelled and kappa.value is None:
        kappa = Estimate(None, reason="both versions always give the same class")
    elif kappa.value is not None and kappa.low is None:
        kappa = Estimate(kappa.value, reason="too few predictions of the rarer classes for an interval")
    return agreement, kappa
