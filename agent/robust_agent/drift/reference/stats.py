"""How each signal behaves in the reference: its mean, its noise at every time scale, and its rhythm."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.daily.quantities import tally_reference
from robust_agent.drift.daily.tallies import Tally
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.cycles import (
    FORTNIGHT_HOURS,
    Cycles,
    Rhythms,
    find_rhythms,
    fortnight_hours,
)
from robust_agent.drift.reference.long_run_variance import ar1_variance, measure_noise
from robust_agent.drift.reference.readings import Lines, Readings
from robust_agent.drift.reference.signals import (
    FAR,
    NEAR_STEPS,
    RATES,
    TEXTURES,
    Encoder,
    Signal,
    fit_encoder,
)
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import BLOCK_ROWS, split_runs
from robust_agent.drift.streams.evidence import SIDES, alarm_threshold, shift_sizes
from robust_agent.features import ROLES

_FEW_REPEATS = 0.01
_RAREST = 0.001
"""A fault that the reference never shows is still allowed this share of rows."""


class ReferenceStats(msgspec.Struct, frozen=True):
    """Arrays are by signal; skew, watched and margin are sides by signals."""

    encoder: Encoder
    rows: int
    dated: bool
    mean: Floats
    deviation: Floats
    skew: Floats
    watched: Flags
    coarse: Flags
    """Flags for being stuck, on lines that often repeat a value."""
    fast: Floats
    """The long-run variance that passes from one row to the next."""
    slow: Floats
    """The long-run variance that follows the clock, and so grows with the rate of traffic."""
    margin: Floats
    """How far the truth may lie from `mean`, in deviations."""
    wandering: Flags
    """Too slow for the reference to measure: these are held to twice their longest excursion in it."""
    block_span: float
    """The usual time that a block takes; for a batch model, the cadence over a run's blocks."""
    cycles: Cycles
    textures: Floats
    step_weight: Floats
    """By line: what one pair of rows tells of its texture, where 1 would be all there is to know."""
    days: dict[str, Tally] = {}


class Survey:
    """One pass over a reference, in bounded pieces. Each signal's block means; its sum in each hour of the
    fortnight; the sum of its squared steps; and the sums of squares and of cubes on each side of zero.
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
            self._add(
                start,
                *encoder.encode_after(context, reference[start - context : start + step], textured=True),
            )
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


def fit_stats(lines: Lines, reference: Readings, settings: Settings, *, dated: bool) -> ReferenceStats:
    """`reference` is in the order in which its rows are taken to have come."""
    encoder, rows = fit_encoder(lines, reference), len(reference)
    hours = fortnight_hours(reference.times, settings.timezone) if dated else np.zeros(rows, np.int64)
    survey = Survey(encoder, reference, hours)
    mean, deviation, skew = _moments(encoder, survey)
    sides = [_sides(signal, rate, settings) for signal, rate in zip(encoder.signals, mean, strict=True)]
    watched = np.array(sides).T & np.isfinite(deviation)
    rhythms, residuals = _without_rhythms(survey, deviation, encoder.parents)
    fast = ar1_variance(
        survey.steps / (2 * rows) / deviation**2, survey.variance / deviation**2 - rhythms.explained
    )
    threshold = alarm_threshold(settings, watched, labels=lines.of_labels)
    noise = measure_noise(encoder, residuals, fast, skew, shift_sizes(settings), threshold)
    fast, _, _, wandering = noise
    span = _block_span(reference.times, settings) if dated else 0.0
    # A wandering signal's longest excursion already holds the error of its rhythm.
    cycles = rhythms.cycles(fast * ~wandering)
    return ReferenceStats(
        encoder,
        rows,
        dated,
        mean,
        deviation,
        skew,
        watched,
        _coarse(encoder, reference),
        *noise,
        span,
        cycles,
        survey.textures,
        survey.step_weight,
        tally_reference(encoder, reference),
    )


def _without_rhythms(survey: Survey, deviation: Floats, parents: Ints) -> tuple[Rhythms, Floats]:
    """The rhythms, and the standardised block means that they leave."""
    hour_rows = np.bincount(survey.hours, minlength=FORTNIGHT_HOURS).astype(np.float64)
    rhythms = find_rhythms((survey.hourly - np.outer(hour_rows, survey.mean)) / deviation, hour_rows, parents)
    residuals = (survey.blocks - survey.mean) / deviation
    cyclic = np.flatnonzero(rhythms.explained)
    block_hours = survey.hours[: len(residuals) * BLOCK_ROWS].reshape(-1, BLOCK_ROWS)
    held_out = rhythms.held_out[:, cyclic]
    residuals[:, cyclic] -= sum(held_out[hours] for hours in block_hours.T) / BLOCK_ROWS
    return rhythms, residuals


def _moments(encoder: Encoder, survey: Survey) -> tuple[Floats, Floats, Floats]:
    """The deviation of a signal that cannot move is infinite, so that it always standardises to zero."""
    mean, variance = survey.mean.copy(), survey.variance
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
        shown_by_another = line.role in ROLES and ROLES[line.role].stuck is None
        return line.kind in ("input", "output") and not shown_by_another and not settings.cadence, False
    if aspect == "repeated":
        return not settings.cadence, False
    if aspect == "missing":
        return True, mean > 0.5
    if aspect == "spread":
        return (line.role != "rate" and line.kind != "loss",) * 2
    if aspect == "beyond" and line.kind == "loss":
        return line.role == "number", False
    return True, aspect not in RATES and line.kind != "loss"


def _coarse(encoder: Encoder, reference: Readings) -> Flags:
    coarse = encoder.having("stuck")
    coarse[coarse] = [np.mean(values[1:] == values[:-1]) > _FEW_REPEATS for values in reference.numbers]
    return coarse


def _block_span(times: Ints, settings: Settings) -> float:
    if settings.cadence:
        return (
            settings.cadence * len(split_runs(np.sort(times), settings.cadence)[0]) * BLOCK_ROWS / len(times)
        )
    spans = np.abs(np.diff(times[::BLOCK_ROWS]))
    return float(np.median(spans)) * (1 - 1 / BLOCK_ROWS) if len(spans) else 0.0
