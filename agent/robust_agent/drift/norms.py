"""How each signal behaves in the reference: its mean, its noise at every time scale, and its rhythm."""

from collections.abc import Iterator

import msgspec
import numpy as np

from robust_agent.arrays import Flags, Floats, Ints
from robust_agent.drift.blocks import BLOCK_ROWS
from robust_agent.drift.cycles import FORTNIGHT_HOURS, Cycles, find_rhythms, fortnight_hours
from robust_agent.drift.evidence import (
    SIDES,
    alarm_threshold,
    chance_ratio,
    sampling_margin,
    shift_sizes,
    tilt,
)
from robust_agent.drift.readings import Lines, Readings
from robust_agent.drift.runs import split_runs
from robust_agent.drift.scales import Scores
from robust_agent.drift.settings import Settings
from robust_agent.drift.signals import FAR, NEAR_STEPS, RATES, Encoder, Signal, fit_encoder

_RAREST = 0.001
"""A fault that the reference never shows is still allowed this share of rows."""
_FEWEST_STRETCHES = 50
_WANDERING_MARGIN = 0.25


class Norms(msgspec.Struct, frozen=True):
    """Arrays are by signal; skew, margin and watched are sides by signals.

    Inertia is the long-run variance of a standardised signal: the rows that are worth one independent row.
    """

    encoder: Encoder
    rows: int
    dated: bool
    mean: Floats
    deviation: Floats
    skew: Floats
    watched: Flags
    margin: Floats
    fast: Floats
    """The inertia that passes from one row to the next."""
    slow: Floats
    """The inertia that follows the clock, and so grows with the rate of traffic."""
    wandering: Flags
    """Too slow for the reference to measure: these are held to twice their longest excursion in it."""
    block_span: float
    """The usual time that a block takes; for a batch model, the cadence over a run's blocks."""
    cycles: Cycles
    textures: Floats
    step_weight: Floats
    """By line: what one pair of rows tells of its texture, where 1 would be all there is to know."""


class _Survey:
    """One pass over the reference, in bounded pieces."""

    def __init__(self, encoder: Encoder, reference: Readings, hours: Ints) -> None:
        size = len(encoder.signals)
        self.rows, self.hours = len(reference), hours
        self.blocks = np.zeros((self.rows // BLOCK_ROWS, size), np.float32)
        self.hourly = np.zeros((FORTNIGHT_HOURS, size))
        self.steps = np.zeros(size)
        self.squares, self.cubes = np.zeros((2, 2, size))
        self.textures = np.zeros((6, encoder.line_count))
        self.step_squares = np.zeros(encoder.line_count)
        step = encoder.rows_at_once // BLOCK_ROWS * BLOCK_ROWS
        for start in range(0, self.rows, step):
            context = min(start, FAR)
            self._add(start, *encoder.encode(reference[start - context : start + step], context))

    def _add(self, start: int, signals: Scores, textures: Scores) -> None:
        self.textures += textures.sum(axis=2)
        self.step_squares += _dot(textures[NEAR_STEPS], textures[NEAR_STEPS])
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
        self.steps[live] += _dot(steps, steps)
        for side, part in enumerate((np.maximum(signals, 0), np.maximum(-signals, 0))):
            self.squares[side, live] += _dot(part, part)
            self.cubes[side, live] += _dot(part * part, part)


def _dot(first: Scores, second: Scores) -> Floats:
    result: Floats = np.vecdot(first, second).astype(np.float64)
    return result


def fit_norms(lines: Lines, reference: Readings, settings: Settings, *, dated: bool) -> Norms:
    """`reference` is in the order in which its rows are taken to have come."""
    encoder, rows = fit_encoder(lines, reference), len(reference)
    survey = _Survey(encoder, reference, fortnight_hours(reference.times, settings.timezone))
    mean, deviation, skew = _moments(encoder, survey)
    watched = np.array(
        [_sides(signal, rate, settings) for signal, rate in zip(encoder.signals, mean, strict=True)]
    ).T
    watched &= np.isfinite(deviation)

    hour_rows = np.bincount(survey.hours, minlength=FORTNIGHT_HOURS).astype(np.float64)
    rhythms = find_rhythms((survey.hourly - np.outer(hour_rows, mean)) / deviation, hour_rows)
    residuals = (survey.blocks - mean) / deviation
    cyclic = np.flatnonzero(rhythms.explained)
    block_hours = survey.hours[: len(residuals) * BLOCK_ROWS].reshape(-1, BLOCK_ROWS)
    held_out = rhythms.held_out[:, cyclic]
    residuals[:, cyclic] -= sum(held_out[hours] for hours in block_hours.T) / BLOCK_ROWS

    fast = _fast_inertia(
        survey.steps / (2 * rows) / deviation**2, _variance(survey, mean) / deviation**2 - rhythms.explained
    )
    fast = _floor_at_place(encoder, fast)
    inertia = _floor_at_place(encoder, np.max([fast, *_slow_inertias(residuals, fast)], axis=0))
    margin = sampling_margin(inertia, skew, rows)

    wandering = (
        watched.any(axis=0) & (inertia > max(_FEWEST_STRETCHES, rows / _FEWEST_STRETCHES)) & (rows >= 1000)
    )
    margin[:, wandering] = margin[:, wandering].clip(max=_WANDERING_MARGIN)
    record = _longest_excursion(residuals[:, wandering], margin[:, wandering], skew[:, wandering], settings)
    tolerated = 2 * record / alarm_threshold(settings, int(watched.sum()))
    inertia[wandering] = tolerated.clip(BLOCK_ROWS, inertia[wandering])
    fast[wandering] = fast[wandering].clip(max=BLOCK_ROWS)

    cycles = rhythms.cycles(fast * ~wandering)
    steps = survey.textures[NEAR_STEPS]
    step_weight = steps**2 / (rows * survey.step_squares).clip(1e-9)
    span = _block_span(reference.times, settings) if dated else 0.0
    return Norms(
        encoder,
        rows,
        dated,
        mean,
        deviation,
        skew,
        watched,
        margin,
        fast,
        inertia - fast,
        wandering,
        span,
        cycles,
        survey.textures,
        step_weight,
    )


def _variance(survey: _Survey, mean: Floats) -> Floats:
    variance: Floats = (survey.squares.sum(axis=0) / survey.rows - mean**2).clip(0)
    return variance


def _moments(encoder: Encoder, survey: _Survey) -> tuple[Floats, Floats, Floats]:
    """The deviation of a signal that cannot move is infinite, so that it always standardises to zero."""
    mean = survey.hourly.sum(axis=0) / survey.rows
    variance = _variance(survey, mean)
    deviation = np.where(variance > 1e-9, np.sqrt(variance), np.inf)
    skew = SIDES * (survey.cubes[0] - survey.cubes[1]) / survey.rows / deviation**3
    # Two long tails cancel in the skew. A normal signal's half has 1.6 for this ratio.
    skew = np.maximum(skew, survey.cubes / survey.squares.clip(1e-9) / deviation - 1.7)

    mean[encoder.having("unseen")] = [
        0 if s.vocabulary.open_ended else s.vocabulary.novelty for s in encoder.shares
    ]
    rates = encoder.having(*RATES)
    rarest = min(0.5, max(_RAREST, 1 / survey.rows))
    share = mean[rates].clip(rarest, 1 - rarest)
    deviation[rates] = np.sqrt(share * (1 - share))
    skew[:, rates] = SIDES * (1 - 2 * share) / deviation[rates]
    return mean, deviation, skew.clip(0)


def _sides(signal: Signal, mean: float, settings: Settings) -> tuple[bool, bool]:
    """Whether a rise, and a fall, is worth an alarm."""
    aspect, line = signal.aspect, signal.line
    if aspect == "stuck":
        return line.kind in ("input", "output") and line.role != "direction" and not settings.cadence, False
    if aspect == "missing":
        return True, mean > 0.5
    if aspect == "unseen":
        return True, False
    if aspect == "spread":
        return (line.role != "rate" and line.kind != "loss",) * 2
    if aspect == "beyond" and line.kind == "loss":
        return line.role == "number", False
    return True, aspect not in RATES and line.kind != "loss"


def _fast_inertia(roughness: Floats, variance: Floats) -> Floats:
    """That of an AR(1) process with this variance and half this mean squared step."""
    ratio = (roughness / variance.clip(1e-9)).clip(1e-4, 1)
    inertia: Floats = (variance * (2 - ratio) / ratio).clip(1)
    return inertia


def _slow_inertias(residuals: Floats, fast: Floats) -> Iterator[Floats]:
    """The batch-means estimate at each length of batch, where it is clearly above `fast`."""
    length = BLOCK_ROWS
    while (count := len(residuals)) >= 8:
        centred = residuals - residuals.mean(axis=0)
        squares = np.square(centred).sum(axis=0)
        inertia = length * squares / (count - 1)
        by_chance = max(1.3, chance_ratio(count - 1, 3.5))
        lagged = ((centred[1:] * centred[:-1]).sum(axis=0) / squares.clip(1e-12)).clip(0, 0.8)
        cautious = inertia * (1 + lagged) / (1 - lagged) * (1 + (2 / count) ** 0.5)
        yield np.where(inertia > fast * by_chance, cautious, 0)
        residuals = (residuals[: count - 1 : 2] + residuals[1::2]) / 2
        length *= 2


def _floor_at_place(encoder: Encoder, inertia: Floats) -> Floats:
    """An input that lingers in its tails does so too seldom for its spread to show it."""
    derived = encoder.having("spread", "dependence")
    return np.where(derived, np.maximum(inertia, inertia[encoder.line_numbers]), inertia)


def _longest_excursion(residuals: Floats, margin: Floats, skew: Floats, settings: Settings) -> Floats:
    """The most evidence that the reference gives against itself, were its rows independent."""
    record = np.zeros(residuals.shape[1])
    for size in shift_sizes(settings):
        gain, slack = tilt(size, skew)
        path = np.cumsum(BLOCK_ROWS * gain * (SIDES * residuals[:, None] - margin - slack), axis=0)
        rise = path - np.minimum.accumulate(path).clip(max=0)
        record = np.maximum(record, rise.max(axis=(0, 1), initial=0))
    return record


def _block_span(times: Ints, settings: Settings) -> float:
    if settings.cadence:
        return (
            settings.cadence * len(split_runs(np.sort(times), settings.cadence)[0]) * BLOCK_ROWS / len(times)
        )
    spans = np.abs(np.diff(times[::BLOCK_ROWS]))
    return float(np.median(spans)) * (1 - 1 / BLOCK_ROWS) if len(spans) else 0.0
