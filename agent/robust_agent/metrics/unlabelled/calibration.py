"""From a score to the chance that its class is the true one, as learned on the reference.

A logistic regression on a linear spline of the log-odds. Stiff and supple fits are averaged by their
marginal likelihood (Laplace's approximation). So, unlike an isotonic fit, it does not take the reference's
noise for a pattern.
"""

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.metrics.accumulators.score_table import ScoreTable, coarse_bits, coarsened
from robust_agent.metrics.accumulators.tally import Counts

_KNOTS = np.array([-12, -8, -5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5, 8, 12])
STRETCHES = len(_KNOTS) + 1
_FARTHEST = 20
_CORNERS = np.array([-_FARTHEST, *_KNOTS, _FARTHEST])
# On the intercept and slope, and on each bend and the step at the decision: from nearly unchanged to supple.
_STIFFNESS = ((1e3, 1e4), (30, 1e3), (1, 1e4), (1, 100), (1, 10), (1, 1))
_PENALTIES = np.repeat(_STIFFNESS, [2, 1 + len(_KNOTS)], axis=1)


class Calibration(Struct, frozen=True):
    weights: np.ndarray
    """Columns by terms; zero leaves a score as it is."""
    support: np.ndarray
    """Columns by stretch between knots: the reference's rows, counted as independent ones."""
    accuracy: float
    """On the reference; where a row can have several labels, of single ones."""


def _terms(log_odds: Floats, predicted: Flags) -> Floats:
    # Each bend faces away from zero, so that it leaves the middle alone.
    bends = np.maximum((log_odds - _KNOTS[:, None]) * np.where(_KNOTS < 0, -1, 1)[:, None], 0)
    return np.vstack([np.ones_like(log_odds), log_odds, predicted, bends])


_AT_CORNERS = _terms(np.tile(_CORNERS, 2), np.repeat([False, True], len(_CORNERS)))


def _sigmoid(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def log_odds_of(table: ScoreTable) -> Floats:
    return table.log_odds.clip(-_FARTHEST, _FARTHEST)


def fit(table: ScoreTable, design_effect: float, accuracy: float) -> Calibration:
    table = coarsened(table, coarse_bits(table.columns))
    ends = np.searchsorted(table.column, np.arange(1, table.columns))
    whole = table.entries.by_key.sum()
    counts = table.entries.counts * (whole.effective / whole.weights) / design_effect
    series = (log_odds_of(table), table.predicted, table.positive, counts)
    columns = zip(*(np.split(values, ends) for values in series), strict=True)
    weights = np.array([_fit_column(*column) for column in columns])
    return Calibration(weights, _by_stretch(table).effective / design_effect, accuracy)


def _fit_column(log_odds: Floats, predicted: Flags, positive: Flags, counts: Floats) -> Floats:
    terms, sign = _terms(log_odds, predicted), np.where(positive, -1, 1)

    def cost(weights: Floats, penalties: Floats) -> float:
        return float(
            2 * counts @ np.logaddexp(0, sign * (log_odds + weights @ terms)) + penalties @ weights**2
        )

    weights, fits, costs = np.zeros(len(terms)), [], []
    for penalties in _PENALTIES:
        for _ in range(100):
            chance = _sigmoid(log_odds + weights @ terms)
            gradient = terms @ (counts * (positive - chance)) - penalties * weights
            curvature = (terms * (counts * chance * (1 - chance))) @ terms.T + np.diag(penalties)
            step, before = np.linalg.solve(curvature, gradient), cost(weights, penalties)
            if gradient @ step < 1e-3:
                break
            while cost(weights + step, penalties) > before:  # Newton overshoots where scores are saturated
                step /= 2
            weights = weights + step
        fits.append(weights)
        costs.append(before + np.linalg.slogdet(curvature)[1] - np.log(penalties).sum())
    return np.asarray(np.average(fits, 0, np.exp((min(costs) - np.array(costs)) / 2)))


def bins_of(table: ScoreTable) -> Ints:
    """For each entry, a number made of its column, whether that was predicted, and its stretch."""
    return np.asarray(
        (2 * table.column + table.predicted) * STRETCHES + np.searchsorted(_KNOTS, table.log_odds)
    )


def chances(calibration: Calibration, table: ScoreTable) -> Floats:
    """For each entry of the table."""
    return chances_at(calibration, bins_of(table), log_odds_of(table))


def chances_at(calibration: Calibration, bins: Ints, log_odds: Floats) -> Floats:
    """The spline is straight between corners, so it is worked out only there."""
    heights = (calibration.weights @ _AT_CORNERS).ravel()
    side, stretch = np.divmod(bins, STRETCHES)
    along = (log_odds - _CORNERS[stretch]) / np.diff(_CORNERS)[stretch]
    left = side * len(_CORNERS) + stretch
    return _sigmoid(log_odds + heights[left] + along * (heights[left + 1] - heights[left]))


def supporting_rows(calibration: Calibration, table: ScoreTable) -> Floats:
    """By column: what the reference is worth for these scores. Less, where it had few like them."""
    return support_for(calibration, _by_stretch(table).weights)


def support_for(calibration: Calibration, by_stretch: Floats) -> Floats:
    shares = by_stretch / by_stretch.sum(1, keepdims=True)
    rows: Floats = 1 / (shares**2 / (calibration.support + 0.5)).sum(1)
    return rows


def _by_stretch(table: ScoreTable) -> Counts:
    places: Ints = table.column * STRETCHES + np.searchsorted(_KNOTS, table.log_odds)
    sums = [np.bincount(places, by, table.columns * STRETCHES) for by in table.entries.by_key.powers]
    return Counts(np.reshape(sums, (len(sums), -1, STRETCHES)))
