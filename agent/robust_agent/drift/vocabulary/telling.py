"""A shift of words as a sentence, and the rows that show it."""

from collections.abc import Mapping

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.vocabulary.lexicon import Lexicon
from robust_agent.drift.vocabulary.shift import WORDS, Shift, Usual, by_word, contrast_words
from robust_agent.drift.vocabulary.tallies import Marked, Tally
from robust_agent.drift.wording import percent, quoted
from robust_agent.features.words import LONG, NUMBER

_MOST_WORDS, _RISEN_TOLD, _FALLEN_TOLD = 10, 5, 3
_TIMES = 1.75
_NOTABLE = 6.0
"""Evidence that chance gives about one word in two thousand."""
_STRANGE = {"misspelt": "misspelt words", "unknown": "unknown words"}


class ChangedWord(msgspec.Struct, frozen=True):
    word: str
    reference: float
    window: float
    """The shares of texts that have it."""


def changed_words(usual: Usual, seen: Tally, names: Mapping[int, str]) -> list[ChangedWord]:
    """The most changed first. A word that has no name is too rare to be shown."""
    keys, evidence, before, after = by_word(usual, seen)
    named = (
        ChangedWord(word, before.item(at), after.item(at))
        for at in np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence > _NOTABLE)].tolist()
        if (word := names.get(keys.item(at)) or usual.tally.names.get(keys.item(at)))
    )
    found = list(named)
    rose, fell = ([it for it in found if (it.window > it.reference) == up] for up in (True, False))
    return rose[:_MOST_WORDS] + fell[:_MOST_WORDS]


def subject(shift: Shift, usual: Usual, names: Mapping[int, str]) -> str:
    """What the rows that show it have."""
    if shift.aspect in _STRANGE:
        return (
            _STRANGE[shift.aspect] if shift.least == 1 else f"{shift.least} or more {_STRANGE[shift.aspect]}"
        )
    if shift.aspect == "topic":
        return "words of new topics"
    word = names.get(shift.keys.item(0)) or usual.tally.names.get(shift.keys.item(0))
    return _shown(word) if word else "a word that is too rare to name"


def sentence(shift: Shift, words: list[ChangedWord], subject: str) -> Told:
    clauses = []
    # Words such as "my" move a little with any change, and tell nothing of it.
    marked = [it for it in words if max(it.window, it.reference) > _TIMES * min(it.window, it.reference)]
    told = marked or (words if shift.aspect == "word" else [])
    rose = [it for it in told if it.window > it.reference][:_RISEN_TOLD]
    fell = [it for it in told if it.window < it.reference][:_FALLEN_TOLD]
    if shift.aspect in _STRANGE or not told:
        clauses.append(f"{subject} in {percent(shift.after)} of rows (was {percent(shift.before)})")
    for way, its in (("more", rose), ("less", fell)):
        if its:
            first = f"{_shown(its[0].word)} ({percent(its[0].reference)} to {percent(its[0].window)} of rows)"
            clauses.append(f"{way} often {', '.join([first, *(_shown(it.word) for it in its[1:])])}")
    names = tuple(quoted(it.word) for it in rose + fell)
    return Told("; ".join(clauses), Facts("words", shift.after < shift.before, names=names, of_rows=True))


def _shown(word: str) -> str:
    return {NUMBER: "numbers", LONG: "long runs of letters"}.get(word) or quoted(word)


def showing(lexicon: Lexicon, marked: Marked) -> Floats:
    """For each row, how well it shows the way in which all of them differ. NaN if it does not."""
    seen = marked.tally(named=False)
    keys, evidence, before, after = by_word(lexicon.usual, seen)
    worth = np.log((after + 1e-3) / (before + 1e-3)) * (evidence > _NOTABLE / 2)
    shift = contrast_words(lexicon.usual, seen, 0)
    if shift and shift.aspect not in _STRANGE:
        worth[keys < WORDS] /= 4
    places = np.searchsorted(keys, marked.keys)
    known = np.append(keys, 0)[places] == marked.keys
    ranks = np.bincount(marked.rows[known], worth[places[known]], len(marked.sources))
    if shift and shift.after < shift.before:  # A word has gone, and any text without it shows that.
        ranks = np.where(marked.sources > 0, ranks + 1e-9, 0)
    return np.where(ranks > 0, ranks, np.nan)
