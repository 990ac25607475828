"""How well each row shows a change.

What moved, and which way, is read from the change's sentence: that is all that every stored change has.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Observations, Rows
from robust_agent.drift.calendar.rules import Rule, following
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.describe import FAULT_WORDS
from robust_agent.drift.reference.cells import Vocabulary, fit_scale, place_scores, tally
from robust_agent.drift.reference.readings import (
    FAULTS,
    Line,
    Profiles,
    read_labelled,
    read_served,
    weighed_labels,
)
from robust_agent.drift.wording import quoted
from robust_agent.features import FEATURE_TYPES, ROLES
from robust_agent.features.neighbours import Neighbours
from robust_agent.tasks import Task

_NUMBER = r"(-?(?:inf|[0-9.]+(?:e[-+]?[0-9]+)?))%?"
_ROUNDING = 0.006
"""A sentence has at least three digits."""


class Norms(NamedTuple):
    """What is usual for one input, where a sentence cannot say it."""

    profiles: Profiles = {}  # noqa: RUF012
    vocabulary: Vocabulary | None = None
    neighbours: Neighbours | None = None
    rule: Rule | None = None


def inputs_named(change: Change) -> list[str]:
    """Those that `rank` reads."""
    if partner := change.kind == "dependence" and re.search(r"correlation with (.+) \S+ to ", _words(change)):
        return [change.signal, partner[1]]
    return [change.signal] if change.kind in ("input", "field") else []


def is_of_calendar(change: Change) -> bool:
    return change.key.startswith("calendar ")


def rank(change: Change, task: Task, observations: Observations, norms: Callable[[], Norms]) -> Floats:
    """Higher for a row that shows it better, and NaN for one that does not. `norms` may be costly."""
    words, inputs = _words(change), observations.inputs
    with np.errstate(over="ignore", invalid="ignore"):
        if change.kind == "loss":
            return by_error(task, observations.rows)
        if change.kind == "field":
            logged = inputs.unlisted.get(change.signal, np.zeros(len(observations), bool))
            return _where(logged != ("no longer" in words))
        if change.kind == "dependence":
            pair = [inputs.numeric[name] for name in inputs_named(change) if name in inputs.numeric]
            return _by_dependence(pair[0], pair[1], words) if len(pair) == 2 else np.zeros(len(observations))
        if change.kind == "output" and words.startswith("mean confidence"):
            return _by_number(sureness(task, observations.rows), words)
        if is_of_calendar(change) and (rule := norms().rule):
            return _by_rule(change.signal, rule, observations)
        if change.signal in inputs.vector and change.kind == "input" and not _fault(words):
            return _of_vector(change, task, observations, norms())
        return _of_lines(change, task, observations, {}, norms)


def by_error(task: Task, rows: Rows) -> Floats:
    """Wrong rows: the largest error first, and among equal errors the surest."""
    errors, ranks = np.asarray(task.loss_signal(rows).values), np.full(len(rows), np.nan)
    wrong = weighed_labels(rows) & (errors > 0)
    keys = np.column_stack([errors, np.nan_to_num(sureness(task, rows), nan=-np.inf)])[wrong]
    ranks[wrong] = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return ranks


def sureness(task: Task, rows: Rows) -> Floats:
    """The score of the answer that was given."""
    if rows.scores is None or task.numeric:
        return np.full(len(rows), np.nan)
    if task.per_class:
        return np.asarray(rows.scores.reshape(len(rows), -1).max(axis=1))
    return np.where(rows.predicted == task.positive, rows.scores, (not task.logits) - rows.scores)


def _words(change: Change) -> str:
    """Without the names of the signal and the segment, which may hold any words."""
    words = change.description.removeprefix(f"{change.signal}: ")
    for name in change.segment or ():
        words = words.partition(f", where {name} is ")[0]
    return words


def _figures(pattern: str, words: str) -> list[float]:
    """Each # stands for a number. The last match counts, since names come before figures."""
    found = list(re.finditer(pattern.replace("#", _NUMBER), words))
    try:
        return [float(text) for text in found[-1].groups()] if found else []
    except ValueError:
        return []


def _where(flags: Flags) -> Floats:
    return np.where(flags, 0.0, np.nan)


def _fault(words: str) -> str | None:
    if words.startswith("its values changed, and then went missing"):
        return "missing"
    return next((fault for fault, text in FAULT_WORDS.items() if words.startswith(f"{text} in ")), None)


def _by_rule(name: str, rule: Rule, observations: Observations) -> Floats:
    """The rows that depart from their calendar or their count."""
    assert observations.timestamps is not None
    order, departed = np.argsort(observations.timestamps, kind="stable"), np.zeros(len(observations), bool)
    departed[order] = (
        following({name: rule}, observations.timestamps[order], observations.inputs[order])[name] == 2
    )
    return _where(departed)


def _of_vector(change: Change, task: Task, observations: Observations, norms: Norms) -> Floats:
    words, vectors = _words(change), observations.inputs.vector[change.signal]
    if "centre" in words or "stuck" in words:
        return _of_lines(change, task, observations, norms.profiles, lambda: norms)
    if norms.neighbours is None:
        return np.full(len(vectors), np.nan)
    novelty = norms.neighbours.novelty(vectors)
    if np.isnan(novelty).all() or "moved" not in words:
        return -novelty if "less widely" in words else novelty
    # Known topics in another mix are near their neighbours, and show only in where the vectors lie.
    return _standard(novelty) + _standard(norms.neighbours.along_shift(vectors))


def _standard(values: Floats) -> Floats:
    return (values - np.nanmean(values)) / (np.nanstd(values) or 1)


def _of_lines(
    change: Change, task: Task, observations: Observations, profiles: Profiles, norms: Callable[[], Norms]
) -> Floats:
    words, nothing = _words(change), np.full(len(observations), np.nan)
    if change.kind == "outcome":
        lines, readings = read_labelled(task, observations)
    else:
        inputs = _only(observations.inputs, change.signal if change.kind == "input" else None)
        alone = Observations(observations.timestamps, observations.rows, inputs)
        lines, readings = read_served(task, alone, profiles, outputs=change.kind == "output")

    def own(found: list[Line]) -> Iterator[int]:
        return (i for i, line in enumerate(found) if (line.kind, line.signal) == (change.kind, change.signal))

    if fault := _fault(words):
        now, before = _figures(r"# of rows \(was #", words) or (1, 0)
        has = (readings.faults[i] == FAULTS.index(fault) + 1 for i in own(lines.faults))
        return next((_where(flags != (now < before)) for flags in has), nothing)
    found: list[tuple[Line, Floats | Categories]] = [
        *((lines.numbers[i], readings.numbers[i]) for i in own(lines.numbers)),
        *((lines.categories[i], readings.category(i)) for i in own(lines.categories)),
    ]
    if not found:
        return nothing
    _, values = max(found, key=lambda pair: len(label) if (label := _label(pair[0])) in words else -1)
    if isinstance(values, Categories):
        return _by_category(values, words, norms if change.kind == "input" else Norms)
    return _by_number(np.where(np.isfinite(values), values, np.nan), words)


def _label(line: Line) -> str:
    return line.label or (ROLES[line.role].label if line.role in ROLES else "")


def _only(inputs: Inputs, name: str | None) -> Inputs:
    alone = Inputs(wrong_type=inputs.wrong_type, outside=inputs.outside)
    for kind in FEATURE_TYPES:
        alone.of(kind).update((key, values) for key, values in inputs.of(kind).items() if key == name)
    return alone


def _by_category(column: Categories, words: str, norms: Callable[[], Norms]) -> Floats:
    """The category that is named; of several, the commonest first."""
    counts = tally(column)
    named = np.array([_names(words, value) for value in column.values], bool)
    unseen = re.match(r"(.*: )?unseen categor", words) is not None
    if (
        words.startswith("share of rare values")
        or (unseen and (" and others in " in words or not named.any()))
    ) and len(counts):
        each = Categories(np.arange(len(counts), dtype=np.int32), column.values)
        if known := norms().vocabulary:
            named |= known.slots(each) == (known.unseen_slot if unseen else known.rare_slot)
        elif not unseen:
            named = counts <= np.median(counts)
    ranks: Floats = np.append(np.where(named, counts, np.nan), np.nan)[column.codes]
    return ranks


def _names(words: str, value: str) -> bool:
    return f" {quoted(value)} " in f" {words} " or f" {quoted(value)}, " in f" {words}"


def _by_number(values: Floats, words: str) -> Floats:
    if np.isnan(values).all():
        return values
    if "stuck at" in words or "repeats itself" in words:
        value = _figures("stuck at #", words)
        near = values[np.isclose(values, value[0], _ROUNDING, 0) if value else ~np.isnan(values)]
        distinct, counts = np.unique(near, return_counts=True)
        return _where(np.isin(values, distinct[counts == counts.max(initial=0)]))
    if ends := _figures(r"range \(# to #\)", words) or 2 * _figures("was always #, ", words):
        past = np.maximum(ends[0] - values, values - ends[1])
        surely = past > _ROUNDING * np.abs(ends).max()
        return np.where(surely if surely.any() else past > 0, past, np.nan)
    if ends := _figures("was # to #, now # to #", words):
        return _by_spread(values, *ends)
    if times := _figures("varies about # times", words):
        return np.abs(values - np.nanmedian(values)) * (1 if times[0] > 1 else -1)
    if not (ends := _figures("# to #", words)):
        return _where(~np.isnan(values))
    rising = ends[1] >= ends[0]
    if np.isin(values[~np.isnan(values)], (0, 1)).all():
        return _where(values == rising)
    return values if rising else -values


def _by_spread(values: Floats, low: float, high: float, new_low: float, new_high: float) -> Floats:
    """Wider: the furthest past an end that moved out. Narrower: the nearest to the new middle."""
    if new_high - new_low < high - low:
        return -np.abs(values - (new_low + new_high) / 2)
    down, up = low - new_low, new_high - high
    below = low - values if down > up / 4 else -np.inf
    above = values - high if up > down / 4 or down <= up / 4 else -np.inf
    return np.maximum(below, above)


def _by_dependence(first: Floats, second: Floats, words: str) -> Floats:
    """The rows that most go against the old correlation, or with a stronger one."""
    before, after = _figures("# to #", words) or (0, 0)
    scores = [place_scores(fit_scale(values), values) for values in (first, second)]
    return np.where(np.isfinite(first + second), np.sign(after - before) * scores[0] * scores[1], np.nan)
