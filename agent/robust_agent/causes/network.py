"""A small network with two hidden layers, trained by Adam (Kingma and Ba 2015)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.intervals import scatter

Singles: TypeAlias = NDArray[np.floating[Any]]
_HIDDEN, _BATCH = (64, 48), 192
_RATE, _DECAY, _LASSO, _WARM_UP = 0.02, 0.02, 0.5, 30


class Network:
    def __init__(self, inputs: int, outputs: int) -> None:
        sizes, self._rng = (inputs, *_HIDDEN, outputs), scatter()
        self._shapes = [(above + 1, below) for above, below in pairwise(sizes)]
        self.parameters = np.zeros(sum(a * b for a, b in self._shapes), np.float32)
        self.layers = self._views(self.parameters)
        """Weights, with the biases as a last row."""
        for layer in self.layers:
            layer[:-1] = self._rng.normal(0, 0.7 / np.sqrt(len(layer)), layer[:-1].shape)

    def first(self, features: Singles) -> Singles:
        """The first layer's sums, to which each input adds its own part."""
        return np.asarray(features @ self.layers[0][:-1] + self.layers[0][-1])

    def rest(self, sums: Singles) -> Singles:
        for layer in self.layers[1:]:
            sums = np.maximum(sums, 0) @ layer[:-1]
            sums += layer[-1]
        return sums

    def train(
        self,
        features: Singles,
        targets: Singles,
        link: Callable[[Singles], Singles],
        steps: int,
        hopeless: Callable[[], bool],
    ) -> None:
        """`link` is canonical, so the gradient is its value less the target. It may give up early."""
        gradient, mean, square = (np.zeros_like(self.parameters) for _ in range(3))
        parts = self._views(gradient)
        for step, batch in enumerate(self._rng.integers(len(features), size=(steps, _BATCH)), 1):
            if step == 2 * _WARM_UP and hopeless():
                return
            seen = [features[batch]]
            for layer in self.layers[:-1]:
                seen.append(np.maximum(seen[-1] @ layer[:-1] + layer[-1], 0))
            error = link(seen[-1] @ self.layers[-1][:-1] + self.layers[-1][-1]) - targets[batch]
            for depth in reversed(range(len(parts))):
                parts[depth][:-1], parts[depth][-1] = seen[depth].T @ error, error.sum(0)
                if depth:
                    error = error @ self.layers[depth][:-1].T * (seen[depth] > 0)
            mean += 0.1 * (gradient - mean)
            square += max(0.02, 1 / step) * (gradient * gradient - square)
            rate = _RATE * min(step / _WARM_UP, 1 - step / (steps + 1))
            self.parameters -= rate * (mean / (np.sqrt(square) + 1e-6) + _DECAY * self.parameters)
            # A group lasso, so that an input which the model ignores ends with no weight at all.
            first = self.layers[0][:-1]
            first *= np.maximum(1 - rate * _LASSO / (np.sqrt(np.vecdot(first, first)) + 1e-9), 0)[:, None]

    def _views(self, flat: Singles) -> list[Singles]:
        ends = np.cumsum([a * b for a, b in self._shapes])
        return [
            its.reshape(shape) for its, shape in zip(np.split(flat, ends[:-1]), self._shapes, strict=True)
        ]
