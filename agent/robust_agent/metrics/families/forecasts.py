"""The metrics of predicted quantiles, and of the errors beside a baseline's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Batch, Totals, accumulator
from robust_agent.metrics.clustering import time_effect
from robust_agent.metrics.means import LARGEST_NUMBER, TOO_LARGE, Means, mean_estimate, one_row_dominates
from robust_agent.metrics.metric import Measuring, Metric, register
from robust_agent.metrics.ratios import RATIO, ratio_of
from robust_agent.tasks import Task
from robust_agent.tasks.own import Column
from robust_agent.tasks.regression import Regression

_BOTH_ERRORS = f"{RATIO}baseline"


def _forecast(task: Task) -> Regression:
    assert isinstance(task, Regression)
    return task


def _predicts(least: int) -> Callable[[Task], bool]:
    return lambda task: isinstance(task, Regression) and len(task.quantiles or ()) >= least


def _has_baseline(task: Task) -> bool:
    return isinstance(task, Regression) and bool(task.baseline)


def _quantiles(task: Task) -> tuple[str, ...]:
    return _forecast(task).quantile_fields


def _ends(task: Task) -> tuple[str, ...]:
    return _quantiles(task)[:1] + _quantiles(task)[-1:]


def _baseline(task: Task) -> tuple[str]:
    return (Column(_forecast(task).baseline or "").tag,)


def _pinball_terms(task: Task, rows: Rows) -> tuple[Floats, Floats]:
    return _forecast(task).pinball_losses(rows).clip(max=LARGEST_NUMBER), np.ones(len(rows))


def _coverage_terms(task: Task, rows: Rows) -> tuple[Floats, Floats]:
    return _forecast(task).covered(rows), np.ones(len(rows))


@np.errstate(all="ignore")
def _both_errors(task: Task, rows: Rows) -> tuple[Floats, Floats]:
    """The model's and the baseline's. Both are NaN where there is no baseline."""
    theirs = np.abs(rows.own[_baseline(task)[0]] - rows.outcome)
    ours = np.where(np.isnan(theirs), np.nan, task.errors(rows))
    return ours.clip(max=LARGEST_NUMBER), theirs.clip(max=LARGEST_NUMBER)


def _moments(batch: Batch, *variables: Floats) -> Moments | None:
    return batch.moments(np.array(variables), batch.rows.labelled & ~np.isnan(variables[0]))


@accumulator("pinball_losses", Moments, _predicts(1), reads=_quantiles)
def _pinball_losses(batch: Batch) -> Moments | None:
    return _moments(batch, _pinball_terms(batch.task, batch.rows)[0])


@accumulator("covered", Moments, _predicts(2), reads=_ends)
def _covered(batch: Batch) -> Moments | None:
    return _moments(batch, _coverage_terms(batch.task, batch.rows)[0])


@accumulator("served_crossed", Counts, _predicts(1), reads=_quantiles)
def _crossed(batch: Batch) -> Counts:
    return batch.flags((batch.served & _forecast(batch.task).crossed(batch.rows))[None])


@accumulator(_BOTH_ERRORS, Moments, _has_baseline, reads=_baseline)
def _beside_the_baseline(batch: Batch) -> Moments | None:
    return _moments(batch, *_both_errors(batch.task, batch.rows))


def _states(measuring: Measuring, name: str) -> list[Any]:
    return [getattr(measuring.totals, its) for its in measuring.wanted[name].needs]


def _labelled(totals: Totals) -> int:
    return int(totals.coverage.rows[1]) if totals.coverage else 0


def _noted(estimate: Estimate, rows: int, note: str) -> Estimate:
    """`note` has a place for the rows, and is left out if there are none."""
    told = note.replace("{}", f"{rows:,} row{'s' * (rows > 1)}", 1) if rows > 0 else None
    return replace(estimate, note="; ".join(filter(None, (estimate.note, told))) or None)


def _of_quantiles(measuring: Measuring) -> dict[str, Estimate]:
    task, found = _forecast(measuring.task), {}
    for name, fields in {"pinball_loss": _quantiles(task), "interval_coverage": _ends(task)}.items():
        if name not in measuring.wanted:
            continue
        moments, crossed = _states(measuring, name)
        left_out = f"with no {' or no '.join(fields)}" if len(fields) < 3 else "with a quantile missing"
        if estimate := mean_estimate(moments, _labelled(measuring.totals), left_out, measuring.z):
            crossing = int(crossed.rows[0]) if crossed else 0
            estimate = _noted(estimate, crossing, "the quantiles cross in {}, and are judged as logged")
            found[name] = replace(estimate, nominal=None if name == "pinball_loss" else task.nominal_coverage)
    return found


def _relative_mae(measuring: Measuring) -> dict[str, Estimate]:
    name, baseline, z = "relative_mae", _forecast(measuring.task).baseline, measuring.z
    (moments,), labelled = _states(measuring, name), _labelled(measuring.totals)
    if moments is None:
        reason = f"no labelled row has a number as its {baseline}"
        return {name: Estimate(None, reason=reason)} if labelled else {}
    bounded = ratio_of(moments, 0, 1, z).bounded(0) * (moments.scale[0] / moments.scale[1])
    if bounded[0] and (by_time := np.max(time_effect(moments.wander, 1, 1, z))):
        # Either forecast can have the bad day, so time stretches both ends by a like factor.
        reach = np.hypot(np.log(bounded[1:] / bounded[0]), z * np.sqrt(by_time))
        bounded[1:] = bounded[0] * np.exp(reach * [-1, 1])
    found = Means(moments, z).estimate(bounded, TOO_LARGE if moments.high[1] else "the baseline is exact")
    return {name: _noted(found, labelled - moments.count, f"without {{}} with no {baseline}")}


def _dominated(state: str, *variables: int) -> Callable[[Totals], bool]:
    return lambda totals: any(one_row_dominates(totals.under_its_setting(state), its) for its in variables)


register(
    Metric(
        "pinball_loss",
        "5.2.2",
        "lower",
        "Pinball loss, as a mean over the predicted quantiles.",
        "numbers",
        _predicts(1),
        ("pinball_losses", "served_crossed"),
        _of_quantiles,
        _pinball_terms,
        _dominated("pinball_losses", 0),
    )
)
register(
    Metric(
        "interval_coverage",
        "5.2.2",
        "higher",
        "Share of outcomes from the lowest predicted quantile to the highest.",
        "numbers",
        _predicts(2),
        ("covered", "served_crossed"),
        _of_quantiles,
        _coverage_terms,
        is_share=True,
    )
)
register(
    Metric(
        "relative_mae",
        "5.2.2",
        "lower",
        "Mean absolute error over the baseline's, on the same rows. Under 1 beats the baseline.",
        "numbers",
        _has_baseline,
        (_BOTH_ERRORS,),
        _relative_mae,
        _both_errors,
        _dominated(_BOTH_ERRORS, 0, 1),
        is_quotient=True,
    )
)
