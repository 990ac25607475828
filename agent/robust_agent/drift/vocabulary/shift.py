"""Whether some rows' words differ from the usual ones, beyond chance and by enough to matter."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.streams.evidence import cohens_h
from robust_agent.drift.vocabulary.tallies import WHOLE, Tally
from robust_agent.features.words import BITS, FEWEST_SOURCES, Keys, source_count

STEPS = (1, 2, 4, 8, 16)
UNKNOWN, MISSPELT, WORDS = 1, 1 + len(STEPS), 1 + 2 * len(STEPS)
"""The first keys of the rows with at least so many such words, and of real words."""

_BURST, _MISSPELT_BURST, _FLOOD = 40, 25, 200
"""Rows. Fewer may be one person's; and a few people's count only if they are a flood."""
_LEAST_SHIFT = 0.75
"""Of `min_shift`: a measured shift falls short of the true one half of the time."""
_SEARCH = math.log(200)
"""About so many words are common enough to be tried."""
_SWAYED = 1.75
"""Common words come and go with each conversation's subject, by more than neighbouring blocks show."""
_TIMES = np.array([4.0, 12.0, 50.0])[:, None]
_PRIOR = 0.003
"""A new topic makes one rare word in three hundred so many times as common."""
_LEEWAY = 1.25
"""How far chance may leave the number of sources that their bits imply too low."""
_CHANCE_DISPERSION = 1.25
_TELLING = {"unknown": 1, "word": 2, "topic": 2, "misspelt": 3}
"""Typos make new words too, and both are unknown."""
_ONE = 1 + 2e-12
_ALONE = 2.5
"""So many rare words in a row count in full."""


class Usual(msgspec.Struct, frozen=True):
    tally: Tally
    copies: float = 1.0
    """How many of its rows are worth one."""
    swing: float = 0.0
    """The most evidence that it gave against itself."""
    clumping: float = 1.0
    """Above 1 if its rows came in conversations: how many of them were then worth one."""

    @classmethod
    def of_nothing(cls) -> "Usual":
        none = np.zeros(0, np.uint32)
        return cls(Tally(0, none, none, none, none.astype(np.float32), none.astype(np.uint64)))


class Shift(NamedTuple):
    aspect: str
    """`misspelt`, `unknown`, `topic` for rare words that rose together, or `word`."""
    evidence: float
    """A log-likelihood ratio, less what the search for it explains."""
    keys: Keys
    before: float
    after: float
    """The shares of rows that show it."""

    @property
    def strength(self) -> float:
        return cohens_h(self.before, self.after)

    @property
    def least(self) -> int:
        """Of unknown or misspelt words: how many a row has."""
        return STEPS[(self.keys.item(0) - UNKNOWN) % len(STEPS)]


def contrast_words(usual: Usual, seen: Tally, min_shift: float = 0.2, limit: float = 0.0) -> Shift | None:
    """Of the shifts with more evidence than `limit`, the one that says most."""
    limit = max(limit, 2 * usual.swing)
    found = [its for its in _shifts(usual, seen, min_shift, limit) if its.evidence > limit]
    most = max((its.evidence for its in found), default=0)
    return max(
        found, key=lambda its: (its.evidence > most / 2 and _TELLING[its.aspect], its.evidence), default=None
    )


def _shifts(usual: Usual, seen: Tally, min_shift: float, limit: float) -> Iterator[Shift]:
    if not seen.rows or not usual.tally.rows:
        return
    least = _LEAST_SHIFT * min_shift
    keys, evidence, before, after = by_word(usual, seen, _MISSPELT_BURST)
    strangers = float(evidence[(keys == UNKNOWN) & (after > before)].sum())
    change = 2 * np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
    burst = np.where((keys >= MISSPELT) & (keys < WORDS), _MISSPELT_BURST, _BURST)
    evidence *= (change >= least) & (np.abs(after - before) * seen.rows >= burst)
    if (evidence > limit).any():
        spread = (source_count(seen.sources) >= FEWEST_SOURCES) | seen.nameable() | (seen.counts >= _FLOOD)
        evidence *= (after < before) | (seen.of(keys, spread) > 0)
    evidence *= (after > before) | (keys >= WORDS)  # The reference's own unknown words are an upper bound.
    kinds = ("unknown", UNKNOWN, MISSPELT), ("misspelt", MISSPELT, WORDS), ("word", WORDS, 1 << 32)
    for aspect, first, last in kinds:
        among = slice(*np.searchsorted(keys, [first, last]))
        if (evidence[among] > limit).any():
            at = among.start + evidence[among].argmax()
            found = evidence[at]
            if aspect == "word":
                found = found / _SWAYED - _SEARCH
            yield Shift(aspect, float(found), keys[at : at + 1], float(before[at]), float(after[at]))
    if (topic := _topic(usual, seen)) and topic.after > topic.before and topic.strength >= least:
        # Most words of a new topic come only once, and say something only together.
        yield topic._replace(evidence=topic.evidence + min(strangers / 2, topic.evidence))


def by_word(usual: Usual, seen: Tally, fewest: int = 5) -> tuple[Keys, Floats, Floats, Floats]:
    """The words that are seen or due in `fewest` rows, the evidence that each changed, and its shares."""
    then = usual.tally
    due = max(FEWEST_SOURCES, then.rows // 200, math.ceil(fewest * then.rows / max(1, seen.rows)))
    keys = np.sort(np.append(seen.keys[seen.counts >= fewest], then.keys[then.counts >= due]))
    keys = keys[np.diff(keys, prepend=np.uint32(0)) > 0]
    before, after = then.of(keys) / then.rows, seen.of(keys) / seen.rows
    worth = then.rows / usual.copies
    pooled = (worth * before + seen.rows * after) / (worth + seen.rows)
    return keys, worth * _divergence(before, pooled) + seen.rows * _divergence(after, pooled), before, after


def clumping(steps: Sequence[float]) -> float:
    """From the `dispersion` of blocks and their neighbours. A change is one step, and does not count."""
    typical = float(np.median(steps)) if steps else 1.0
    return typical if typical > _CHANCE_DISPERSION else 1.0


def dispersion(one: Tally, other: Tally) -> float:
    """How many times as much as chance would have it the common words of two blocks differ."""
    keys = one.keys[(one.counts + other.of(one.keys)) >= 8]
    first, second, rows = one.of(keys), other.of(keys), one.rows + other.rows
    pooled = (first + second) / rows
    variance = pooled * (1 - pooled) * rows / (one.rows * other.rows)
    squares = (first / one.rows - second / other.rows)[variance > 0] ** 2 / variance[variance > 0]
    return float(squares.mean()) if len(squares) else 1.0


def _divergence(share: Floats, other: Floats) -> Floats:
    share, other = share + 1e-12, other + 1e-12
    return np.asarray(
        share * np.log(share / other) + (_ONE - share) * np.log((_ONE - share) / (_ONE - other))
    )


def _topic(usual: Usual, seen: Tally) -> Shift | None:
    """Rare words that each say little. Given a word's rows on both sides, those seen are binomial.

    Words of one row are not independent, so they share its evidence. Nor are rows of one source.
    """
    then, chosen = usual.tally, (seen.parts > 0) & (seen.counts > 1)
    keys, counts = seen.keys[chosen], seen.counts[chosen].astype(np.float64)
    signs = source_count(seen.sources)[chosen]
    with np.errstate(divide="ignore"):
        apart = np.minimum(seen.spells[chosen], -BITS * np.log1p(-(signs / BITS)) * _LEEWAY)
    earlier, odds = then.of(keys), seen.rows * usual.copies / then.rows
    ratios = apart * np.log(_TIMES) - (apart + earlier / usual.copies) * np.log(
        (1 + odds * _TIMES) / (1 + odds)
    )
    ratios = np.logaddexp.reduce(ratios, axis=0) + math.log(_PRIOR / len(_TIMES))
    parts = seen.parts[chosen] / WHOLE
    evidence = np.sqrt(_ALONE * parts / counts).clip(max=1) * np.logaddexp(ratios, math.log(1 - _PRIOR))
    risen = (ratios > -1) & (signs > 1)
    if not risen.any():
        return None
    before = (earlier * parts / counts)[risen].sum() / then.rows
    after = (parts * apart / counts)[risen].sum() / seen.rows
    ranked = keys[risen][np.argsort(-evidence[risen], kind="stable")]
    return Shift("topic", float(evidence.sum()), ranked, min(1.0, float(before)), min(1.0, float(after)))
