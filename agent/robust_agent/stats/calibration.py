"""From a score to the chance that its class is the true one, as learned on the reference.

A logistic regression on a linear spline of the log-odds, whose bends are penalised. Unlike an isotonic fit,
it does not take the reference's noise for a pattern.
"""

import numpy as np
from msgspec import Struct

from robust_agent.arrays import Flags, Floats, Ints
from robust_agent.stats.score_table import ScoreTable, coarse_bits, coarsened

_KNOTS = np.array([-12, -8, -5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5, 8, 12])
_FARTHEST = 20
# On the intercept, the slope, the step at the model's decision, and each bend.
_PENALTIES = np.array([0.5, 0.05, 10, *[20] * len(_KNOTS)])


class Calibration(Struct, frozen=True):
    weights: np.ndarray
    """Columns by terms; zero leaves a score as it is."""
    support: np.ndarray
    """Columns by stretch between knots: the reference's rows, counted as independent ones."""
    accuracy: float
    """On the reference; for multilabel, of single labels."""


def _terms(log_odds: Floats, predicted: Flags) -> Floats:
    # Each bend faces away from zero, so that it leaves the middle alone.
    bends = np.maximum((log_odds - _KNOTS[:, None]) * np.where(_KNOTS < 0, -1, 1)[:, None], 0)
    return np.vstack([np.ones_like(log_odds), log_odds, predicted, bends])


def _sigmoid(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _log_odds(table: ScoreTable) -> Floats:
    return table.log_odds.clip(-_FARTHEST, _FARTHEST)


def fit(table: ScoreTable, design_effect: float, accuracy: float) -> Calibration:
    table = coarsened(table, coarse_bits(table.columns))
    ends = np.searchsorted(table.column, np.arange(1, table.columns))
    series = (_log_odds(table), table.predicted, table.positive, table.entries.counts / design_effect)
    columns = zip(*(np.split(values, ends) for values in series), strict=True)
    weights = np.array([_fit_column(*column) for column in columns])
    return Calibration(weights, _by_stretch(table) / design_effect, accuracy)


def _fit_column(log_odds: Floats, predicted: Flags, positive: Flags, counts: Floats) -> Floats:
    """Newton's method. It starts from a flat curve, from which its steps do not overshoot."""
    terms = _terms(log_odds, predicted)
    weights = np.zeros(len(terms))
    weights[1] = -1
    for _ in range(50):
        chance = _sigmoid(log_odds + weights @ terms)
        gradient = terms @ (counts * (positive - chance)) - _PENALTIES * weights
        step = np.linalg.solve(
            (terms * (counts * chance * (1 - chance))) @ terms.T + np.diag(_PENALTIES), gradient
        )
        weights += step
        if gradient @ step < 1e-6:
            break
    return weights


def chances(calibration: Calibration, table: ScoreTable) -> Floats:
    """For each entry of the table."""
    log_odds = _log_odds(table)
    return _sigmoid(
        log_odds + np.vecdot(calibration.weights[table.column], _terms(log_odds, table.predicted).T)
    )


def supporting_rows(calibration: Calibration, table: ScoreTable) -> Floats:
    """By column: what the reference is worth for these scores. Less, where it had few like them."""
    counts = _by_stretch(table)
    shares = counts / counts.sum(1, keepdims=True)
    rows: Floats = 1 / (shares**2 / (calibration.support + 0.5)).sum(1)
    return rows


def _by_stretch(table: ScoreTable) -> Floats:
    stretches = len(_KNOTS) + 1
    places: Ints = table.column * stretches + np.searchsorted(_KNOTS, table.log_odds)
    return (
        np.bincount(places, table.entries.counts, table.columns * stretches)
        .reshape(-1, stretches)
        .astype(float)
    )
