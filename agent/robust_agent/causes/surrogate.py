"""A stand-in for the model, learned from its logged inputs and answers, that can be asked "what if?"."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from robust_agent.causes.network import Network, Singles
from robust_agent.causes.outputs import Outputs
from robust_agent.causes.table import Sample, Table, commonest, places_in
from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import scatter

_ROWS, _STEPS, _HELD_OUT = 8000, 600, 6
_LEVELS, _ALL_LEVELS = 200, 600
_SQUASH = 2
_CLOSE, _HOPELESS = 0.97, 0.05
_ROWS_SHUFFLED, _IGNORED = 400, 0.01
_ROWS_AT_ONCE = 2048
"""More would not fit the processor's cache."""


class _Number:
    def __init__(self, then: Floats, pooled: Floats) -> None:
        known = [its[np.isfinite(its)] for its in (then, pooled)]
        trimmed = [its.clip(*np.quantile(its, [0.002, 0.998])) for its in known if len(its)]
        usable = next((its for its in (*trimmed, *known) if len(its) and its.std()), np.array([-1.0, 1.0]))
        self._centre, self._unit = usable.mean(), usable.std()
        self.width = 1 + int(np.isnan(pooled).any())

    def features(self, values: Floats) -> Singles:
        found, missing = np.empty((len(values), self.width), np.float32), np.isnan(values)
        found[:, -1] = missing
        found[:, 0] = np.where(
            missing, 0, _SQUASH * np.arcsinh((values - self._centre) / self._unit / _SQUASH)
        )
        return found

    def part(self, values: Floats, weights: Singles) -> Singles:
        return np.asarray(np.dot(self.features(values), weights))


class _Category:
    def __init__(self, pooled: Floats, most: int) -> None:
        self._levels = commonest(pooled, most)
        self.width = len(self._levels) + 2

    def features(self, values: Floats) -> Singles:
        return self.part(values, np.eye(self.width, dtype=np.float32))

    def part(self, values: Floats, weights: Singles) -> Singles:
        return weights[places_in(self._levels, values)]


class Surrogate:
    """It learns from the rows of now too, so it has seen how the model answers a broken input."""

    def __init__(self, table: Table, outputs: Outputs) -> None:
        self.outputs = outputs
        self.is_unscored = not outputs.task.numeric and not any(
            its.rows.scores is not None and np.isfinite(its.rows.scores).any()
            for its in (table.then, table.now)
        )
        then, now = table.then.thinned(_ROWS), table.now.thinned(_ROWS)
        self._earlier, self._is_new = len(then), table.has_new_version or table.unannounced is not None
        self._values = values = np.vstack([then.values, now.values])
        most = min(_LEVELS, max(8, _ALL_LEVELS // sum(not column.is_numeric for column in table.columns)))
        self._coders = [
            _Number(before, pooled)
            if column.is_numeric
            else _Category(pooled, 0 if column.role == "clock" else most)
            for column, before, pooled in zip(table.columns, then.values.T, values.T, strict=True)
        ]
        self._edges = np.cumsum([0, *(coder.width for coder in self._coders)])
        targets = np.vstack([outputs.targets(then.rows), outputs.targets(now.rows)]).astype(np.float32)
        self._network = Network(int(self._edges[-1]), targets.shape[1])
        self.fit, self.tells_versions = self._learn(self._features(values), targets)
        """The share of the answers' variance that it explains in rows that it has not seen; and whether it
        needs the version for that."""

    def output(self, values: Floats) -> Singles:
        return self._network.rest(self.sums(values))

    def misses(self, sample: Sample, version: float | None = None) -> Floats:
        """Each row's squared distance from the logged answer; as if another version had given it, or not."""
        values = sample.values.copy()
        values[:, -1] = values[:, -1] if version is None else version
        return np.asarray(
            ((self.outputs.link(self.output(values)) - self.outputs.targets(sample.rows)) ** 2).sum(1)
        )

    def sums(self, values: Floats, without: Sequence[int] = ()) -> Singles:
        """What all the other columns add, for `completed`."""
        features = self._features(values)
        for column in without:
            features[:, self._place(column)] = 0
        return self._network.first(features)

    def completed(self, sums: Singles, columns: Sequence[int], candidates: Floats) -> Singles:
        """The output for each of the `candidates`, which are by row and then by column."""
        found = np.empty((*candidates.shape[:2], self._network.layers[-1].shape[1]), np.float32)
        for start in range(0, len(sums), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            for output, values in zip(found, candidates, strict=True):
                whole = sums[rows]
                for column, its in zip(columns, values[rows].T, strict=True):
                    whole = whole + self._coders[column].part(
                        its, self._network.layers[0][self._place(column)]
                    )
                output[rows] = self._network.rest(whole)
        return found

    @cached_property
    def importance(self) -> Floats:
        """For each column, about the share of the answers' variance that hangs on it, then or now."""
        return np.maximum(self._shuffled(self._values), self._shuffled(self._values[: self._earlier]))

    @cached_property
    def surely_matters(self) -> Flags:
        """A loose surrogate leans a little on every column, even one that the model ignores."""
        return self.importance > max(_IGNORED, (1 - self.fit) / 2)

    def _shuffled(self, among: Floats) -> Floats:
        values, others = among[scatter().integers(len(among), size=(2, _ROWS_SHUFFLED))]
        sums, link, found = self.sums(values), self.outputs.link, []
        plain = link(self._network.rest(sums))
        for column, coder in enumerate(self._coders):
            weights = self._network.layers[0][self._place(column)]
            shuffled = sums - coder.part(values[:, column], weights) + coder.part(others[:, column], weights)
            found.append(np.mean((link(self._network.rest(shuffled)) - plain) ** 2))
        return np.asarray(np.array(found) / (2 * plain.var(0).mean() + 1e-12), float)

    def _proxies(self) -> list[int]:
        """Inputs that the model ignores, and that only tell the surrogate which rows are of now."""
        then, found = self._values[: self._earlier], []
        across, within = self._shuffled(self._values), self._shuffled(then)
        for column in np.flatnonzero((across > 0.02) & (within < _IGNORED)):
            spreads = self._values[:, column].var(), then[:, column].var()
            # A faint input that has moved very far can matter in earnest.
            if (
                len(np.unique(then[:, column])) > len(then) / 10
                and 3 * spreads[0] * within[column] < spreads[1] * across[column]
            ):
                found.append(int(column))
        return found

    def _place(self, column: int) -> slice:
        return slice(self._edges[column], self._edges[column + 1])

    def _features(self, values: Floats) -> Singles:
        return np.hstack([coder.features(its) for coder, its in zip(self._coders, values.T, strict=True)])

    def _learn(self, features: Singles, targets: Singles) -> tuple[float, bool]:
        network, link, version = self._network, self.outputs.link, self._place(len(self._coders) - 1)
        held = scatter().integers(_HELD_OUT, size=len(targets)) == 0
        is_now = np.arange(len(targets)) >= self._earlier
        sides = [(features[side], targets[side]) for side in (held & ~is_now, held & is_now)]
        variances = np.maximum.accumulate([targets[side].var(0).sum() + 1e-12 for side in (~is_now, is_now)])

        def fits() -> Floats:
            answers = [link(network.rest(network.first(x))) for x, _ in sides]
            errors = np.array(
                [((its - y) ** 2).sum(1).mean() for its, (_, y) in zip(answers, sides, strict=True)]
            )
            if self.is_unscored:
                # More cases on the border are more that it cannot call, which is no flaw of its own.
                doubts = [(its * (1 - its)).sum(1).mean() for its in answers]
                errors[1] /= max(doubts[1] / (doubts[0] + 1e-3), 1)
            return np.asarray(1 - errors / variances)

        def train(without: list[slice], steps: int) -> float:
            seen = features[~held]
            for place in without:
                seen[:, place] = network.layers[0][place] = 0
            network.train(seen, targets[~held], link, steps, lambda: fits().max() < _HOPELESS)
            return max(float(fits().min()), 0)

        # Given the version at once, it could put a broken input down to that.
        fit, proxies = train([version], _STEPS), self._proxies()
        if fit >= _CLOSE and not (proxies or self._is_new):
            return fit, False
        parameters = network.parameters.copy()
        better = train([self._place(column) for column in proxies], _STEPS * 2 // 3)
        if better > fit - 0.01 and self._shuffled(self._values)[-1] > max((1 - better) / 3, 0.001):
            return better, True
        if better < fit:
            network.parameters[:] = parameters
        return max(fit, better), False
