"""Two versions of a model on the same rows."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from robust_agent.core.arrays import Rows
from robust_agent.core.estimates import Estimate, Pairing
from robust_agent.metrics.contrasts.jackknife import Jackknife, change
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import Summary, folded, summarise
from robust_agent.tasks import Task

# Two versions share their outliers, and on 200 heavy-tailed rows the interval covers only 88%.
_FEWEST_FOR_A_CORRELATION = 5_000
NO_KAPPA = Estimate(None, reason="kappa is for classes, not numbers")


@np.errstate(all="ignore")
def compare_paired(task: Task, control: Rows, candidate: Rows) -> Pairing:
    """The rows are aligned by id. Those that both versions answered count, at the control's weights."""
    both = control.answered & candidate.answered
    control, candidate = control[both], replace(candidate, weight=control.weight)[both]
    control, candidate = _essentials(control, candidate), _essentials(candidate, control)
    labelled = control.labelled & candidate.labelled
    as_truth = replace(
        candidate, outcome=control.predicted, labelled=control.answered, scores=None, outside=None
    )
    before, after = (Jackknife(task, rows[labelled], task.headline) for rows in (control, candidate))
    differences = {name: change(before, after, name) for name in task.headline}
    agreeing = folded(task, summarise(task, as_truth))
    return Pairing(len(control), int(labelled.sum()), *_agreement(task, agreeing), differences)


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
    if not task.classes:
        return measure(task, agreeing, names=["accuracy"])["accuracy"], NO_KAPPA
    names = ["accuracy", "cohen_kappa" if task.exclusive else "cohen_kappa_macro"]
    agreement, kappa = measure(task, agreeing, names=names).values()
    if agreeing.labelled and kappa.value is None:
        kappa = Estimate(None, reason="both versions always give the same class")
    elif kappa.value is not None and kappa.low is None:
        kappa = Estimate(kappa.value, reason="too few predictions of the rarer classes for an interval")
    return agreement, kappa
