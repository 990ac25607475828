"""How far each input's histogram in a window lies from the reference's."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.calendar.fitting import FOLLOWING
from robust_agent.drift.calendar.rules import BREAK, Rule, Rules
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import is_of_topics, is_of_words
from robust_agent.drift.reference import tail
from robust_agent.drift.reference.histograms import (
    INFINITE,
    MISSING,
    OUTSIDE,
    VALUES,
    WRONG_TYPE,
    Bins,
    Column,
    Histograms,
    Ranges,
    fit_ranges,
)
from robust_agent.drift.renames import IN_A_ROW, MISSED, is_as_common, plainly
from robust_agent.drift.streams.evidence import chance_ratio
from robust_agent.drift.vocabulary.shift import Usual, contrast_words
from robust_agent.drift.vocabulary.tallies import Tally
from robust_agent.drift.vocabulary.telling import ChangedWord, changed_words, sentence, subject
from robust_agent.drift.wording import numbers

_MATERIAL = 0.2**2 / 8
"""The Jensen-Shannon divergence, in nats, of a normal input that has moved 0.2 standard deviations."""
_SIGMAS = 4.5
_WORDS, _NAMED_WORDS = _SIGMAS**2 / 2, 3.0
"""The evidence that a shift of words needs, and where a detector has found one."""
_PSI_FLOOR = 1e-4
_FAR_RISE = 0.1
"""As from 1% of rows to 2.25%."""
_NOVELTY = "Distance from the nearest rows of the reference, in the reference's own percentiles."
_FAULTS = {MISSING: "(missing)", WRONG_TYPE: "(wrong type)", INFINITE: "(infinite)"}


class Histogram(msgspec.Struct, frozen=True):
    labels: list[str]
    reference: list[int]
    window: list[int]


class FeatureDrift(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    distance: float | None
    """Jensen-Shannon, base 2: from 0 for the same histogram to 1 for nothing in common."""
    shifted: bool
    """A detector named this input, or the distance is both material and beyond sampling error."""
    kind: str
    line: str = ""
    """Of an input that is read as several lines, the figures are those of the most changed one."""
    rows: int
    missing: int
    infinite: int
    wrong_type: int
    outside: int
    histogram: Histogram
    psi: float | None = None
    ks: float | None = None
    wasserstein: float | None = None
    unseen_rows: int = 0
    """With a category that the reference lacks, or a vector unlike its own if there are too many of those."""
    unseen: dict[str, int] = {}
    """The most frequent categories that the reference lacks."""
    reason: str | None = None
    """Why there is no distance."""
    calendar: str | None = None
    """What it is taken for, if it moves by itself. The figures are then of its departures from that."""
    departed: int = 0
    renamed: dict[str, str] = {}
    """Categories that an unseen one seems to have replaced, and their new names."""
    vocabulary: str = ""
    words: list[ChangedWord] = []
    """Of a text whose words have shifted: how, in a sentence; and those that rose and fell most."""


def contrast(
    bins: Bins,
    reference: Histograms,
    window: Histograms,
    changes: Sequence[Change],
    rules: Rules | None = None,
    taken: Mapping[str, str] | None = None,
) -> dict[str, FeatureDrift]:
    """`rules` are the reference's calendar inputs, and `taken` those that the detectors have found."""
    named = {change.signal for change in changes if change.kind == "input"}
    of_topics = {change.signal for change in changes if is_of_topics(change)}
    before, after = reference.dense(bins), window.dense(bins)
    found: dict[str, list[FeatureDrift]] = {}
    for column in bins.columns:
        cells = slice(column.start, column.start + column.size)
        unseen = window.unseen.get(column.name + column.label, {})
        drift = _contrast(column, before[cells], after[cells], unseen)
        marks = [side.calendar.get(column.name, (0, 0)) for side in (reference, window)]
        if words := (taken or {}).get(column.name) or _taken_for(
            (rules or {}).get(column.name), drift, marks[1][0]
        ):
            drift = _of_departures(
                drift, words, np.stack([before[cells], after[cells]]), [it[1] for it in marks]
            )
        found.setdefault(column.name, []).append(drift)
    for column in bins.columns:
        tails = [np.array(side.novelty.get(column.name, [0])) for side in (reference, window)]
        if column.line or not all(map(np.any, tails)):
            continue
        if column.name in of_topics or _has_new_topics(*tails, long_run=column.long_run_variance):
            found[column.name].append(_of_novelty(found[column.name][0], np.stack(tails)))
    of_words = {change.signal for change in changes if is_of_words(change)}
    for name, lexicon in (bins.lexicons or {}).items():
        if seen := window.words.get(name):
            limit = _NAMED_WORDS if name in of_words else _WORDS
            found[name] += _of_words(found[name][0], lexicon.usual, seen, limit * lexicon.usual.clumping)
    return {
        name: msgspec.structs.replace(
            max(lines, key=lambda line: (_is_of_a_tail(line) and _stands_out(lines), line.distance or 0)),
            shifted=(name in named and not _keeps_step(lines[0], changes, name))
            or any(line.shifted for line in lines),
            outside=lines[0].outside,
            vocabulary=lines[-1].vocabulary,
            words=lines[-1].words,
        )
        for name, lines in found.items()
    }


def _has_new_topics(before: Ints, after: Ints, *, long_run: float) -> bool:
    """Only the far tail counts: there a few rows say more than the divergence of all would."""
    error = math.sqrt(long_run * (1 / before.sum() + 1 / after.sum()))
    evidence = (after @ tail.evidence_of_cells(before)).max() / long_run
    return bool(evidence > _SIGMAS**2 / 2 or tail.far_rise(before, after) > max(_FAR_RISE, _SIGMAS * error))


def _of_novelty(first: FeatureDrift, counts: Ints) -> FeatureDrift:
    shares = counts / counts.sum(axis=1, keepdims=True)
    return msgspec.structs.replace(
        first,
        distance=_distance(_jensen_shannon(shares)),
        shifted=True,
        line=_NOVELTY,
        histogram=Histogram(tail.LABELS, *counts.tolist()),
        psi=_psi(shares),
        ks=float(np.abs(np.subtract(*shares.cumsum(axis=1))).max()),
        wasserstein=None,
        unseen_rows=int(counts[1, tail.FAR :].sum()),
    )


def _of_words(first: FeatureDrift, usual: Usual, seen: Tally, limit: float) -> list[FeatureDrift]:
    """The texts with and without the words that changed most, if any did."""
    if not (shift := contrast_words(usual, seen, limit=limit)):
        return []
    words, what = changed_words(usual, seen, seen.names), subject(shift, usual, seen.names)
    sides = np.array([first.histogram.reference, first.histogram.window])
    missing = sides[:, np.array(first.histogram.labels) == _FAULTS[MISSING]]
    texts = sides.sum(axis=1) - missing.sum(axis=1)
    having = np.rint(texts * [shift.before, shift.after]).astype(np.int64)
    labels = [f"with {what}", "without", *[_FAULTS[MISSING]] * missing.shape[1]]
    drift = _measured(first, labels, np.column_stack([having, texts - having, missing]), 1.0)
    told = sentence(shift, words, what).text
    named = {"line": "vocabulary", "vocabulary": told, "words": words}
    return [msgspec.structs.replace(drift, shifted=True, ks=None, wasserstein=None, **named)]


def _is_of_a_tail(line: FeatureDrift) -> bool:
    return line.line == _NOVELTY or bool(line.vocabulary)


def _stands_out(lines: list[FeatureDrift]) -> bool:
    """In a small window, chance alone gives the other lines a greater distance."""
    return sum(line.shifted for line in lines) == 1


def _keeps_step(drift: FeatureDrift, changes: Sequence[Change], name: str) -> bool:
    """Then any change that names it is from before it was known to move by itself."""
    broke = any(change.signal == name and BREAK in change.key for change in changes)
    return bool(drift.calendar) and not (broke or drift.distance)


def _taken_for(rule: Rule | None, drift: FeatureDrift, follow: int) -> str | None:
    """A rule that the reference left in doubt counts if the window bears it out."""
    if rule is None or rule.sure:
        return rule.words if rule else None
    borne_out = follow >= FOLLOWING * max(1, drift.rows - drift.missing)
    return rule.words if borne_out and (rule.constant is None or drift.shifted) else None


def _of_departures(drift: FeatureDrift, words: str, counts: Ints, departed: list[int]) -> FeatureDrift:
    cells = np.column_stack([counts[:, VALUES:].sum(1) - departed, departed, counts[:, list(_FAULTS)]])
    held = np.flatnonzero(cells.any(axis=0))
    labels = [["as due", "departs", *_FAULTS.values()][place] for place in held]
    drift = msgspec.structs.replace(
        drift,
        calendar=words,
        departed=departed[1],
        ks=None,
        wasserstein=None,
        unseen_rows=0,
        unseen={},
        renamed={},
    )
    return _measured(drift, labels, cells[:, held], 1.0)


def of_counts(labels: list[str], counts: Ints, long_run: float) -> FeatureDrift:
    """Of anything that is counted by category, with the reference's counts first."""
    drift = FeatureDrift(
        distance=None,
        shifted=False,
        kind="categorical",
        rows=int(counts[1].sum()),
        missing=0,
        infinite=0,
        wrong_type=0,
        outside=0,
        histogram=Histogram([], [], []),
    )
    return _measured(drift, labels, counts, long_run)


def of_numbers(sides: Sequence[tuple[Floats, Floats]], long_run: float) -> FeatureDrift:
    """Of the reference's numbers and the window's, each given as values and how many rows have them."""

    def quantiles(values: Floats, counts: Floats, levels: Floats) -> Floats:
        order = np.argsort(values, kind="stable")
        places = np.searchsorted(counts[order].cumsum(), levels * counts.sum())
        return np.asarray(values[order.take(places, mode="clip")])

    ranges = fit_ranges(quantiles(*sides[0], np.linspace(0, 1, 2001)))
    size = len(ranges.centres)
    cells = (
        np.bincount(np.searchsorted(ranges.edges, values, "right"), rows, size) for values, rows in sides
    )
    before, after = (np.append(np.zeros(VALUES), np.diff(its.cumsum().round(), prepend=0)) for its in cells)
    column = Column("", 0, VALUES + size, long_run, ranges)
    drift = _contrast(column, before.astype(np.int64), after.astype(np.int64), {})
    was, now = ([float(it) for it in quantiles(*side, np.array([0.1, 0.5, 0.9]))] for side in sides)
    if abs(now[1] - was[1]) >= abs(now[2] - now[0] - was[2] + was[0]) / 4:
        return msgspec.structs.replace(drift, line="median {} to {}".format(*numbers([was[1], now[1]])))
    ends = numbers([was[0], was[2], now[0], now[2]])
    return msgspec.structs.replace(drift, line="the middle 80% was {} to {}, now {} to {}".format(*ends))


def _measured(drift: FeatureDrift, labels: list[str], counts: Ints, long_run: float) -> FeatureDrift:
    """With the figures of this histogram, whose first row is the reference's."""
    drift = msgspec.structs.replace(drift, histogram=Histogram(labels, *counts.tolist()))
    sizes = counts.sum(axis=1)
    if not sizes.all():
        return msgspec.structs.replace(
            drift, reason=f"the {'window' if sizes[0] else 'reference'} has no rows"
        )
    shares = counts / sizes[:, None]
    divergence = _jensen_shannon(shares)
    return msgspec.structs.replace(
        drift,
        distance=_distance(divergence),
        shifted=_is_material(divergence, counts, long_run),
        psi=_psi(shares),
    )


def _contrast(column: Column, before: Ints, after: Ints, unseen: dict[str, int]) -> FeatureDrift:
    counts = np.stack([before, after])
    labels, shown = _display(column, counts)
    words = column.vocabulary
    drift = FeatureDrift(
        distance=None,
        shifted=False,
        kind=column.kind,
        line=column.label,
        rows=int(shown[1].sum()),
        missing=int(after[MISSING]),
        infinite=int(after[INFINITE]),
        wrong_type=int(after[WRONG_TYPE]),
        outside=int(after[OUTSIDE]),
        histogram=Histogram(labels, shown[0].tolist(), shown[1].tolist()),
        unseen_rows=int(after[VALUES + words.unseen_slot]) if words else 0,
        unseen=unseen,
    )
    found = _measured(drift, labels, shown, column.long_run_variance)
    if found.distance is None:
        return found
    if not found.shifted and not counts[:, VALUES:].any():
        return msgspec.structs.replace(drift, reason="no row has a value of the right type")
    ks, wasserstein = _ordered_distances(column, counts[:, VALUES:])
    renamed = _renamed(column, counts[:, VALUES:], unseen)
    shifted = found.shifted or bool(renamed)
    return msgspec.structs.replace(found, ks=ks, wasserstein=wasserstein, renamed=renamed, shifted=shifted)


def _renamed(column: Column, counts: Ints, unseen: dict[str, int]) -> dict[str, str]:
    words = column.vocabulary
    if words is None or not unseen or len(words.common) < 2 or words.open_ended:
        return {}
    due = dict(zip(words.common, counts[0] * counts[1].sum() / max(1, counts[0].sum()), strict=False))
    left = dict(zip(words.common, counts[1].tolist(), strict=False))
    gone = [old for old in due if not left[old] and due[old] >= MISSED * column.long_run_variance]
    spelled = {plainly(old): old for old in reversed(words.common)}
    found: dict[str, str] = {}
    for new, count in unseen.items():
        if old := spelled.get(plainly(new)):
            found |= {old: new} if count >= max(IN_A_ROW, left[old] / 4) else {}
        elif len(gone) == 1 and is_as_common(count, due[gone[0]]):
            found.setdefault(gone[0], new)
    return found


def _distance(divergence: float) -> float:
    return min(1.0, round(math.sqrt(divergence / math.log(2)), 12))


def _psi(shares: Floats) -> float:
    floored = np.maximum(shares, _PSI_FLOOR)
    return float(np.sum((floored[1] - floored[0]) * np.log(floored[1] / floored[0])))


def _jensen_shannon(shares: Floats) -> float:
    ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
    return max(0.0, float(np.sum(shares * np.log(ratios))) / 2)


def _is_material(divergence: float, counts: Ints, long_run: float) -> bool:
    """With nothing changed, the divergence is a multiple of a chi-squared variable."""
    freedom = max(1, counts.shape[1] - 1)
    unit = long_run * float(np.sum(1 / counts.sum(axis=1))) / 8
    return divergence > max(unit * freedom * chance_ratio(freedom, _SIGMAS), unit * freedom + _MATERIAL)


def _ordered_distances(column: Column, counts: Ints) -> tuple[float | None, float | None]:
    """Kolmogorov-Smirnov and Wasserstein, over the finite values."""
    sizes = counts.sum(axis=1, keepdims=True)
    if column.ranges is None or not sizes.all():
        return None, None
    cumulative = np.cumsum(counts, axis=1) / sizes
    gaps = np.abs(cumulative[0] - cumulative[1])
    with np.errstate(over="ignore", invalid="ignore"):
        context = float(gaps[:-1] @ np.diff(column.ranges.centres))
    return float(gaps.max()), context if math.isfinite(context) else None


def _display(column: Column, counts: Ints) -> tuple[list[str], Ints]:
    """The bins that hold a row on either side, and their labels."""
    values = counts[:, VALUES:]
    if column.ranges is not None:
        labels, values = _range_bins(column.ranges, values)
    elif column.vocabulary is not None:
        labels = [*column.vocabulary.common, "(other)", "(unseen)"]
        if column.vocabulary.open_ended:
            labels, values = labels[:-1], np.add.reduceat(values, np.arange(len(labels) - 1), axis=1)
    labels += _FAULTS.values()
    values = np.hstack([values, counts[:, list(_FAULTS)]])
    held = np.flatnonzero(values.any(axis=0))
    return [labels[i] for i in held], values[:, held]


def _range_bins(ranges: Ranges, counts: Ints) -> tuple[list[str], Ints]:
    """Everything past either end of the reference's range makes one bin."""
    outer = (len(ranges.edges) - len(ranges.inner)) // 2
    starts = np.append(0, outer + 1 + np.arange(len(ranges.inner)))
    edges = ranges.inner.tolist()
    # An edge just past a value closes that value's cell, and reads as the value itself.
    closes = [False, *(math.nextafter(low, math.inf) == high for low, high in pairwise(edges))]
    texts = numbers([edges[i - 1] if closing else edges[i] for i, closing in enumerate(closes)])
    labels = [low if low == high else f"{low} to {high}" for low, high in pairwise(texts)]
    return [f"below {texts[0]}", *labels, f"above {texts[-1]}"], np.add.reduceat(counts, starts, axis=1)
