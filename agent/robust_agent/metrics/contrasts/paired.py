"""Two versions of a model on the same rows."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
from msgspec import structs

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate, Pairing
from robust_agent.core.intervals import ALPHA, difference, z_score
from robust_agent.core.jackknife import lopsidedness, paired_interval, parts_of, seen_reach
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, headline, metrics_for
from robust_agent.metrics.classification import Classified
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import Summary, folded, merge, summarise, totals_of
from robust_agent.tasks import Task

# Two versions share their outliers, and on 200 heavy-tailed rows the interval covers only 88%.
_FEWEST_FOR_A_CORRELATION = 5_000


@np.errstate(all="ignore")
def compare_paired(task: Task, control: Rows, candidate: Rows) -> Pairing:
    """The rows are aligned by id. Only those that both versions answered count."""
    both = control.answered & candidate.answered
    control, candidate = (
        _essentials(control[both], candidate[both]),
        _essentials(candidate[both], control[both]),
    )
    labelled = control.labelled & candidate.labelled
    as_truth = replace(candidate, outcome=control.predicted, labelled=control.answered, scores=None)
    agreeing = folded(task, summarise(task, as_truth))
    differences = _differences(task, control[labelled], candidate[labelled], agreeing)
    return Pairing(len(control), int(labelled.sum()), *_agreement(task, agreeing), differences)


def _essentials(rows: Rows, other: Rows) -> Rows:
    """Keeps a score only where the other version has one too."""
    scores = None
    if rows.scores is not None and other.scores is not None:
        scores = np.where(np.isnan(other.scores), np.nan, rows.scores)
    unit = other.unit if rows.unit is None else rows.unit
    return Rows(rows.predicted, rows.answered, rows.outcome, rows.labelled, scores, unit=unit)


def _agreement(task: Task, agreeing: Summary) -> tuple[Estimate, Estimate]:
    if task.kind == "regression":
        correlation = measure(task, agreeing, names=["pearson"])["pearson"]
        if agreeing.labelled and correlation.value is None:
            correlation = Estimate(None, reason="one version's predictions are constant")
        elif agreeing.labelled < _FEWEST_FOR_A_CORRELATION and correlation.value is not None:
            correlation = Estimate(correlation.value, reason="too few shared rows for an interval")
        agreement = structs.replace(correlation, note="the correlation of the two versions' predictions")
        return agreement, Estimate(None, reason="kappa is for classes, not numbers")
    names = ["accuracy", "cohen_kappa_macro" if task.kind == "multilabel" else "cohen_kappa"]
    agreement, kappa = measure(task, agreeing, names=names).values()
    if agreeing.labelled and kappa.value is None:
        kappa = Estimate(None, reason="both versions always give the same class")
    elif kappa.value is not None and kappa.low is None:
        kappa = Estimate(kappa.value, reason="too few predictions of the rarer classes for an interval")
    return agreement, kappa


def _differences(task: Task, control: Rows, candidate: Rows, agreeing: Summary) -> dict[str, Estimate]:
    """Each part is summarised once, and serves every metric."""
    names, part = headline(task.kind), parts_of(len(control), control.unit)
    places = [np.flatnonzero(part == number) for number in np.unique(part)]
    (first, first_without), (second, second_without) = (
        _leave_one_out(task, [summarise(task, rows[place]) for place in places])
        for rows in (control, candidate)
    )
    before, after = measure(task, first, names=names), measure(task, second, names=names)
    differences = {name: difference(after[name], before[name]) for name in names}
    for column, name in enumerate(names):
        value = differences[name].value
        if value is None or differences[name].low is None or name in JUDGED_AS_OBSERVED:
            continue
        seen = seen_reach(second_without[:, column] - first_without[:, column], len(control))
        unseen = _unseen(task, name, first, agreeing, (before[name], after[name]))
        differences[name] = paired_interval(value, seen, unseen)
    return differences


def _leave_one_out(task: Task, parts: list[Summary]) -> tuple[Summary, Floats]:
    """The whole, and the headline metrics without each part in turn."""

    def running(some: list[Summary]) -> list[Summary]:
        return list(accumulate(some, lambda a, b: merge(task, [a, b]), initial=Summary()))

    before, after = running(parts), running(parts[:0:-1])[::-1]
    rests = (merge(task, pair) for pair in zip(before[:-1], after, strict=False))
    values = [[e.value for e in measure(task, rest, names=headline(task.kind)).values()] for rest in rests]
    return before[-1], np.array(values, float)


def _unseen(
    task: Task, name: str, control: Summary, agreeing: Summary, sides: tuple[Estimate, Estimate]
) -> float:
    """For a metric of counts, the effect of three more rows on which the versions differ."""
    if metrics_for(task.kind)[name].source != "classes":
        return max(map(lopsidedness, sides))
    cells = totals_of(task, control).cells
    assert cells is not None
    tp, fp, fn, tn = cells
    events = np.maximum(np.minimum(tp + (fp if name == "precision" else fn), fp + tn), 1)
    if name in ("accuracy", "hamming_loss"):
        events = np.array([control.labelled])
    elif name.endswith("_micro"):
        events = np.array([min(events.sum(), control.labelled)])
    effect = Classified(task, totals_of(task, agreeing), z_score(ALPHA)).error_effect
    return float(3 * effect * np.linalg.norm(1 / events) / len(events))
