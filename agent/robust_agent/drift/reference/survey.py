"""One pass over a reference's signals, in bounded pieces."""

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.detectors.blocks import BLOCK_ROWS
from robust_agent.drift.reference.cycles import FORTNIGHT_HOURS
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.reference.scales import Scores
from robust_agent.drift.reference.signals import FAR, NEAR_STEPS, TEXTURES, Encoder


class Survey:
    """Each signal's block means; its sum in each hour of the fortnight; the sum of its squared steps; and
    the sums of squares and of cubes on each side of zero.
    """

    def __init__(self, encoder: Encoder, reference: Readings, hours: Ints) -> None:
        size = len(encoder.signals)
        self.rows, self.hours = len(reference), hours
        self.blocks = np.zeros((self.rows // BLOCK_ROWS, size), np.float32)
        self.hourly = np.zeros((FORTNIGHT_HOURS, size))
        self.steps = np.zeros(size)
        self.squares, self.cubes = np.zeros((2, 2, size))
        self.textures = np.zeros((TEXTURES, encoder.line_count))
        self._step_squares = np.zeros(encoder.line_count)
        step = encoder.rows_at_once // BLOCK_ROWS * BLOCK_ROWS
        for start in range(0, self.rows, step):
            context = min(start, FAR)
            self._add(start, *encoder.encode(reference[start - context : start + step], context))
        self.mean: Floats = self.hourly.sum(axis=0) / self.rows
        self.variance: Floats = (self.squares.sum(axis=0) / self.rows - self.mean**2).clip(0)
        self.step_weight: Floats = self.textures[NEAR_STEPS] ** 2 / (self.rows * self._step_squares).clip(
            1e-9
        )

    def _add(self, start: int, signals: Scores, textures: Scores) -> None:
        self.textures += textures.sum(axis=2)
        self._step_squares += np.vecdot(textures[NEAR_STEPS], textures[NEAR_STEPS])
        live = np.flatnonzero(signals.any(axis=1))
        signals = signals[live]
        hours = self.hours[start : start + signals.shape[1]]
        order = np.argsort(hours, kind="stable")
        distinct, firsts = np.unique(hours[order], return_index=True)
        self.hourly[np.ix_(distinct, live)] += np.add.reduceat(signals.take(order, axis=1), firsts, axis=1).T
        whole, first = len(hours) // BLOCK_ROWS, start // BLOCK_ROWS
        blocks = signals[:, : whole * BLOCK_ROWS].reshape(len(live), whole, BLOCK_ROWS)
        self.blocks[first : first + whole, live] = np.einsum("ijk->ji", blocks) / BLOCK_ROWS
        steps = np.diff(signals)
        self.steps[live] += np.vecdot(steps, steps)
        for side, part in enumerate((np.maximum(signals, 0), np.maximum(-signals, 0))):
            self.squares[side, live] += np.vecdot(part, part)
            self.cubes[side, live] += np.vecdot(part * part, part)
