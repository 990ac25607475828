"""The means of a stream's last pools of blocks, and the contrasts between the later and the earlier."""

from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.streams.blocks import BLOCK_ROWS

HISTORY = 48
WIDTHS = np.array([1, 2, 4, 8, 16])
BEFORE = WIDTHS.clip(4)
"""A contrast is the mean of the last so many means, less that of so many before them."""
REACH = int(WIDTHS[-1] + BEFORE[-1])
NEEDED = (WIDTHS + np.append(1, BEFORE[1:] // 2))[:, None]
"""The age at which a series has each contrast."""
GRAINS = 5


@cache
def _weights(pools: int) -> Scores:
    """Of the history, for each contrast at each of the last pools."""
    ages = np.arange(HISTORY, 0, -1) - np.arange(pools)[:, None, None]
    after = (ages > 0) & (ages <= WIDTHS[:, None])
    before = (ages > WIDTHS[:, None]) & (ages <= (WIDTHS + BEFORE)[:, None])
    weights = after / WIDTHS[:, None] - before / BEFORE[:, None]
    return np.asarray(weights, np.float32).reshape(-1, HISTORY)


class Step(NamedTuple):
    series: int
    rows: int
    before: Scores
    after: Scores
    """The levels of every series."""


class Window(msgspec.Struct):
    """The last axis of every array is the series."""

    history: Scores
    """What came before a series' last break is overwritten with the first mean after it."""
    age: Ints
    """The means since that break. Below zero, pools are yet to be skipped."""
    grains: Floats
    """Of the medians alone: before the last break, and then in the last pools."""
    sizes: list[int] = []
    """The rows of each pool."""

    @classmethod
    def blank(cls, series: int, numbers: int) -> "Window":
        history = np.zeros((HISTORY, series), np.float32)
        return cls(history, np.zeros(series, np.int64), np.zeros((1 + GRAINS, numbers)))

    def append(self, means: Floats, grains: Floats | None, rows: int) -> None:
        """A series that has no mean starts afresh, as does one that `means` does not reach."""
        history, age = self.history, self.age
        self.sizes = [*self.sizes[1 - HISTORY :], rows]
        flat = history.reshape(-1)  # Only in one dimension does numpy shift without a copy.
        flat[: -len(age)], history[-1, : len(means)] = flat[len(age) :], means
        age += 1
        if grains is None:
            history[-1, len(means) :] = age[len(means) :] = 0
        else:
            self.grains[1:-1], self.grains[-1] = self.grains[2:], grains
        if np.count_nonzero(absent := np.isnan(history[-1])):
            history[-1, absent] = age[absent] = 0
        if np.count_nonzero(first := age == 1):
            history[:, first] = history[-1, first]

    def contrasts(self, pools: int = 1) -> Scores:
        """By series: each width's at the last pool, then at the one before, and so on."""
        found: Scores = _weights(pools) @ self.history
        return found

    def known(self, pools: int) -> Flags:
        """Pools by widths by series: which of those contrasts there are."""
        known: Flags = self.age >= NEEDED + np.arange(pools)[:, None, None]
        return known

    def grain(self, line: int) -> float:
        return float(np.sort(self.grains[1:, line])[GRAINS // 2])

    def level_before(self, rows: int) -> Scores:
        """NaN for a series that had a break since."""
        pools = int(np.searchsorted(np.cumsum(self.sizes[::-1]), rows))
        level = self.history[max(0, HISTORY - pools - 5) :][:4].mean(axis=0)
        return np.where(self.age > pools + 1, level, np.nan)

    def locate(self, index: int, reach: int, blocks: Floats) -> Step:
        """The likeliest break in the last `reach` pools, or a little earlier. `blocks` are the last's."""
        history = self.history[-min(self.age[index], 2 * reach + 4, HISTORY) :]
        pools = _likeliest(history[:, index], reach + 1)
        before = history[: max(1, len(history) - pools - (len(history) > pools + 2))].mean(axis=0)
        after = history[-max(1, pools - 1) :].mean(axis=0)
        if pools == 1 and len(blocks) > 1:
            count = _likeliest(np.append([before[index]] * 4, blocks[:, index]), len(blocks))
            if count < len(blocks):
                after[: blocks.shape[1]] = np.nan_to_num(blocks[-count:].mean(axis=0))
                return Step(index, self.sizes[-1] * count // len(blocks), before, after)
        sizes = np.pad(self.sizes, (HISTORY, 0))[-pools - 1 :]
        if len(blocks) == 1:
            return Step(index, int(sizes[1:].sum()), before, after)
        # The pools on either side of the break are part old, part new.
        parts = (history[-pools - 1 :, index] - before[index]) / (after[index] - before[index] or 1)
        parts[2:] = 1
        return Step(
            index, BLOCK_ROWS * max(1, round(float(parts.clip(0, 1) @ sizes) / BLOCK_ROWS)), before, after
        )

    def has_lasted(self, index: int, width: int, waited: int, limit: float) -> bool:
        """A step that first showed `waited` pools ago is no spike, or is twice the limit."""
        means, after = self.history[:, index], int(WIDTHS[width]) + waited
        moves = means[-after:] - np.median(means[-after - 1 - BEFORE[width] : -after])
        moves *= np.sign(moves.sum())
        return bool(
            moves[-1] > 2 * limit or (after > 2 and min(np.median(moves), moves[-2:].mean()) > 0.75 * limit)
        )


def _likeliest(means: Floats | Scores, most: int) -> int:
    """How many of the means, up to `most`, follow the likeliest break in them."""
    after = np.arange(1, len(means))
    contrast = np.cumsum(means[::-1] - means.mean())[:-1] ** 2 / (after * after[::-1])
    return int(contrast[:most].argmax()) + 1
