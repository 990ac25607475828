"""Intervals for the metrics of a two-by-two table, for many tables at once."""

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import Bounded, Numbers, proportion, tail_allowance
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.clustering import (
    ratio_effect,
    residual_variance,
    share_effect,
    time_effect,
    weighted_share,
    with_unseen,
)
from robust_agent.metrics.counts import COMPOSITES, FORMULAS, SHARES, f1_from_jaccard, value_range

FEW_EVENTS = 10

ABOVE, BELOW = np.array(list(SHARES.values()), float).transpose(1, 0, 2)
_SIDES = np.array([ABOVE, BELOW - ABOVE])
SHARE_PLACE = {name: place for place, name in enumerate(SHARES)}
_RANGES = np.array([value_range(name) for name in COMPOSITES]).T[..., None]
_RATIOS = np.isinf(_RANGES[1])
_FRAGILE = _RATIOS | np.isin(list(COMPOSITES), ["mcc", "cohen_kappa", "confusion_entropy"])[:, None]

# Prevalence, recall and specificity: all at their values, then each in turn at its two bounds.
_WHICH_BOUND = np.array([[0, 1, 2, 0, 0, 0, 0], [0, 0, 0, 1, 2, 0, 0], [0, 0, 0, 0, 0, 1, 2]])


def share_effects(cells: Counts, group_cells: Counts | None, z: float) -> Floats:
    """The design effect of units on each of SHARES, by column."""
    if group_cells is None:
        return np.ones((len(SHARES), cells.powers.shape[-1]))
    groups = np.tensordot(_SIDES, group_cells.weights, 1)
    return np.asarray(share_effect(groups, Counts(_SIDES @ cells.powers[:, None]), z))


def pooled_effects(row_cells: Moments, z: float) -> tuple[Floats, Floats]:
    """For SHARES pooled over labels: the design effect of one row's labels, and that of one unit's rows."""
    above, below = (np.pad(side, ((0, 0), (0, 1))) for side in (ABOVE, BELOW))
    share = above @ row_cells.mean / (below @ row_cells.mean)
    labels = row_cells.mean[:4].sum()
    within_rows = residual_variance(row_cells, above, below) / (share * (1 - share))
    within_rows = np.where(np.isfinite(within_rows), within_rows.clip(1, labels), labels)
    return within_rows, ratio_effect(row_cells, above, below, z)


def time_effects(table: Counts, wander: Floats | None, z: float) -> Numbers:
    """What time adds to `share_effects`."""
    return time_effect(wander, BELOW @ table.weights, BELOW @ table.squares, z)


def table_metrics(
    table: Counts, units: Floats, z: float, time: Numbers = 0, *, composites: bool = True
) -> dict[str, Bounded]:
    """`table` is TP, FP, FN and TN by column; `units` is as from `share_effects`."""
    cells, squares, effects = table.weights, table.squares, units + time
    weights, trials = np.ones_like(cells), BELOW @ cells
    if not table.weighted:
        shares = of_rows = proportion(ABOVE @ cells / trials, trials / effects, z)
    else:
        # How heavy a row is may be chosen by its prediction, so an unseen one is like those predicted alike.
        usual = ((squares[::2] + squares[1::2]) / (cells[::2] + cells[1::2])).repeat(2, 0)
        usual = np.where(usual > 0, usual, squares.sum(0) / cells.sum(0))
        more, more_squares = with_unseen(cells, squares, usual)
        sums, summed_squares = _SIDES @ cells, _SIDES @ squares
        allowed = np.fmax(summed_squares / sums, _SIDES @ more_squares / (_SIDES @ more))
        shares = weighted_share(sums, summed_squares, allowed, effects, z)
        weights = np.fmax(squares / cells, more_squares / more)
        trials = BELOW @ (cells / weights)
        of_rows = proportion(ABOVE @ (cells / weights) / trials, trials / effects, z)
    metrics = dict(zip(SHARES, shares.swapaxes(0, 1), strict=True))
    metrics["f1"] = f1_from_jaccard(metrics.pop("jaccard"))
    if not composites:
        return metrics
    # A unit that is hard in one class tends to be hard in the other: then its errors add up.
    together = effects[SHARE_PLACE["accuracy"]] / effects[1:3].mean(0)
    found = _composites(cells, weights, of_rows[:, :3], together.clip(1, 2), z)
    # With few events under them these are biased, and often defined only by luck.
    found[1:] = np.where(_FRAGILE & ((trials / units)[1:3].min(0) < FEW_EVENTS), np.nan, found[1:])
    return metrics | dict(zip(COMPOSITES, found.swapaxes(0, 1), strict=True))


def _composites(cells: Floats, weights: Floats, shares: Bounded, inflation: Floats, z: float) -> Bounded:
    """Prevalence, recall and specificity fix the table and are independent. Move each to its bounds, and add
    the squares of what that does to the metric: the delta method, but sound when a cell is small or empty.

    `shares` are those of the rows, of which each in a cell has that cell's weight.
    """
    prevalence, recall, specificity = shares[_WHICH_BOUND, np.arange(3)[:, None]]
    tp, tn = prevalence * recall, (1 - prevalence) * specificity
    tables = np.array([tp, (1 - prevalence) * (1 - specificity), prevalence * (1 - recall), tn])
    tables *= weights[:, None]
    tables[:, 0] = cells
    results = np.array([formula(*tables) for formula in COMPOSITES.values()])
    value = results[:, 0]
    logged = _RATIOS & (results > 0).all(1)
    moves = np.where(logged[:, None], np.log(results / value[:, None]), results - value[:, None])
    moves = moves[:, 1:].reshape(len(results), 3, 2, -1)
    reach = np.array([moves.min(2).clip(None, 0), moves.max(2).clip(0)])
    inflation = inflation * tail_allowance(np.abs(reach).swapaxes(2, 3), z)
    steps = np.sqrt((reach**2).sum(2) * inflation) * np.array([-1, 1])[:, None, None]
    bounds = np.where(logged, value * np.exp(steps), value + steps).clip(*_RANGES)
    return np.concatenate([value[None], bounds])


def pooled_exclusive(accuracy: Bounded, classes: int) -> dict[str, Bounded]:
    """With one class a row, the pooled table follows from the accuracy alone."""
    right = np.append(accuracy[0], np.linspace(accuracy[1], accuracy[2], 9))
    table = (right, 1 - right, 1 - right, classes - 2 + right)
    results = np.array([formula(*table) for formula in FORMULAS.values()])
    return dict(zip(FORMULAS, np.array([results[:, 0], results.min(1), results.max(1)]).T, strict=True))
