"""Dependence between inputs: each one's score times those of its most correlated partners."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.reference.cells import Scores, on_grid

_MOST = 3
_WEAKEST = 0.25
_CLIP = 2.0


class Partners(msgspec.Struct, frozen=True):
    """With several partners, an input that breaks away loses them all while each of them loses only one."""

    lines: Ints
    others: Ints
    """Lines by partners, the closest first."""
    signs: Scores
    """Zero for a place that no partner fills."""
    correlations: Floats
    means: Scores

    def products(self, scores: Scores, present: Flags) -> Scores:
        clipped = scores.clip(-_CLIP, _CLIP)
        together = np.zeros((len(self.lines), scores.shape[1]), np.float32)
        for others, signs in zip(self.others.T, self.signs.T, strict=True):
            together += clipped[others] * signs[:, None]
        together *= clipped[self.lines]
        together -= self.means[:, None]
        if not present.all():
            together *= present[self.lines] & present[self.others].all(axis=1)
        return together


def fit_partners(scores: Scores, present: Flags, eligible: Flags) -> Partners:
    correlations = _correlations(scores) * np.outer(eligible, eligible)
    np.fill_diagonal(correlations, 0)
    closest = np.argsort(-np.abs(correlations), axis=1, kind="stable")[:, :_MOST]
    found = np.take_along_axis(correlations, closest, axis=1)
    # A partner chosen for a chance correlation would soon seem to have left.
    lagged = np.einsum("ij,ij->i", scores[:, 1:], scores[:, :-1]) / np.maximum(
        np.square(scores).sum(axis=1), 1
    )
    shared = (lagged[:, None] * lagged[closest]).clip(0, 0.95)
    chance = 5 * np.sqrt((1 + shared) / (1 - shared) / max(1, scores.shape[1]))
    real = np.abs(found) > np.maximum(_WEAKEST, chance.clip(max=0.9))
    lines = np.flatnonzero(real[:, :1].any(axis=1))
    others = np.where(real, closest, np.arange(len(scores))[:, None])[lines]
    signs = (np.sign(found) * real)[lines].astype(np.float32)
    raw = Partners(lines, others, signs, found[lines], np.zeros(len(lines), np.float32))
    complete = (present[lines] & present[others].all(axis=1)).sum(axis=1)
    means = raw.products(scores, present).sum(axis=1, dtype=np.float64) / np.maximum(complete, 1)
    return msgspec.structs.replace(raw, means=on_grid(means, 4096))


def _correlations(scores: Scores) -> Floats:
    moments = (scores @ scores.T).astype(np.float64)
    sizes = np.sqrt(moments.diagonal()).clip(1e-9)
    result: Floats = moments / np.outer(sizes, sizes)
    return result
