"""What a surrogate learns of each task's answers, and how likely an outcome is beside its output.

An output is logits, or a squashed number: rows by columns, perhaps with candidates as a first axis.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.causes.network import Singles
from robust_agent.core.arrays import Floats, Rows
from robust_agent.metrics.losses import probabilities
from robust_agent.tasks import Task

_SQUASH = 3
_FREEDOM, _MEAN_SIZE = 6, 0.9186
"""Errors are taken to follow Student's t, which has this mean size."""


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: Floats | float = 0.0
    noise: float = 1.0


class Outputs(ABC):
    def __init__(self, task: Task, then: Rows) -> None:
        self.task = task

    @abstractmethod
    def targets(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def link(self, output: Singles) -> Singles:
        """On the targets' scale."""

    @abstractmethod
    def answered(self, rows: Rows, output: Singles) -> Rows:
        """The rows as if the model had given this output."""

    @abstractmethod
    def _log_chances(self, output: Singles, rows: Rows, by: Calibration) -> Singles: ...

    @abstractmethod
    def _centred(self, output: Singles, rows: Rows, weights: Floats, by: Calibration) -> Calibration:
        """With a shift at which the outcomes are nearer to what is expected, on the whole."""

    def learn(self, output: Singles, then: Rows) -> None:  # noqa: B027
        """From the labelled rows of the reference."""

    def log_chances(self, candidates: Singles, rows: Rows, by: Calibration) -> Floats:
        """Of each row's outcome, under each candidate."""
        return self._log_chances(candidates, rows, by).astype(np.float64)

    def likelihood(self, candidates: Singles, rows: Rows, by: Calibration) -> Floats:
        """Its logarithm, where any one of the candidates is as likely to be the true output."""
        each = self.log_chances(candidates, rows, by)
        return np.asarray(
            each[0] if len(each) == 1 else np.log(np.exp(each - (top := each.max(0))).mean(0)) + top
        )

    def calibrated(self, candidates: Singles, rows: Rows, weights: Floats, start: Calibration) -> Calibration:
        def fit(by: Calibration) -> float:
            return float(weights @ self.likelihood(candidates, rows, by))

        best, most = start, fit(start)
        for step in (3, 3, 1.7, 1.3, 1.12):
            for slope, noise in ((1, 1), (step, 1), (1 / step, 1), (1, step), (1, 1 / step)):
                tried = Calibration(best.slope * slope, best.shift, best.noise * noise)
                tried = self._centred(candidates, rows, weights, tried) if noise == 1 else tried
                if (found := fit(tried)) > most:
                    best, most = tried, found
        return best


class Numbers(Outputs):
    def __init__(self, task: Task, then: Rows) -> None:
        super().__init__(task, then)
        self._centre, self._unit = float(np.median(then.predicted)), float(then.predicted.std()) or 1.0
        self._sizes = np.zeros(1), np.ones(1)

    def targets(self, rows: Rows) -> Floats:
        """Squashed, or the wild answers to a broken input would be all that is learned."""
        return np.asarray(_SQUASH * np.arcsinh(self._standard(rows.predicted) / _SQUASH)[:, None])

    def link(self, output: Singles) -> Singles:
        return output

    def answered(self, rows: Rows, output: Singles) -> Rows:
        return replace(rows, predicted=self._plain(output).astype(float) * self._unit + self._centre)

    def learn(self, output: Singles, then: Rows) -> None:
        """How the errors' size goes with the prediction's."""
        predicted = self._plain(output)
        sizes = np.abs(self._standard(then.outcome) - predicted)
        parts = np.array_split(np.argsort(predicted), np.clip(len(sizes) // 150, 1, 8))
        typical = np.array([sizes[part].mean() for part in parts]) / _MEAN_SIZE
        self._sizes = np.array([predicted[part].mean() for part in parts]), np.maximum(typical, 0.02)

    def _log_chances(self, output: Singles, rows: Rows, by: Calibration) -> Singles:
        predicted = self._plain(output)
        size = by.noise * np.interp(predicted, *self._sizes)
        error = (self._standard(rows.outcome) - by.slope * predicted - by.shift) / size
        return np.asarray(-np.log(size) - (_FREEDOM + 1) / 2 * np.log1p(error**2 / _FREEDOM))

    def _centred(self, output: Singles, rows: Rows, weights: Floats, by: Calibration) -> Calibration:
        errors = self._standard(rows.outcome) - by.slope * self._plain(output).mean(0)
        return by._replace(
            shift=float(np.average(errors.clip(*np.quantile(errors, [0.05, 0.95])), 0, weights))
        )

    def _standard(self, values: Floats) -> Floats:
        return ((values - self._centre) / self._unit).clip(-1e12, 1e12)

    def _plain(self, output: Singles) -> Singles:
        return np.asarray(_SQUASH * np.sinh(output[..., 0].clip(-80, 80) / _SQUASH))


class Classes(Outputs):
    """Each column is decided by itself, or, of several classes, the highest wins."""

    def __init__(self, task: Task, then: Rows) -> None:
        super().__init__(task, then)
        self.compete = task.exclusive and task.per_class
        self._thresholds = np.full(task.columns, 0.5)
        if not self.compete:
            pairs = zip(self.targets(then).T, self.flags(then.predicted).T, strict=True)
            self._thresholds = np.array([_threshold(chances, chosen) for chances, chosen in pairs])

    def targets(self, rows: Rows) -> Floats:
        flags = self.flags(rows.predicted).astype(float)
        return flags if rows.scores is None else np.where(np.isnan(its := self.chances(rows)), flags, its)

    def chances(self, rows: Rows) -> Floats:
        """Of rows that have scores."""
        assert rows.scores is not None
        chances = probabilities(self.task, rows.scores.reshape(len(rows), -1)).yes.T
        return chances / chances.sum(1, keepdims=True) if self.compete else chances

    def answers(self, flags: np.ndarray) -> np.ndarray:
        """The inverse of `flags`."""
        if not self.task.per_class:
            return np.asarray(flags[:, 0] == self.task.positive, np.int64)
        return flags.argmax(1) if self.compete else flags

    def link(self, output: Singles) -> Singles:
        if not self.compete:
            return np.asarray(1 / (1 + np.exp(-output.clip(-30, 30))))
        odds = np.exp((output - output.max(-1, keepdims=True)).clip(-60))
        return np.asarray(odds / odds.sum(-1, keepdims=True))

    def answered(self, rows: Rows, output: Singles) -> Rows:
        chances = self.link(output.astype(float))
        predicted = self.answers(chances if self.compete else chances >= self._thresholds)
        scores = output.astype(float) if self.task.logits else chances
        logged = None if rows.scores is None else np.asarray(scores.reshape(rows.scores.shape), np.float64)
        return replace(rows, predicted=predicted, scores=logged)

    def _log_chances(self, output: Singles, rows: Rows, by: Calibration) -> Singles:
        chances, flags, chance = self._calibrated(output, by), self.flags(rows.outcome), self._at_random(by)
        if self.compete:
            return np.asarray(np.log((chances * flags).sum(-1) * (1 - chance) + chance / flags.shape[1]))
        return np.asarray(np.log(np.where(flags, chances, 1 - chances) * (1 - chance) + chance / 2).sum(-1))

    def _centred(self, output: Singles, rows: Rows, weights: Floats, by: Calibration) -> Calibration:
        chances, chance = self._calibrated(output, by), self._at_random(by)
        expected = chances.mean(0) * (1 - chance) + chance / (chances.shape[-1] if self.compete else 2)
        surplus = weights @ (self.flags(rows.outcome) - expected)
        curvature = weights @ (chances * (1 - chances)).mean(0) + weights.mean()
        return by._replace(shift=by.shift + (surplus / curvature).clip(-2, 2) / (1 + self.compete))

    def _calibrated(self, output: Singles, by: Calibration) -> Singles:
        return self.link(by.slope * output + np.asarray(by.shift, np.float32))

    def _at_random(self, by: Calibration) -> float:
        """The share of the outcomes that have nothing to do with the output."""
        return by.noise**2 / (50 + by.noise**2)

    def flags(self, answers: np.ndarray) -> np.ndarray:
        if not self.task.exclusive:
            return answers
        return np.asarray(
            answers[:, None] == (np.arange(self.task.columns) if self.compete else self.task.positive)
        )


def outputs_for(task: Task, then: Rows) -> Outputs | None:
    """None if its answers are neither numbers nor classes."""
    if task.numeric:
        return Numbers(task, then)
    return Classes(task, then) if task.exclusive or task.per_class else None


def _threshold(chances: Floats, chosen: np.ndarray) -> float:
    """The one that chooses as many."""
    ranked = np.concatenate([[0], np.sort(chances), [1]])
    place = len(chances) - np.count_nonzero(chosen)
    return float(ranked[place : place + 2].mean())
