"""A sample drawn with unequal probabilities, and what it is worth beside a uniform one.

The estimates are prediction-powered: mean(λf + (y - λf) drawn/π), for controls f whose totals over all rows
are known. With λ tuned as in PPI++, that equals a weighted mean of y alone (Deville and Särndal 1992). So one
set of weights serves every metric, each with its own λ, and controls that predict nothing get a λ near 0.
"""

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.intervals import MIN_EVENTS, Numbers

_ROWS_A_CONTROL = 10
_LARGEST_ADJUSTMENT = 4


class Weighted:
    def __init__(
        self, probabilities: Floats, controls: Floats, totals: Floats, inside: Flags, units: Ints | None
    ) -> None:
        """`controls` is rows by controls. All rows tune the weights; those `inside` are described."""
        plain = 1 / probabilities
        root = np.sqrt(plain * (plain - 1))
        usable = (np.count_nonzero(controls * root[:, None], axis=0) >= _ROWS_A_CONTROL) & (
            len(plain) >= MIN_EVENTS
        )
        basis, sizes, axes = np.linalg.svd(root[:, None] * controls[:, usable], full_matrices=False)
        kept = sizes > 1e-6 * sizes.max(initial=0)
        self._basis = basis[:, kept]
        gap = axes[kept] @ (totals - plain @ controls)[usable] / sizes[kept]
        adjusted = plain + root * (self._basis @ gap)
        weights = adjusted.clip(np.maximum(plain / _LARGEST_ADJUSTMENT, 1), plain * _LARGEST_ADJUSTMENT)
        # A fit lies nearer to its own rows than to the others, by their leverage.
        leverage = np.minimum((self._basis**2).sum(1), 0.9)
        self._stretch = (weights / plain) ** 2 / (1 - leverage)
        self._root, self._inside = root, inside
        self._units = None if units is None else _numbered(units[inside])
        self.weights: Floats = weights[inside]

    @property
    def typical_weight(self) -> float:
        """That of the average row described (Kish)."""
        return float(self.weights @ self.weights / self.weights.sum())

    def variance(self, influence: Floats) -> Floats:
        """Of the weighted sum of each column of `influence`, which has a row for each row inside.

        Beside the chance in the draw, it holds the chance in which rows came, as every other interval does.
        """
        scaled = np.zeros((len(self._inside), influence.shape[1]))
        scaled[self._inside] = self._root[self._inside, None] * influence
        residuals = scaled - self._basis @ (self._basis.T @ scaled)
        return np.asarray(
            self._stretch @ residuals**2 + self.weights @ influence**2 + self._within_units(influence)
        )

    def effective_weight(self, values: Floats) -> float:
        """How many rows each row of an equally good uniform sample would stand for, for the mean of `values`.

        Heavy tails make the measured one too hopeful, so it is never taken to be below the typical weight.
        """
        deviations = values / (np.abs(values).max() or 1)
        deviations = deviations - np.average(deviations, weights=self.weights)
        spread = self.weights @ deviations**2
        measured = self.variance(deviations[:, None])[0] / spread if spread > 0 else 1
        return max(float(measured), self.typical_weight)

    def _within_units(self, influence: Floats) -> Numbers:
        if self._units is None:
            return 0
        terms = self.weights[:, None] * influence
        sums = np.zeros_like(terms)
        np.add.at(sums, self._units, terms)
        return np.maximum((sums**2).sum(0) - (terms**2).sum(0), 0)


def _numbered(units: Ints) -> Ints:
    """A row without a unit is one by itself."""
    distinct = np.where(units < 0, -1 - np.arange(len(units)), units)
    return np.unique(distinct, return_inverse=True)[1]


def is_selective(answered: Flags, controls: Floats) -> bool:
    """Whether the rows that were answered differ from the others, in some control, far beyond chance."""
    share = answered.mean()
    deviations = controls - controls.mean(0)
    # Ranks, because a few risky rows would make the normal approximation a poor one.
    for column in deviations.T:
        ordered = np.sort(column)
        column[:] = np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right") - len(column)
    noise = np.sqrt(share * (1 - share) * (deviations**2).sum(0))
    allowance = np.abs(deviations).max(0)  # for one row more or less
    return bool((np.abs(answered @ deviations) > 3.5 * noise + allowance).any())
