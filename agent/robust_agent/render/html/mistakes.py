"""The part of a confusion matrix that fits on a page."""

from dataclasses import dataclass

import numpy as np

from robust_agent.core.estimates import Confusion

_CLASSES_SHOWN, _MISTAKES_LISTED = 12, 5


@dataclass(frozen=True)
class Matrix:
    classes: list[str]
    counts: list[list[int]]
    totals: list[int]
    """Of each true class, with the columns that are left out."""
    commonest: list[tuple[str, str, int]]
    """The true class, the predicted one, and how often."""


def matrix(confusion: Confusion) -> Matrix:
    """With many classes, those of the pairs that are most often mistaken."""
    counts = np.array(confusion.counts)
    mistakes = (counts - np.diag(counts.diagonal())).ravel()
    cells = np.flatnonzero(mistakes)
    worst = cells[np.argsort(-mistakes[cells], kind="stable")[: _CLASSES_SHOWN**2]]
    totals = counts.sum(axis=1)
    pairs = np.column_stack(np.divmod(worst, len(counts)))
    ranked = [*pairs.ravel(), *np.argsort(-totals, kind="stable")]
    kept = sorted(list(dict.fromkeys(ranked))[:_CLASSES_SHOWN])
    return Matrix(
        [confusion.classes[place] for place in kept],
        counts[np.ix_(kept, kept)].tolist(),
        totals[kept].tolist(),
        [
            (confusion.classes[truth], confusion.classes[said], confusion.counts[truth][said])
            for truth, said in pairs[:_MISTAKES_LISTED]
        ],
    )
