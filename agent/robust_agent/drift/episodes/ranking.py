"""How well each row shows a change."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Observations, Rows
from robust_agent.drift.calendar.rules import Rule, following
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts
from robust_agent.drift.episodes.one_cause import is_of_words
from robust_agent.drift.reference.cells import Vocabulary, fit_scale, place_scores, tally
from robust_agent.drift.reference.readings import (
    FAULTS,
    Line,
    Profiles,
    read_labelled,
    read_served,
    weighed_labels,
)
from robust_agent.drift.vocabulary.lexicon import Lexicon
from robust_agent.drift.vocabulary.telling import showing
from robust_agent.drift.wording import quoted
from robust_agent.features import FEATURE_TYPES, ROLES
from robust_agent.features.neighbours import Neighbours
from robust_agent.tasks import Task

_FAULTS = {"vanished": 1} | {fault: code for code, fault in enumerate(FAULTS, 1)}
_ROUNDING = 0.006
"""A sentence has at least three digits."""


class Norms(NamedTuple):
    """What is usual for one input, where a change cannot say it."""

    profiles: Profiles = {}  # noqa: RUF012
    vocabulary: Vocabulary | None = None
    neighbours: Neighbours | None = None
    rule: Rule | None = None
    lexicon: Lexicon | None = None


def inputs_named(change: Change) -> list[str]:
    """Those that `rank` reads."""
    if change.kind == "dependence" and change.facts.names:
        return [change.signal, *change.facts.names]
    return [change.signal] if change.kind in ("input", "field") else []


def is_of_calendar(change: Change) -> bool:
    return change.key.startswith("calendar ")


def rank(change: Change, task: Task, observations: Observations, norms: Callable[[], Norms]) -> Floats:
    """Higher for a row that shows it better, and NaN for one that does not. `norms` may be costly."""
    facts, inputs = change.facts, observations.inputs
    with np.errstate(over="ignore", invalid="ignore"):
        if change.kind == "loss":
            return by_error(task, observations.rows, change.signal)
        if change.kind == "field":
            logged = inputs.unlisted.get(change.signal, np.zeros(len(observations), bool))
            return _where(logged != facts.fell)
        if change.kind == "dependence":
            pair = [inputs.numeric[name] for name in inputs_named(change) if name in inputs.numeric]
            return _by_dependence(pair[0], pair[1], facts) if len(pair) == 2 else np.zeros(len(observations))
        if facts.aspect == "confidence":
            return _by_number(sureness(task, observations.rows), facts)
        if is_of_calendar(change) and (rule := norms().rule):
            return _by_rule(change.signal, rule, observations)
        if is_of_words(change):
            lexicon = norms().lexicon if change.signal in inputs.text else None
            nothing = np.full(len(observations), np.nan)
            return showing(lexicon, lexicon.mark_input(observations, change.signal)) if lexicon else nothing
        if change.signal in inputs.vector and change.kind == "input" and facts.aspect not in _FAULTS:
            return _of_vector(change, task, observations, norms())
        return _of_lines(change, task, observations, {}, norms)


def by_error(task: Task, rows: Rows, signal: str = "loss") -> Floats:
    """Wrong rows: the largest error first, and among equal errors the surest."""
    loss = task.further_losses(rows).get(signal) or task.loss_signal(rows)
    errors, ranks = np.asarray(loss.values), np.full(len(rows), np.nan)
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


def _where(flags: Flags) -> Floats:
    return np.where(flags, 0.0, np.nan)


def _by_rule(name: str, rule: Rule, observations: Observations) -> Floats:
    """The rows that depart from their calendar or their count."""
    assert observations.timestamps is not None
    order, departed = np.argsort(observations.timestamps, kind="stable"), np.zeros(len(observations), bool)
    departed[order] = (
        following({name: rule}, observations.timestamps[order], observations.inputs[order])[name] == 2
    )
    return _where(departed)


def _of_vector(change: Change, task: Task, observations: Observations, norms: Norms) -> Floats:
    facts, vectors = change.facts, observations.inputs.vector[change.signal]
    if ROLES["distance"].label in facts.line or facts.aspect == "stuck":
        return _of_lines(change, task, observations, norms.profiles, lambda: norms)
    if norms.neighbours is None:
        return np.full(len(vectors), np.nan)
    novelty = norms.neighbours.novelty(vectors)
    if np.isnan(novelty).all() or facts.aspect != "place":
        return -novelty if facts.fell else novelty
    # Known topics in another mix are near their neighbours, and show only in where the vectors lie.
    return _standard(novelty) + _standard(norms.neighbours.along_shift(vectors))


def _standard(values: Floats) -> Floats:
    return (values - np.nanmean(values)) / (np.nanstd(values) or 1)


def _of_lines(
    change: Change, task: Task, observations: Observations, profiles: Profiles, norms: Callable[[], Norms]
) -> Floats:
    facts, nothing = change.facts, np.full(len(observations), np.nan)
    if change.kind == "outcome":
        lines, readings = read_labelled(task, observations)
    else:
        inputs = _only(observations.inputs, change.signal if change.kind == "input" else None)
        alone = Observations(observations.timestamps, observations.rows, inputs)
        lines, readings = read_served(task, alone, profiles, outputs=change.kind == "output")

    def own(found: list[Line]) -> Iterator[int]:
        return (i for i, line in enumerate(found) if (line.kind, line.signal) == (change.kind, change.signal))

    if facts.aspect in _FAULTS:
        has = (readings.faults[i] == _FAULTS[facts.aspect] for i in own(lines.faults))
        return next((_where(flags != facts.fell) for flags in has), nothing)
    found: list[tuple[Line, Floats | Categories]] = [
        *((lines.numbers[i], readings.numbers[i]) for i in own(lines.numbers)),
        *((lines.categories[i], readings.category(i)) for i in own(lines.categories)),
    ]
    if not found:
        return nothing
    _, values = max(found, key=lambda pair: len(label) if (label := pair[0].caption) in facts.line else -1)
    if isinstance(values, Categories):
        return _by_category(values, facts, norms if change.kind == "input" else Norms)
    return _by_number(np.where(np.isfinite(values), values, np.nan), facts)


def _only(inputs: Inputs, name: str | None) -> Inputs:
    alone = Inputs(wrong_type=inputs.wrong_type, outside=inputs.outside)
    for kind in FEATURE_TYPES:
        alone.of(kind).update((key, values) for key, values in inputs.of(kind).items() if key == name)
    return alone


def _by_category(column: Categories, facts: Facts, norms: Callable[[], Norms]) -> Floats:
    """The category that is named; of several, the commonest first."""
    counts, unseen = tally(column), facts.aspect == "unseen"
    named = np.array([quoted(value) in facts.names for value in column.values], bool)
    if (facts.aspect == "rare" or (unseen and (facts.more or not named.any()))) and len(counts):
        each = Categories(np.arange(len(counts), dtype=np.int32), column.values)
        if known := norms().vocabulary:
            named |= known.slots(each) == (known.unseen_slot if unseen else known.rare_slot)
        elif not unseen:
            named = counts <= np.median(counts)
    if facts.aspect == "share" and not counts[named].any():  # It is gone, and others came in its place.
        named = ~named
    ranks: Floats = np.append(np.where(named, counts, np.nan), np.nan)[column.codes]
    return ranks


def _by_number(values: Floats, facts: Facts) -> Floats:
    known, figures = ~np.isnan(values), list(map(float, facts.figures))
    if not known.any():
        return values
    if facts.aspect == "stuck":
        near = values[np.isclose(values, figures[0], _ROUNDING, 0) if figures else known]
        distinct, counts = np.unique(near, return_counts=True)
        return _where(np.isin(values, distinct[counts == counts.max(initial=0)]))
    if facts.aspect == "beyond":
        past = np.maximum(figures[0] - values, values - figures[-1])
        surely = past > _ROUNDING * np.abs(figures).max()
        return np.where(surely if surely.any() else past > 0, past, np.nan)
    sign = -1 if facts.fell else 1
    if facts.aspect == "spread":
        return _by_spread(values, *figures) if figures else sign * np.abs(values - np.nanmedian(values))
    if facts.aspect not in ("place", "confidence"):
        return _where(known)
    return _where(values == (not facts.fell)) if np.isin(values[known], (0, 1)).all() else sign * values


def _by_spread(values: Floats, low: float, high: float, new_low: float, new_high: float) -> Floats:
    """Wider: the furthest past an end that moved out. Narrower: the nearest to the new middle."""
    if new_high - new_low < high - low:
        return -np.abs(values - (new_low + new_high) / 2)
    down, up = low - new_low, new_high - high
    below = low - values if down > up / 4 else -np.inf
    above = values - high if up > down / 4 or down <= up / 4 else -np.inf
    return np.maximum(below, above)


def _by_dependence(first: Floats, second: Floats, facts: Facts) -> Floats:
    """The rows that most go against the old correlation, or with a stronger one."""
    scores = [place_scores(fit_scale(values), values) for values in (first, second)]
    return np.where(np.isfinite(first + second), (-1 if facts.fell else 1) * scores[0] * scores[1], np.nan)
