"""What is kept of a reference's words, and what it makes of other rows' words."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Ints, Observations
from robust_agent.drift.vocabulary.shift import (
    MISSPELT,
    STEPS,
    UNKNOWN,
    WORDS,
    Usual,
    clumping,
    contrast_words,
    dispersion,
)
from robust_agent.drift.vocabulary.tallies import WHOLE, Marked, Tally, in_a_row
from robust_agent.features.known_words import MOST_KNOWN, KnownWords, fit_known_words
from robust_agent.features.text import Texts
from robust_agent.features.words import (
    FEWEST_SOURCES,
    READ_CHARS,
    Bag,
    Keys,
    bag_of,
    batches,
    look_up,
    may_name,
    source_count,
)

BLOCK_ROWS, WINDOW_ROWS = 100, 1_000
MOST_NAMED = 1_000
_MOST_TEXTS, _MOST_CHARS = 50_000, 5_000_000
_RARE = 0.01
_STRETCHES = 20
_SORTED = 5
"""Rows that clump more than so were sorted by their subject, which says nothing of traffic."""


class Lexicon(msgspec.Struct, frozen=True):
    known: KnownWords
    common: Keys
    usual: Usual

    def mark(self, bag: Bag, *, own: bool = False) -> Marked:
        """A row with unknown or misspelt words also gets keys that say how many.

        `own`: it was fitted on these rows, to which their own words must not seem known.
        """
        rare = ~look_up(self.common, bag.keys)[1][bag.places]
        parts = rare * (WHOLE // np.bincount(bag.rows, rare, len(bag)).clip(1, WHOLE))[bag.rows]
        found: list[tuple[Any, ...]] = [(bag.rows, bag.keys[bag.places], parts)]
        for first, counts in zip((UNKNOWN, MISSPELT), self.known.strangers(bag, own=own), strict=True):
            for key, least in enumerate(STEPS, first):
                rows = np.flatnonzero(counts >= least)
                found.append((rows, np.full(len(rows), key, np.uint32), np.zeros(len(rows))))
        rows, keys, parts = map(np.concatenate, zip(*found, strict=True))
        order, starts = (
            np.argsort(rows, kind="stable"),
            np.bincount(rows + 1, minlength=len(bag) + 1).cumsum(),
        )
        shown = np.flatnonzero(may_name(*bag.by_word()))
        names = {
            key: bag.spelled[at] for at, key in zip(shown.tolist(), bag.keys[shown].tolist(), strict=True)
        }
        names = {key: word for key, word in names.items() if key not in self.usual.tally.names}
        return Marked(bag.sources, starts, keys[order], parts[order].astype(np.uint8), names)

    def mark_input(self, observations: Observations, name: str) -> Marked:
        texts, units = observations.inputs.text[name].column, observations.rows.unit
        bags = (bag_of(texts[part], None if units is None else units[part]) for part in batches(texts))
        return in_a_row([self.mark(bag) for bag in bags])

    def without_rare_words(self, tally: Tally) -> Tally:
        """For a summary that outlives its rows: nobody could then tell whose a word's hash is."""
        usual = self.usual.tally
        return tally.only(tally.nameable() | (tally.keys < WORDS) | (usual.of(tally.keys) >= FEWEST_SOURCES))


def fit_lexicon(bag: Bag, *, dated: bool = False) -> Lexicon | None:
    """None if it has too few texts."""
    if not (known := fit_known_words(bag)):
        return None
    (counts, sources), texts = bag.by_word(), int(np.count_nonzero(bag.sources))
    lexicon = Lexicon(known, bag.keys[counts > max(_RARE * texts, 5)], Usual.of_nothing())
    shared = source_count(sources) > 1
    marked = lexicon.mark(bag, own=True)
    # A reference that repeats its rows knows fewer words than its size suggests.
    copies = float(np.median(counts[~shared])) if not shared.all() else 1.0
    usual = Usual(marked.tally().bounded(MOST_KNOWN, MOST_NAMED), max(1.0, min(copies, texts / 500)))
    swing = max(_swings(usual, marked), default=0.0) if dated else 0.0
    return replace(lexicon, usual=replace(usual, swing=swing, clumping=_clumping(marked)))


def _clumping(marked: Marked) -> float:
    starts = range(0, min(len(marked.sources), _STRETCHES * BLOCK_ROWS) - BLOCK_ROWS + 1, BLOCK_ROWS)
    blocks = (marked[start : start + BLOCK_ROWS].tally(named=False) for start in starts)
    found = clumping([dispersion(*pair) for pair in pairwise(its for its in blocks if its.rows)])
    return found if found < _SORTED else 1.0


def _swings(usual: Usual, marked: Marked) -> Iterator[float]:
    """The evidence that stretches of the reference give against the rest of it."""
    rows, whole = len(marked.sources), usual.tally
    size = min(WINDOW_ROWS, rows // 4)
    for start in np.linspace(0, rows - size, min(_STRETCHES, rows // size)).astype(int).tolist():
        stretch = marked[start : start + size].tally(named=False, in_order=True)
        counts = (whole.counts - stretch.of(whole.keys)).astype(np.uint32)
        rest = replace(whole, rows=whole.rows - stretch.rows, counts=counts)
        if shift := contrast_words(replace(usual, tally=rest), stretch):
            yield shift.evidence


def fit_lexicons(reference: Observations) -> dict[str, Lexicon]:
    """For each text input of which it has enough."""
    times, units, found = reference.timestamps, reference.rows.unit, {}
    dated = times is not None and len(times) > 1 and bool(times.min() < times.max())
    for name, texts in reference.inputs.text.items():
        rows = _affordable(texts)
        bag = bag_of(texts[rows].column, None if units is None else units[rows])
        if lexicon := fit_lexicon(bag, dated=dated):
            found[name] = lexicon
    return found


def _affordable(texts: Texts) -> Ints:
    lengths = texts.lengths()
    rows = np.flatnonzero(lengths > 0)
    most = min(_MOST_TEXTS, int(_MOST_CHARS * len(rows) / max(1, lengths[rows].clip(max=READ_CHARS).sum())))
    # RandomState's stream is frozen, so stored summaries outlive an upgrade of numpy.
    return rows if len(rows) <= most else np.sort(np.random.RandomState(0).choice(rows, most, replace=False))
