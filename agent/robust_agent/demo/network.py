"""A small neural network that tells foliage from other patches of outdoor photographs."""

import numpy as np

from robust_agent.core.arrays import Flags, Floats

_HIDDEN_UNITS = 16
_STEPS = 600
_LEARNING_RATE = 0.3
_WEIGHT_DECAY = 1e-3


class Network:
    """One hidden layer, trained by gradient descent on the log loss."""

    def __init__(self, inputs: Floats, labels: Flags, random: np.random.Generator) -> None:
        self._centre, self._scale = inputs.mean(axis=0), inputs.std(axis=0)
        self._first = random.normal(0, 0.3, (inputs.shape[1] + 1, _HIDDEN_UNITS))
        self._second = random.normal(0, 0.3, _HIDDEN_UNITS + 1)
        scaled = self._scaled(inputs)
        for _ in range(_STEPS):
            hidden, scores = self._forward(scaled)
            error = (scores - labels) / len(labels)
            at_hidden = np.outer(error, self._second[:-1]) * (1 - hidden[:, :-1] ** 2)
            self._second -= _LEARNING_RATE * (hidden.T @ error + _WEIGHT_DECAY * self._second)
            self._first -= _LEARNING_RATE * (scaled.T @ at_hidden + _WEIGHT_DECAY * self._first)

    def scores(self, inputs: Floats) -> Floats:
        return self._forward(self._scaled(inputs))[1]

    def _scaled(self, inputs: Floats) -> Floats:
        return _with_bias((inputs - self._centre) / self._scale)

    def _forward(self, scaled: Floats) -> tuple[Floats, Floats]:
        hidden = _with_bias(np.tanh(scaled @ self._first))
        return hidden, 1 / (1 + np.exp(-hidden @ self._second))


def _with_bias(values: Floats) -> Floats:
    return np.column_stack([values, np.ones(len(values))])
