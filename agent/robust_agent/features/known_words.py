"""Which of a text's words some usual texts lack, and which of those look like slips."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.features.words import Bag, Keys, look_up, source_count

FEWEST_TEXTS = 50
MOST_KNOWN, _MOST_SPELLED = 100_000, 10_000
_OFTEN = 0.0015


class KnownWords(msgspec.Struct, frozen=True):
    keys: Keys
    near: Keys
    triples: Keys
    """Of words that are not rare: each with and without a letter; and their letters by threes. All rise."""

    def strangers(self, bag: Bag, *, own: bool = False) -> tuple[Floats, Floats]:
        """Each row's unknown words; and those that are spelled unlike any, yet within a slip of a known one.

        NaN where it has no text. `own`: it was fitted on these rows, which must not vouch for themselves.
        """
        unknown = ~look_up(self.keys, bag.keys)[1]
        if own:
            unknown |= source_count(bag.by_word()[1]) == 1
        misspelt = unknown.copy()
        shorter, triples = bag.variants[unknown].transpose(1, 0, 2)
        near = _among(self.near, np.column_stack([bag.keys[unknown], shorter])).any(axis=1)
        misspelt[unknown] = near & (_among(self.triples, triples) != (triples > 0)).any(axis=1)
        return _by_row(bag, unknown), _by_row(bag, misspelt)


def _by_row(bag: Bag, words: Flags) -> Floats:
    return np.where(bag.sources > 0, np.bincount(bag.rows, words[bag.places], len(bag)), np.nan)


def _among(known: Keys, keys: Keys) -> Flags:
    found = keys > 0
    found[found] = look_up(known, keys[found])[1]
    return found


def fit_known_words(bag: Bag) -> KnownWords | None:
    """None if it has too few texts."""
    if (texts := np.count_nonzero(bag.sources)) < FEWEST_TEXTS:
        return None
    counts, sources = bag.by_word()
    ranked = np.argsort(-counts, kind="stable")
    spelled = ranked[source_count(sources)[ranked] > 1][:_MOST_SPELLED]
    often = spelled[counts[spelled] > _OFTEN * texts]
    near, triples = np.append(bag.variants[often, 0], bag.keys[often]), bag.variants[spelled, 1]
    return KnownWords(
        np.sort(bag.keys[ranked[:MOST_KNOWN]]), *(np.unique(it[it > 0]) for it in (near, triples))
    )
