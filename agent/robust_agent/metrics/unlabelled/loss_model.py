"""How large a regression's error is expected to be in each row, as learned from the reference.

This is direct loss estimation. Each of a few sets of trees learns from all but some stretches of the
reference, and is checked on those. That gives the estimate's level, and the start of its record.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Ints, Observations, Rows
from robust_agent.core.intervals import scatter
from robust_agent.core.times import DAY
from robust_agent.metrics.unlabelled.trees import Trees, grow, telling

FEWEST_LABELS = 100
ABSOLUTE, SQUARED, RELATIVE = range(3)
"""The errors that are expected."""
_FOLDS, _STRETCHES = 3, 12
_MOST_ROWS, _MOST_INPUTS, _ROWS_TO_CHOOSE = 30_000, 24, 4000
_MOST_CATEGORIES, _PRIOR_ROWS = 2000, 20
_MOST_DAYS, _SHORTEST_STRETCH = 182, 24
_WILD = 0.999
"""The trees take an error above this quantile to be no larger."""
_LEAST_SLOPE, _MOST_STEEPENING = 1.03, 2
_LARGEST = 1e60
"""In usual errors. Its fourth power is finite."""


class Sums(Struct, frozen=True, array_like=True):
    """What some rows add up to, in usual errors. The first axis is all served rows, then the labelled."""

    rows: np.ndarray
    """Their number; and under their weights 1, the outcome's expected size, the prediction and its square."""
    expected: np.ndarray
    """By error: wm and w²m², where m is what is expected of it."""
    checked: np.ndarray
    """Of the labelled rows only: WEIGHT to SQUARES of the errors over what was expected, by error."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.rows + other.rows, self.expected + other.expected, self.checked + other.checked)

    @property
    def labels(self) -> int:
        return int(self.rows[1, 0])

    def without_labels(self) -> "Sums":
        return Sums(self.rows * [[1], [0]], self.expected * [[[1]], [[0]]], 0 * self.checked)


class _Fold(Struct, frozen=True, array_like=True):
    means: list[np.ndarray]
    """For each categorical input: each category's mean error, and last that of any other."""
    trees: Trees


class _Table(NamedTuple):
    numbers: list[Floats]
    categories: list[Ints]

    def columns(self, means: list[Floats], rows: Flags | slice = slice(None)) -> list[Floats]:
        coded = (mean[codes[rows]] for mean, codes in zip(means, self.categories, strict=True))
        return [*(its[rows] for its in self.numbers), *coded]


class LossModel(Struct, frozen=True, kw_only=True):
    numeric: list[str]
    incomplete: list[str]
    """Those of them that the reference lacks in some rows."""
    categorical: dict[str, list[str]]
    ends: tuple[str, ...]
    """The lowest and the highest predicted quantile: the model's own word on its error."""
    usual: float
    """The reference's mean absolute error, in which all else is measured."""
    centre: float
    """Of its predictions."""
    folds: list[_Fold] = []
    curves: np.ndarray | None = None
    """By error: its logarithm's slope in 1, in the trees' output and in the log size of the prediction."""
    limits: np.ndarray | None = None
    """The least and the most of those three in the reference, beyond which nothing is known."""
    whole: Sums | None = None
    """Of the reference, each row judged by the trees that did not see it."""
    days: dict[int, Sums] = {}
    """Likewise, by day; or by the number of a stretch of rows, if they are not `dated`."""
    dated: bool = False
    outcomes: tuple[float, float] = (0, 0)
    """The reference's outcomes: their mean size, and their variance."""
    zeros: float = 0
    """The share of them that are 0."""

    @property
    def inputs(self) -> list[str]:
        return [*self.numeric, *self.categorical]

    @np.errstate(all="ignore")
    def expect(self, rows: Rows, inputs: Inputs) -> Floats:
        """By error and row."""
        table = self._table(rows, inputs)
        outputs = sum(its.trees.predict(table.columns(its.means)) for its in self.folds)
        return self._expected(self._terms(np.asarray(outputs) / len(self.folds), rows))

    @np.errstate(all="ignore")
    def sums(self, rows: Rows, expected: Floats, counted: Flags, *, labels_only: bool = False) -> Sums:
        weights = (counted & rows.answered) * (1.0 if rows.weight is None else rows.weight.clip(0, 1e30))
        by = np.array([weights * (not labels_only), weights * rows.labelled])
        predicted, centred = self._scaled(rows.predicted), self._scaled(rows.predicted - self.centre)
        terms = np.ones(len(rows)), np.hypot(predicted, expected[ABSOLUTE]), centred, centred**2
        errors = self.errors(rows)
        below = np.where(np.isfinite(errors), by[1] * expected, 0)
        above = np.where(below > 0, by[1] * errors, 0)
        pairs = (below, below), (below, above), (above, above)
        return Sums(
            np.column_stack([np.count_nonzero(by, 1), *(by @ its for its in terms)]),
            np.stack([by @ expected.T, by**2 @ (expected**2).T], 1),
            np.array([below.sum(1), above.sum(1), *(np.vecdot(*its) for its in pairs)]),
        )

    def errors(self, rows: Rows) -> Floats:
        """By error and row. The relative one is not finite where the outcome is 0."""
        error = self._scaled(np.abs(rows.predicted - rows.outcome))
        relative = np.minimum(error / np.abs(self._scaled(rows.outcome)), _LARGEST)
        return np.array([error, error**2, np.where(rows.outcome == 0, np.nan, relative)])

    def _scaled(self, values: Floats) -> Floats:
        return (values / self.usual).clip(-_LARGEST, _LARGEST)

    def _table(self, rows: Rows, inputs: Inputs) -> _Table:
        numbers = [rows.predicted, *(inputs.numeric[name] for name in self.numeric)]
        numbers += (np.isnan(inputs.numeric[name]) * 1.0 for name in self.incomplete)
        numbers += [rows.own[self.ends[1]] - rows.own[self.ends[0]]] if self.ends else []
        return _Table(numbers, [_places(inputs.categorical[n], its) for n, its in self.categorical.items()])

    def _terms(self, outputs: Floats, rows: Rows) -> Floats:
        size = np.log(np.hypot(self._scaled(rows.predicted), np.exp(outputs)))
        return np.array([np.ones(len(rows)), outputs, size])

    def _expected(self, terms: Floats) -> Floats:
        assert self.curves is not None and self.limits is not None
        return np.asarray(np.exp(self.curves @ terms.clip(*self.limits[..., None])))


@np.errstate(all="ignore")
def fit_loss_model(reference: Observations, quantiles: tuple[str, ...] = ()) -> LossModel | None:
    """None unless the reference has enough labelled rows, with errors that a float can square."""
    usable = reference.rows.labelled & (reference.rows.weight is None or reference.rows.weight > 0)
    if len(chosen := np.flatnonzero(usable)) < FEWEST_LABELS:
        return None
    if len(chosen) > _MOST_ROWS:
        chosen = np.sort(scatter().choice(chosen, _MOST_ROWS, replace=False))
    seen = reference[chosen]
    rows, weights = seen.rows, np.ones(len(seen)) if seen.rows.weight is None else seen.rows.weight
    weights, error = weights / weights.mean(), np.abs(rows.predicted - rows.outcome)
    target = _tamed(error)
    if not 1e-100 < (usual := float(np.average(error, weights=weights))) < 1e100:
        return None
    target /= np.average(target, weights=weights)
    numeric, categorical = _choose(seen.inputs, target, weights)
    model = LossModel(
        numeric=numeric,
        incomplete=[name for name in numeric if np.isnan(seen.inputs.numeric[name]).any()],
        categorical=categorical,
        ends=(quantiles[0], quantiles[-1]) if len(quantiles) > 1 else (),
        usual=usual,
        centre=float(np.median(rows.predicted)),
    )
    model, unseen = _cross_fitted(model, seen, target, weights)
    if not np.isfinite(unseen).all():
        return None
    every, outcomes = np.ones(len(seen), bool), model._scaled(rows.outcome)
    return replace(
        model,
        whole=model.sums(rows, unseen, every),
        days={at: model.sums(rows[its], unseen[:, its], every[its]) for at, its in _days(seen).items()},
        zeros=float(np.average(rows.outcome == 0, weights=weights)),
        dated=seen.timestamps is not None,
        outcomes=(float(np.abs(outcomes) @ weights / len(seen)), float(np.cov(outcomes, aweights=weights))),
    )


def merge_sums(parts: Iterable[dict[int, Sums] | None]) -> dict[int, Sums] | None:
    """By reference. The whole lacks them if any part does."""
    merged: dict[int, Sums] = {}
    for part in parts:
        if part is None:
            return None
        merged |= {at: merged[at] + its if at in merged else its for at, its in part.items()}
    return merged


def _cross_fitted(
    model: LossModel, seen: Observations, target: Floats, weights: Floats
) -> tuple[LossModel, Floats]:
    """With what is expected of each row by the trees that did not see it."""
    rows, table = seen.rows, model._table(seen.rows, seen.inputs)
    # By stretches, since neighbouring rows share their errors.
    held_out, folds, outputs = np.arange(len(rows)) * _STRETCHES // len(rows) % _FOLDS, [], []
    for own in held_out != np.arange(_FOLDS)[:, None]:
        sizes = zip(table.categories, model.categorical.values(), strict=True)
        means = [_means(codes[own], len(names), target[own], weights[own]) for codes, names in sizes]
        folds.append(_Fold(means, grow(table.columns(means, own), target[own], weights[own])))
        outputs.append(folds[-1].trees.predict(table.columns(means)))
    unseen, together = (
        model._terms(its, rows) for its in (np.choose(held_out, outputs), np.mean(outputs, 0))
    )
    errors = np.nan_to_num(model.errors(rows))
    curves = np.zeros((3, 3))
    for error, terms in ((ABSOLUTE, 2), (SQUARED, 2), (RELATIVE, 3)):
        curves[error, :terms] = _curve(unseen[:terms], errors[error], weights)
    # The trees' noise flattens a row's slope, but cancels in a window's mean, which would lag a shift.
    curves[:, 1] *= np.clip(_LEAST_SLOPE / max(curves[ABSOLUTE, 1], 1e-9), 1, _MOST_STEEPENING)
    # A few large errors make the squares' slope unsure. Errors that differ only in scale would double it.
    curves[SQUARED, 1] = max(curves[SQUARED, 1], curves[SQUARED, 1] / 2 + curves[ABSOLUTE, 1])
    limits = np.array([unseen.min(1), unseen.max(1)])
    model = replace(model, folds=folds, curves=curves, limits=limits)
    level = errors @ weights
    expected = model._expected(unseen)
    curves[:, 0] += np.log(level / (model._expected(together) @ weights))
    return model, expected * (level / (expected @ weights))[:, None]


def _tamed(errors: Floats) -> Floats:
    return np.minimum(errors, float(np.quantile(errors, _WILD)) or np.inf)


def _curve(terms: Floats, errors: Floats, weights: Floats) -> Floats:
    """Poisson regression. It flattens what the trees only thought they saw."""
    errors = _tamed(errors)
    mean, centre = np.average(errors, weights=weights), np.append(0, terms[1:].mean(1))
    terms, slopes = terms - centre[:, None], np.zeros(len(terms))
    for _ in range(12):
        expected = weights * np.exp(slopes @ terms)
        curvature = (terms * expected) @ terms.T + 1e-3 * np.eye(len(terms))
        slopes += np.linalg.solve(curvature, terms @ (weights * errors / mean - expected)).clip(-1, 1)
    return np.append(slopes[0] + np.log(mean) - slopes @ centre, slopes[1:])


def _choose(inputs: Inputs, target: Floats, weights: Floats) -> tuple[list[str], dict[str, list[str]]]:
    """Of many inputs, those that tell the most by themselves."""
    categories = {name: _commonest(its) for name, its in inputs.categorical.items()}
    names = [*inputs.numeric, *categories]
    if len(names) > _MOST_INPUTS:
        some = slice(None, None, len(target) // _ROWS_TO_CHOOSE + 1)

        def gain(name: str) -> float:
            if name not in categories:
                return telling(inputs.numeric[name][some], target[some], weights[some])
            codes = _places(inputs.categorical[name], categories[name])
            means = _means(codes, len(categories[name]), target, weights)
            return telling(means[codes[some]], target[some], weights[some])

        names = sorted(names, key=gain, reverse=True)[:_MOST_INPUTS]
    return [n for n in names if n not in categories], {n: categories[n] for n in names if n in categories}


def _commonest(found: Categories) -> list[str]:
    counts = np.bincount(found.codes + 1, minlength=len(found.values) + 1)[1:]
    order = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return [found.values[code] for code in order if counts[code] > 1]


def _places(found: Categories, known: list[str]) -> Ints:
    """After the known ones comes the place of a missing value, and then that of any other."""
    places = {name: place for place, name in enumerate(known)}
    return np.array([*(places.get(name, len(known) + 1) for name in found.values), len(known)])[found.codes]


def _means(codes: Ints, known: int, target: Floats, weights: Floats) -> Floats:
    above, below = (np.bincount(codes, its, known + 2) + _PRIOR_ROWS for its in (weights * target, weights))
    return np.asarray(above / below)


def _days(seen: Observations) -> dict[int, Flags]:
    if seen.timestamps is None:
        starts = np.arange(len(seen)) // max(-(-len(seen) // _MOST_DAYS), _SHORTEST_STRETCH)
    else:
        starts = seen.timestamps // DAY * DAY
    return {int(start): starts == start for start in np.unique(starts)[-_MOST_DAYS:]}
