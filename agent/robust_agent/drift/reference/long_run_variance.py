"""A standardised signal's long-run variance: how many of its rows are worth one independent row."""

from collections.abc import Iterator

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.reference.signals import Encoder
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.evidence import SIDES, chance_ratio, sampling_margin, tilt

_FEWEST_STRETCHES = 50
"""A reference that is worth fewer independent rows cannot measure a signal's long-run variance."""
_FEWEST_ROWS = 1000
_WANDERING_MARGIN = 0.25


def ar1_variance(roughness: Floats, variance: Floats) -> Floats:
    """That of an AR(1) process with this variance, and half this mean squared step."""
    ratio = (roughness / variance.clip(1e-9)).clip(1e-4, 1)
    long_run: Floats = (variance * (2 - ratio) / ratio).clip(1)
    return long_run


def measure_noise(
    encoder: Encoder, residuals: Floats, fast: Floats, skew: Floats, shifts: Floats, threshold: float
) -> tuple[Floats, Floats, Floats, Flags]:
    """`fast`, `slow`, `margin` and `wandering`, from the reference's block means less their rhythms."""
    rows = len(residuals) * BLOCK_ROWS
    fast = _floor_at_place(encoder, fast)
    long_run = _floor_at_place(encoder, np.max([fast, *_batch_means(residuals, fast)], axis=0))
    margin = sampling_margin(long_run, skew, rows)
    # Allowing for all of so much would leave nothing that could ever alarm.
    wandering = (long_run > max(_FEWEST_STRETCHES, rows / _FEWEST_STRETCHES)) & (rows >= _FEWEST_ROWS)
    margin[:, wandering] = margin[:, wandering].clip(max=_WANDERING_MARGIN)
    record = _longest_excursion(residuals[:, wandering], margin[:, wandering], skew[:, wandering], shifts)
    long_run[wandering] = (2 * record / threshold).clip(BLOCK_ROWS, long_run[wandering])
    fast[wandering] = fast[wandering].clip(max=BLOCK_ROWS)
    return fast, long_run - fast, margin, wandering


def _batch_means(residuals: Floats, fast: Floats) -> Iterator[Floats]:
    """The batch-means estimate at each length of batch, where it is clearly above `fast`."""
    length = BLOCK_ROWS
    while (count := len(residuals)) >= 8:
        centred = residuals - residuals.mean(axis=0)
        squares = np.square(centred).sum(axis=0)
        long_run = length * squares / (count - 1)
        lagged = ((centred[1:] * centred[:-1]).sum(axis=0) / squares.clip(1e-12)).clip(0, 0.8)
        cautious = long_run * (1 + lagged) / (1 - lagged) * (1 + (2 / count) ** 0.5)
        yield np.where(long_run > fast * max(1.3, chance_ratio(count - 1, 3.5)), cautious, 0)
        residuals = (residuals[: count - 1 : 2] + residuals[1::2]) / 2
        length *= 2


def _floor_at_place(encoder: Encoder, long_run: Floats) -> Floats:
    """An input lingers in its tails too seldom for its spread to show it."""
    return np.maximum(long_run, long_run[encoder.parents])


def _longest_excursion(residuals: Floats, margin: Floats, skew: Floats, shifts: Floats) -> Floats:
    """The most evidence that the reference gives against itself, were its rows independent."""
    record = np.zeros(residuals.shape[1])
    for shift in shifts:
        gain, slack = tilt(shift, skew)
        path = np.cumsum(BLOCK_ROWS * gain * (SIDES * residuals[:, None] - margin - slack), axis=0)
        rise = path - np.minimum.accumulate(path).clip(max=0)
        record = np.maximum(record, rise.max(axis=(0, 1), initial=0))
    return record
