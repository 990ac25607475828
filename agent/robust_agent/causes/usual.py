"""How the inputs were distributed then: each by itself, and beside the others (a Gaussian copula)."""

from collections.abc import Callable, Collection
from functools import cached_property
from statistics import NormalDist

import numpy as np

from robust_agent.causes.scopes import Scope
from robust_agent.causes.table import Sample, Table, commonest, places_in
from robust_agent.core.arrays import Floats, Ints

_ROWS, _KNOTS, _LEVELS, _MOST_WITNESSES = 8000, 100, 24, 40
_RIDGE = 0.01
_PIECES = (6, 12, 24, 48)
_FEWEST_ROWS = 40
MOST_CATEGORIES = 40


class Margin:
    """One numeric input's normal scores."""

    def __init__(self, values: Floats) -> None:
        known = values[~np.isnan(values)]
        self.sorted = np.sort(known) if len(known) else np.zeros(1)
        self.spread = float(self.sorted.std()) or abs(float(self.sorted[0])) or 1.0
        self.low, self.high = float(self.sorted[0]), float(self.sorted[-1])
        shares = np.array([NormalDist().cdf(score) for score in np.linspace(-4, 4, _KNOTS)])
        self._knots = np.unique(self.at(shares))
        ranks = sum(np.searchsorted(self.sorted, self._knots, side) for side in ("left", "right"))
        self._scores = np.array(
            [NormalDist().inv_cdf(its) for its in np.asarray(ranks) / 2 / len(self.sorted)]
        )

    @property
    def level_and_spread(self) -> tuple[float, float]:
        """Mean and standard deviation, which a few wild values do not move."""
        tamed = self.sorted.clip(*self.at(np.array([0.02, 0.98])))
        tamed = tamed if tamed.std() else self.sorted
        return float(tamed.mean()), float(tamed.std())

    def at(self, shares: Floats) -> Floats:
        return np.take(self.sorted, (shares * len(self.sorted)).astype(np.int64), mode="clip")

    def scores(self, values: Floats) -> Floats:
        beyond = (values - values.clip(self.low, self.high)) / self.spread
        return np.asarray(np.interp(values, self._knots, self._scores) + np.arcsinh(beyond))

    def beyond(self, values: Floats) -> float:
        return float(np.mean((values < self.low) | (values > self.high)))

    def values(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self._scores, self._knots))


class Usual:
    def __init__(self, table: Table, matters: Collection[int]) -> None:
        """An input that has moved and that the model ignores is no witness to the others."""
        self.then = then = table.then.thinned(_ROWS)
        self.margins = {its: Margin(then.values[:, its]) for its in table.having("number")}
        self.levels = {
            its: commonest(then.values[:, its], MOST_CATEGORIES)
            for its in table.having("category", "segment")
        }
        self._times, now = table.now.times, table.now.thinned(_ROWS // 4)
        others = [its for its in (*self.margins, *self.levels) if its not in matters][:_MOST_WITNESSES]
        steady = [its for its in others if not self._has_moved(its, now)]
        self._witnesses = [its for its in (*matters, *steady) if its in self.margins or its in self.levels]
        self._lines: dict[int, tuple[Floats, Floats]] = {}
        self._norms: dict[object, tuple[Floats, Floats]] = {}

    def features(self, values: Floats) -> Floats:
        """What `expected` reads."""
        return np.hstack([np.ones((len(values), 1)), *(self._coded(its, values) for its in self._witnesses)])

    def expected(self, column: int, features: Floats) -> Floats:
        """A numeric input's normal score, as the others tell it."""
        return features @ self._line(column)[0]

    def residuals(self, column: int) -> Floats:
        """Those of then, about `expected`. NaN where it was missing."""
        return self._line(column)[1]

    def draws(self, column: int, features: Floats, shares: Floats) -> Floats:
        """Values that an input could have had in these rows, at quantiles that are by candidate and row."""
        if column in self.margins:
            residuals = self._sorted_residuals(column)
            scores = self.expected(column, features) + residuals[(shares * len(residuals)).astype(int)]
            return self.margins[column].values(scores)
        levels = self.levels[column]
        chances = (features @ self._line(column)[0]).clip(1e-4).cumsum(1)
        return np.asarray(levels[(shares[..., None] > chances / chances[:, -1:]).sum(-1)])

    def typical(self, column: int, features: Floats) -> Floats:
        """About a numeric input's mean in such rows."""
        return np.asarray(self.draws(column, features, np.array([[0.12], [0.5], [0.88]])).mean(0))

    def density(self, column: int, features: Floats) -> Callable[[Floats], Floats]:
        """Of a numeric input in such rows, up to a factor: Student's t, as its own tails are no fault."""
        spread = np.nanstd(self.then.values[:, column] - self.typical(column, self.features_then))
        typical = self.typical(column, features)
        return lambda values: (1 + ((values - typical) / spread) ** 2 / 4) ** -3.5

    def misfit(self, column: int, values: Floats, features: Floats, scope: Scope) -> Floats:
        """How unlikely these values are for a stretch of that length, by aspect, as a log density.

        The tails are Cauchy's, because real shifts happen. For a number the aspects are its level and its
        spread, by themselves and then beside the other inputs; and last, its share beyond the earlier range.
        """
        centre, swing = self._norm(column, scope)
        if column in self.levels:
            distance = np.abs(self._shares(column, values) - centre).sum()
            chance = np.sqrt(centre / len(values)).sum()
            return np.asarray(2 * np.log1p(distance**2 / (swing**2 + chance**2)))
        scores = self.margins[column].scores(values)
        found = np.append(
            _aspects(scores, scores - self.expected(column, features)), self.margins[column].beyond(values)
        )
        chance = np.array([1, 1, np.exp(2 * centre[3]), 1, 1]) / max(np.count_nonzero(~np.isnan(values)), 1)
        return np.asarray(np.log1p((found - centre) ** 2 / (swing**2 + chance)))

    def most_repeated(self, column: int, scope: Scope, value: float) -> float:
        """The largest share that one value had in a stretch of about that length.

        That an input rests at its commonest value, as light does at night, excuses no other `value`.
        """
        values = self.then.values[self.like(scope), column]
        resting = commonest(values, 1)
        values = values if value in resting else np.where(np.isin(values, resting), np.nan, values)
        parts = np.array_split(values, max(min(self._pieces(scope), len(values) // _FEWEST_ROWS), 1))
        return max(
            int(np.unique(its, return_counts=True, equal_nan=False)[1].max()) / len(its) for its in parts
        )

    def like(self, scope: Scope) -> Ints:
        """The places of the earlier rows that these are held to."""
        group = np.flatnonzero(scope.group(self.then.values))
        return group if len(group) >= _FEWEST_ROWS else np.arange(len(self.then))

    @cached_property
    def features_then(self) -> Floats:
        return self.features(self.then.values)

    @cached_property
    def _products(self) -> Floats:
        return self.features_then.T @ self.features_then

    def _coded(self, column: int, values: Floats) -> Floats:
        if column in self.margins:
            return np.nan_to_num(self.margins[column].scores(values[:, column])).clip(-5, 5)[:, None]
        return np.asarray(values[:, column, None] == self.levels[column][:_LEVELS], float)

    def _line(self, column: int) -> tuple[Floats, Floats]:
        if column not in self._lines:
            then, features = self.then.values, self.features_then
            widths = [self._coded(its, then[:1]).shape[1] for its in self._witnesses]
            others = np.append(True, np.repeat(np.array(self._witnesses) != column, widths))
            if column in self.margins:
                target = self.margins[column].scores(then[:, column])
            else:
                target = (then[:, column, None] == self.levels[column]).astype(float)
            products = self._products[others][:, others] + _RIDGE * len(then) / 10 * np.eye(others.sum())
            line = np.zeros((len(others), *target.shape[1:]))
            line[others] = np.linalg.solve(products, (features.T @ np.nan_to_num(target))[others])
            self._lines[column] = line, target - features @ line
        return self._lines[column]

    def _sorted_residuals(self, column: int) -> Floats:
        residuals = self.residuals(column)
        return np.sort(np.append(residuals[~np.isnan(residuals)], 0))

    def _shares(self, column: int, values: Floats) -> Floats:
        levels = self.levels[column]
        return np.bincount(places_in(levels, values), minlength=len(levels) + 2) / len(values)

    def _norm(self, column: int, scope: Scope) -> tuple[Floats, Floats]:
        """The aspects then, and how far those of a stretch lay from them."""
        rows = self.like(scope)
        pieces = max(min(self._pieces(scope), len(rows) // _FEWEST_ROWS), 2)
        key = column, scope.column, str(scope.value), pieces
        if key not in self._norms:
            values, parts = self.then.values[:, column], [rows, *np.array_split(rows, pieces)]
            if column in self.levels:
                centre, *each = (self._shares(column, values[part]) for part in parts)
                swing = np.sqrt(np.mean(np.abs(each - centre).sum(1) ** 2, keepdims=True))
            else:
                scores, residuals = self.margins[column].scores(values), self.residuals(column)
                centre, *each = (_aspects(scores[part], residuals[part]) for part in parts)
                each = list(np.column_stack([each, _records(values, parts[1:])]))
                centre = np.append(centre, 0)
                swing = np.sqrt(np.mean((each - centre) ** 2, 0))
            self._norms[key] = centre, swing
        return self._norms[key]

    def _pieces(self, scope: Scope) -> int:
        if self._times is None or self.then.times is None:
            return _PIECES[1]
        fitting = np.ptp(self.then.times) / max(self._times[scope.stop - 1] - self._times[scope.start], 1)
        return max((count for count in _PIECES if count <= fitting), default=_PIECES[0])

    def _has_moved(self, column: int, now: Sample) -> bool:
        before, after = (self._coded(column, its.values) for its in (self.then, now))
        moves = np.abs([after.mean(0) - before.mean(0), after.std(0) - before.std(0)])
        return bool(moves.max(initial=0) > 0.15)


def _records(values: Floats, parts: list[Ints]) -> list[float]:
    """The share of each part that lies beyond the range of all the others."""
    lows, highs = (
        np.array([its.reduce(values[part], initial=np.nan) for part in parts]) for its in (np.fmin, np.fmax)
    )
    low, high = np.sort(lows)[1], -np.sort(-highs)[1]
    return [float(np.mean((values[part] < low) | (values[part] > high))) for part in parts]


def _aspects(scores: Floats, residuals: Floats) -> Floats:
    known = ~np.isnan(scores)
    both = np.array([scores[known], residuals[known]]) if known.any() else np.zeros((2, 1))
    return np.column_stack([both.mean(1), np.log(both.std(1) + 0.02)]).ravel()
