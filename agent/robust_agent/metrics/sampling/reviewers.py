"""Agreement between reviewers (clause 5.2.4)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, proportion, z_score
from robust_agent.metrics.contrasts.paired import NO_KAPPA
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.tasks import Task

_ONE_ANSWER = "the reviewers always give the same class"


@np.errstate(all="ignore")
def between_two(task: Task, first: NDArray[Any], second: NDArray[Any]) -> tuple[Estimate, Estimate]:
    """The share of rows with the same answer, and Cohen's kappa (for labels, of all of them pooled)."""
    same = ~task.differ(first, second)
    agreement = _share(same.mean(), len(same))
    if not task.classes:
        return agreement, NO_KAPPA
    name = "cohen_kappa" if task.exclusive else "cohen_kappa_micro"
    every = np.ones(len(first), bool)
    kappa = measure(task, summarise(task, Rows(first, every, second, every)), names=[name])[name]
    return agreement, Estimate(None, reason=_ONE_ANSWER) if kappa.value is None else kappa


@np.errstate(all="ignore")
def among_all(task: Task, row: Ints, answers: NDArray[Any]) -> tuple[Estimate, Estimate]:
    """The chance that two answers for a row are the same, and Fleiss' kappa.

    `row` numbers each answer's row from 0. Rows may have different numbers of answers, from two up.
    """
    raters = np.bincount(row)
    # numpy cannot compare rows that hold objects.
    kinds = np.unique(answers, axis=None if answers.ndim == 1 else 0, return_inverse=True)[1].ravel()
    pairs, counts = np.unique(np.column_stack([row, kinds]), axis=0, return_counts=True)
    agreeing = np.bincount(pairs[:, 0], counts * (counts - 1)) / (raters * (raters - 1))
    agreement = _share(agreeing.mean(), len(raters))
    if not task.classes:
        return agreement, NO_KAPPA
    flags = answers[:, None] == np.arange(len(task.classes)) if task.exclusive else answers
    votes = np.zeros((len(raters), flags.shape[1]))
    np.add.at(votes, row, flags)
    if not task.exclusive:
        return agreement, _fleiss(np.stack([votes, raters[:, None] - votes], -1))
    return agreement, _fleiss(votes[:, None])


def _fleiss(votes: Floats) -> Estimate:
    """`votes` is rows by questions by answers. The standard error is Gwet's (2008)."""
    raters = votes.sum(-1, keepdims=True)
    agreeing = (votes * (votes - 1) / (raters * (raters - 1))).sum(-1).mean(1)
    shares = (votes / raters).mean(1)
    by_chance = shares @ shares.mean(0)
    chance, rows = by_chance.mean(), len(votes)
    kappa = (agreeing.mean() - chance) / (1 - chance)
    influence = (agreeing - 2 * (1 - kappa) * by_chance) / (1 - chance)
    # Agreement's interval, stretched by the ratio of the standard errors, has some width even at 1.
    stretch = influence.std() / agreeing.std() if agreeing.std() > 1e-9 else 1 / (1 - chance)
    plain = agreeing.mean() * (1 - agreeing.mean())
    effect = agreeing.var() / plain if agreeing.std() > 1e-9 else 1
    bounds = proportion(agreeing.mean(), rows / effect, z_score(ALPHA))
    low, high = (kappa + stretch * (bounds[1:] - bounds[0])).clip(-1, 1)
    return finite_estimate(
        kappa, low if rows >= MIN_EVENTS else np.nan, high, _ONE_ANSWER, "too few shared rows for an interval"
    )


def _share(share: float, rows: int) -> Estimate:
    return Estimate(*proportion(share, rows, z_score(ALPHA)).tolist())
