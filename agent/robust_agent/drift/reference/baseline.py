"""All that the detectors keep of a reference."""

from dataclasses import replace

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Inputs, Ints, Observations
from robust_agent.core.times import DAY
from robust_agent.drift.calendar.recognise import fit_calendar
from robust_agent.drift.calendar.rules import Calendar
from robust_agent.drift.reference.readings import (
    Lines,
    Profiles,
    Readings,
    fit_profiles,
    read_labelled,
    read_served,
    weighed_labels,
)
from robust_agent.drift.reference.stats import ReferenceStats, fit_stats
from robust_agent.drift.segments.prior import learn_segments
from robust_agent.drift.segments.state import Segments
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import BLOCK_ROWS, split_runs
from robust_agent.drift.streams.pauses import Pauses, usual_pauses
from robust_agent.drift.vocabulary.lexicon import Lexicon, fit_lexicons
from robust_agent.drift.wording import duration
from robust_agent.tasks import Task

FEWEST_ROWS = 50
"""With fewer, the first rows of production stand in for the reference."""
UNLEARNED = Segments(), Segments()
_SPOILED = 5


class Baseline(msgspec.Struct, frozen=True):
    served: ReferenceStats | None
    labelled: ReferenceStats | None
    profiles: Profiles = msgspec.field(name="projections")
    pauses: Pauses
    fields: list[str]
    caveats: list[str]
    """Where this reference falls short of what the settings promise."""
    has_outputs: bool = True
    calendar: Calendar | None = None
    segments: tuple[Segments, Segments] = UNLEARNED
    """What the served and the labelled rows teach of the segments' values."""
    lexicons: dict[str, Lexicon] = {}


def fit_baseline(task: Task, reference: Observations, settings: Settings) -> Baseline:
    times = reference.timestamps
    dated = times is not None and len(times) > 1 and bool(times.min() < times.max())
    calendar = fit_calendar(reference, settings.timezone)
    explained = {name: np.ones(len(reference), bool) for name, rule in calendar.rules.items() if rule.sure}
    reference = replace(reference, inputs=replace(reference.inputs, explained=explained))
    profiles = fit_profiles(reference.inputs)
    has_outputs = bool(reference.rows.answered.any())
    lines, readings = read_served(task, reference, profiles, own=True, outputs=has_outputs)
    order = _likely_order(readings, settings, dated)
    order = order[_test_rows(lines, readings, order) :]
    served = labelled = None
    of_served, of_labelled = UNLEARNED
    if len(order) >= FEWEST_ROWS and lines.faults:  # Else there is nothing in it to watch.
        served = fit_stats(lines, readings[order], settings, dated=dated)
        of_served = learn_segments(served, readings, reference.segments, order, settings)
    answers = Observations(times, reference.rows, Inputs(), reference.segments)
    answers = answers[order[weighed_labels(reference.rows)[order]]]
    if len(answers) >= FEWEST_ROWS:
        lines, losses = read_labelled(task, answers)
        sound = np.flatnonzero(~_spoiled_stretch(losses.numbers[-1]))
        labelled = fit_stats(lines, losses[sound], settings, dated=dated)
        of_labelled = learn_segments(labelled, losses, answers.segments, sound, settings)
    pauses = usual_pauses(np.sort(readings.times)) if dated else Pauses("traffic")
    caveats = _caveats(
        served, labelled is None and task.awaits_outcomes, pauses.history if dated else None, settings
    )
    if served is not None and not has_outputs:
        caveats.append("The reference has no predictions, so the model's outputs are not watched.")
    fields = sorted(name for name, present in reference.inputs.unlisted.items() if present.any())
    segments, lexicons = (of_served, of_labelled), fit_lexicons(reference)
    return Baseline(
        served, labelled, profiles, pauses, fields, caveats, has_outputs, calendar, segments, lexicons
    )


def _likely_order(readings: Readings, settings: Settings, dated: bool) -> Ints:
    """By time. Rows that share a timestamp or a run, or were sorted by a value, are shuffled."""
    shuffled = np.random.default_rng(0).permutation(len(readings))
    if not dated:
        return shuffled if settings.cadence or _is_sorted(readings) else np.arange(len(readings))
    key = readings.times
    if settings.cadence:
        ordered = np.sort(key)
        key = np.searchsorted(ordered[split_runs(ordered, settings.cadence)[0]], key, "right")
    elif np.all(key[1:] > key[:-1]):
        return np.arange(len(key))
    return shuffled[np.argsort(key[shuffled], kind="stable")]


def _test_rows(lines: Lines, readings: Readings, order: Ints) -> int:
    """How many of the first rows are one request sent again and again, where later rows seldom repeat.

    The step after them would pass for a swing, and leave the detectors deaf to any smaller.
    """
    repeats = np.ones(max(0, len(order) - 1), bool)
    for line, values in zip(lines.numbers, readings.numbers, strict=True):
        if line.kind == "input" and repeats[:BLOCK_ROWS].all():
            ordered = values[order]
            repeats &= (ordered[1:] == ordered[:-1]) | np.isnan(ordered[1:])
    run = int(np.argmin(np.append(repeats, False))) + 1
    return run if BLOCK_ROWS < run < len(order) - FEWEST_ROWS and repeats[run:].mean() < 0.01 else 0


def _spoiled_stretch(losses: Floats) -> Flags:
    """Rows in a row whose loss is far beyond that of any other stretch, as after a bad join or an outage.

    They would pass for a swing, and leave the detectors deaf to any smaller.
    """
    spoiled, high = np.zeros(len(losses), bool), np.quantile(losses, 0.75, method="lower")
    # Bounded, so that one huge error is no stretch.
    values = losses if losses.max() <= 1 else np.asarray(losses > high, np.float64)
    start, stop, excess = _worst_stretch(values)
    if BLOCK_ROWS <= stop - start <= min(len(losses) / 4, len(losses) - FEWEST_ROWS):
        rest = np.delete(values, slice(start, stop))
        spoiled[start:stop] = excess > _SPOILED * max(1, _worst_stretch(rest)[2])
    return spoiled


def _worst_stretch(values: Floats) -> tuple[int, int, float]:
    """Its ends, and by how much its values pass their mean and half a deviation."""
    path = np.append(0, np.cumsum(values - values.mean() - values.std() / 2))
    stop = int(np.argmax(path - np.minimum.accumulate(path)))
    start = int(np.argmin(path[: stop + 1]))
    return start, stop, float(path[stop] - path[start])


def _is_sorted(readings: Readings) -> bool:
    for values in readings.numbers:
        values = values[np.isfinite(values)]
        if np.any(values[1:] > values[:-1]) != np.any(values[1:] < values[:-1]):
            return True
    for codes in readings.codes:
        changes = np.count_nonzero(np.diff(codes))
        if 0 < changes < len(codes) / 10 and changes == len(np.unique(codes)) - 1:
            return True
    return False


def _caveats(
    served: ReferenceStats | None, lacks_outcomes: bool, span: int | None, settings: Settings
) -> list[str]:
    if served is None:
        return [
            f"The reference has fewer than {FEWEST_ROWS} rows, so drift is judged against recent production."
        ]
    caveats = []
    if (margin := 3 / served.rows**0.5) > settings.min_shift / 2:
        caveats.append(
            f"The reference is small: with {served.rows:,} rows, shifts under about "
            f"{margin + settings.min_shift / 2:.2f} standard deviations go unreported. "
            f"{(6 / settings.min_shift) ** 2:,.0f} rows would show a shift of {settings.min_shift:g}."
        )
    if span is None:
        caveats.append(
            "The reference has no timestamps, so a daily or weekly cycle may be reported as drift."
        )
    elif span < 6.5 * DAY:
        cycle = "daily or weekly" if span < 2 * DAY and not settings.cadence else "weekly"
        caveats.append(
            f"The reference is short: it covers {duration(span)}, "
            f"so a {cycle} cycle may be reported as drift."
        )
    if slow := _wandering(served):
        names = ", ".join(slow[:5]) + (f" and {len(slow) - 5} more" if len(slow) > 5 else "")
        caveats.append(
            f"The reference is too short to show how far these wander: {names}. They alarm on going twice "
            "as far as they ever did in it, which may happen more often than the false-alarm setting allows."
        )
    if lacks_outcomes:
        caveats.append(
            "The reference has too few outcomes, so outcomes and loss are judged against the first labels."
        )
    return caveats


def _wandering(stats: ReferenceStats) -> list[str]:
    signals = [stats.encoder.signals[i] for i in np.flatnonzero(stats.wandering)]
    return list(
        dict.fromkeys(signal.line.signal for signal in signals if signal.aspect in ("place", "share"))
    )
