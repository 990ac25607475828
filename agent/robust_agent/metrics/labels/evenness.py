"""Whether labels are spread evenly over some strata, and which strata have too few to be reweighted."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import MIN_EVENTS, Numbers, z_score

CHANCE = 0.001
"""How often one test takes random labelling for selective."""


class Spread(NamedTuple):
    """By stratum. The test goes by counts, and the factors by weights."""

    labels: Floats
    rows: Floats
    labelled: Floats
    served: Floats

    def of(self, chosen: Flags | slice) -> "Spread":
        return Spread(*(part[chosen] for part in self))

    @property
    def coverage(self) -> float:
        return float(self.labelled.sum() / self.served.sum())


class Split(NamedTuple):
    spread: Spread
    lacking: Flags
    """The strata for which their labels cannot speak."""
    coverage: Floats
    """A labelled row stands for one over this many. In a lacking stratum, for no more than anywhere else."""

    @property
    def reweights(self) -> bool:
        return bool(self.coverage.min() < self.coverage.max())

    @property
    def unknown(self) -> Floats:
        """The weight that no label stands for."""
        return np.where(self.lacking, self.spread.served - self.spread.labelled / self.coverage, 0).clip(0)

    @property
    def distance(self) -> float:
        """Between the labelled rows and all rows, in total variation: the most that a share can be off."""
        served = self.spread.served
        labelled = self.coverage * (served - self.unknown)
        return float(np.abs(labelled / labelled.sum() - served / served.sum()).sum() / 2)


def _deviance(labels: Numbers, rows: Numbers, coverage: Numbers) -> Numbers:
    """Binomial, with Yates's correction, so that many thin strata do not add up to a finding."""
    expected = rows * coverage
    seen = labels + (expected - labels).clip(-0.5, 0.5)
    sides = np.array([seen, rows - seen])
    terms = sides * np.log(sides / np.array([expected, rows - expected]))
    return 2 * np.where(np.isfinite(terms), terms, 0).sum(0)


def chi_squared(freedom: Numbers, chance: float = CHANCE) -> Numbers:
    from scipy.special import chdtri  # not for a command that measures nothing

    return chdtri(np.maximum(freedom, 1), chance)


def uneven(labels: Floats, rows: Floats, chance: float = CHANCE) -> Numbers:
    """Beyond chance, in one stratum or in all together. The last axis is the stratum."""
    if labels.shape[-1] < 2:
        return np.zeros(labels.shape[:-1], bool)
    deviance = _deviance(labels, rows, labels.sum(-1, keepdims=True) / rows.sum(-1, keepdims=True))
    in_one = deviance.max(-1) > z_score(chance / labels.shape[-1]) ** 2
    return in_one | (deviance.sum(-1) > chi_squared((rows > 0).sum(-1) - 1, chance))


def falls_short(labels: Numbers, rows: Numbers, coverage: Numbers, chance: float = CHANCE) -> Numbers:
    return (labels < rows * coverage) & (_deviance(labels, rows, coverage) > z_score(chance) ** 2)


def split(spread: Spread) -> Split | None:
    """None if the labels are spread as chance would have it."""
    if not uneven(spread.labels, spread.rows):
        return None
    labels, rows, usual = spread.labels, spread.rows, spread.labels.sum() / spread.rows.sum()
    thin, lacking = labels < MIN_EVENTS, np.zeros(len(labels), bool)
    # Thin strata that are covered alike make one stratum together.
    if uneven(labels[thin], rows[thin]):
        lacking = labels == 0
    pool = thin & ~lacking
    if labels[pool].sum() < MIN_EVENTS or uneven(labels[pool], rows[pool]):
        lowest = (labels / rows)[~thin].min(initial=usual)
        lacking |= pool & falls_short(labels, rows, np.where(labels > 0, lowest, usual))
        pool &= ~lacking
        some = labels[pool].sum()
        if some < MIN_EVENTS and falls_short(some, rows[pool].sum(), lowest if some else usual):
            lacking |= pool
    return leaving_out(spread, lacking)


def leaving_out(spread: Spread, lacking: Flags) -> Split:
    """The split in which just these strata are lacking."""
    covered = spread.of(~lacking)
    coverage = np.full(len(lacking), covered.coverage if covered.labels.any() else 1.0)
    if uneven(covered.labels, covered.rows):
        thin = ~lacking & (spread.labels < MIN_EVENTS)
        pooled, own = spread.of(thin).coverage, spread.labelled / spread.served
        if spread.labels[thin].sum() < MIN_EVENTS:
            pooled = np.fmax(pooled, own[~lacking & ~thin].min(initial=covered.coverage))
        coverage = np.where(thin, pooled, own)
        coverage[lacking] = coverage[~lacking].max()
    return Split(spread, lacking, coverage)
