"""Outcomes that the model cannot answer. Each is an error; an unknown one may yet be a typo of the answer."""

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import OUT_OF_SCOPE, UNKNOWN, Floats
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import Bounded
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import AS_IF_RIGHT, Batch, Totals, accumulator
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task

TOLERATED_NON_NUMBERS = 0.05
"""Of the outcomes. Nothing bounds the errors that they hide."""
_DECLARED, _UNKNOWN, _DECLARED_NEGATIVE = range(3)
_FN, _TN = np.eye(4)[2:, :, None]
_AT_WORST = {"recall": 0, "f1": 0, "false_negative_rate": 1}


@accumulator("outside", Counts, retroactive=True)
def _outside(batch: Batch) -> Counts | None:
    """Those out of scope; the unknown ones; of two classes, those out of scope that were called negative."""
    task, rows = batch.task, batch.rows
    if rows.outside is None or not rows.outside.any():
        return None
    declared = rows.outside == OUT_OF_SCOPE
    negative = rows.predicted != task.positive if task.exclusive and not task.per_class else False
    return batch.flags(np.array([declared, rows.outside == UNKNOWN, declared & negative]))


def outside_rows(totals: Totals) -> tuple[int, int]:
    """How many outcomes are out of scope, and how many unknown."""
    rows = np.zeros(2) if totals.outside is None else totals.outside.rows
    return round(rows[_DECLARED]), round(rows[_UNKNOWN])


def unscored_errors(totals: Totals) -> float:
    """The share of labels that are errors though the score rightly said "not positive"."""
    if totals.outside is None or totals.coverage is None or not totals.coverage.weights[1]:
        return 0
    return float(totals.outside.weights[_DECLARED_NEGATIVE] / totals.coverage.weights[1])


def without_false_misses(cells: Counts, totals: Totals) -> Counts | None:
    """Of two classes: the table in which only true positives can be missed. None if it is the same."""
    if totals.outside is None or not totals.outside.rows[_DECLARED_NEGATIVE]:
        return None
    return _plus(cells, totals.outside[_DECLARED_NEGATIVE], _TN - _FN)


def with_missed_labels(cells: Counts, totals: Totals) -> Counts:
    """The pooled table of all labels, with one more miss for each row that has a label outside them."""
    return cells if totals.outside is None else _plus(cells, totals.outside[:_DECLARED_NEGATIVE].sum(), _FN)


def _plus(cells: Counts, rows: Counts, where: Floats) -> Counts:
    powers = rows.powers if cells.weighted else rows.weights[None]
    return Counts((cells.powers + powers[:, None, None] * where).clip(0))


def macro_with_outside(
    averages: dict[str, Estimate], by_class: dict[str, Bounded], totals: Totals
) -> dict[str, Estimate]:
    """What is out of scope is one more class, which is never found.

    Unknown outcomes weigh only their share of the labels, or one typo would cost as much as a class.
    """
    if totals.outside is None or totals.coverage is None:
        return averages
    declared, unknown, _ = totals.outside.weights / totals.coverage.weights[1]
    for name, worst in _AT_WORST.items():
        classes, found = np.isfinite(by_class[name][0]).sum(), averages[f"{name}_macro"]
        kept = float((1 - unknown) * (classes / (classes + 1) if declared else 1))
        value, low, high = (
            None if end is None else worst + kept * (end - worst)
            for end in (found.value, found.low, found.high)
        )
        averages[f"{name}_macro"] = replace(found, value=value, low=low, high=high)
    return averages


def as_if_right(summary: Summary, totals: Totals) -> Summary | None:
    """The same rows, were each unknown outcome its prediction, misspelt. None if there is none."""
    if AS_IF_RIGHT not in totals.states:
        return None
    return replace(summary, totals=totals.states[AS_IF_RIGHT])


def either_way(found: dict[str, Estimate], if_right: dict[str, Estimate]) -> dict[str, Estimate]:
    """The values count unknown outcomes as errors. The intervals also hold if none is."""
    return {name: _spanning(own, if_right[name]) for name, own in found.items()}


def _spanning(own: Estimate, other: Estimate) -> Estimate:
    if own.low is None or own.high is None:
        return own
    if other.low is None or other.high is None:
        return replace(own, low=None, high=None, reason=other.reason)
    return replace(own, low=min(own.low, other.low), high=max(own.high, other.high))


def why_open(task: Task, summary: Summary, *, met: bool, shown: Estimate) -> str | None:
    """Of a goal that is undecided or seems `met`: how unknown outcomes leave it open, if they do."""
    totals = totals_of(task, summary)
    if totals.outside is None or totals.coverage is None:
        return None
    count, unknown, labelled = (
        outside_rows(totals)[1],
        totals.outside.weights[_UNKNOWN],
        totals.coverage.weights[1],
    )
    if not task.classes:
        many = unknown > TOLERATED_NON_NUMBERS * (unknown + labelled)
        return f"outcomes that are no number ({count:,}) may hide any error; correct them" if many else None
    # A stray among thousands of labels is not what leaves a wide interval open.
    if (
        met
        or shown.low is None
        or shown.high is None
        or unknown < 0.1 * labelled * min(shown.high - shown.low, 0.5)
    ):
        return None
    return (
        f"outcomes that are no class ({count:,}) may be errors or typos; "
        "correct them, or list them in `outcomes.out_of_scope`"
    )
