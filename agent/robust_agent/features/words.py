"""The words of texts, as hashes. Only a word that several people have used is ever kept in clear."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TypeAlias

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Ints

Keys: TypeAlias = NDArray[np.uint32]
Sources: TypeAlias = NDArray[np.uint64]
"""32 bits for the different texts, and above them 32 for the units. Those that share a bit count as one."""
BITS = 32

READ_CHARS = 1_000
"""Of a longer text, only the start is read for its words and script."""
FEWEST_SOURCES = 5
_MANY_UNITS = 20
_COPIES = 50
"""One text that comes so often, from no known unit, is a template."""
_LETTERS = 20
"""A longer run of letters is a key or a name of something, and no word."""
_ALPHABETS_END = 0x0E00
"""Thai's first letter. Most scripts from there on spell no word letter by letter."""
_CHARS_AT_ONCE, _LEAST_CHARS = 1 << 19, 32
_BASE = 0x9E3779B97F4A7C15

NUMBER, LONG = "0", "_"
"""They stand for anything with a digit in it, and for any run of letters that is too long."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_SIGN = rf"[[{UNSPACED}]&&\p{{L}}]\p{{M}}*"
_WORD = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:'\p{L}+)?|\p{So}"


class Bag(msgspec.Struct, frozen=True):
    """Which words each row has, without their order or number."""

    sources: Sources
    """Each row's bits; 0 where it has no text."""
    rows: NDArray[np.int32]
    places: NDArray[np.int32]
    """Pairs of a row and a place in `keys`, by row."""
    keys: Keys
    spelled: list[str]
    variants: Keys
    """Words by two by letters: the keys of the word less each letter, and of each letter with its
    neighbours. 0 where there is none."""

    def __len__(self) -> int:
        return len(self.sources)

    def by_word(self) -> tuple[Ints, Sources]:
        """The rows that have each word, and their sources."""
        sources = np.zeros(len(self.keys), np.uint64)
        np.bitwise_or.at(sources, self.places, self.sources[self.rows])
        return np.bincount(self.places, minlength=len(self.keys)), sources

    def discreet(self) -> "Bag":
        """Fit to be stored."""
        shown = may_name(*self.by_word()).tolist()
        spelled = [word * is_shown for word, is_shown in zip(self.spelled, shown, strict=True)]
        return msgspec.structs.replace(self, spelled=spelled)


def look_up(among: Keys, keys: Keys) -> tuple[Ints, Flags]:
    """Their places among rising keys, and whether they are there."""
    places = np.minimum(among.searchsorted(keys), len(among) - 1)
    return places, among[places] == keys if len(among) else np.zeros(keys.shape, bool)


def source_count(sources: Sources) -> NDArray[np.uint8]:
    """At least so many different texts, and units. A handful of units are tenants, and not people."""
    texts, units = np.bitwise_count(sources.astype(np.uint32)), np.bitwise_count(sources >> np.uint64(BITS))
    if int(np.bitwise_or.reduce(sources) >> np.uint64(BITS)).bit_count() < _MANY_UNITS:
        return texts
    return np.where(units > 0, np.minimum(texts, units), texts)


def may_name(counts: Ints, sources: Sources) -> Flags:
    texts, units = np.bitwise_count(sources.astype(np.uint32)), np.bitwise_count(sources >> np.uint64(BITS))
    return np.where(units > 0, units >= FEWEST_SOURCES, (texts >= FEWEST_SOURCES) | (counts >= _COPIES))


def words_of(texts: pl.Series) -> tuple[Ints, pl.Series]:
    """Each word, and its row. In a script without spaces, each pair of neighbouring signs is a word."""
    rows, words = [np.zeros(0, np.int64)], [pl.Series(dtype=pl.String)]
    for among, lists in _word_lists(texts.str.head(READ_CHARS)):
        rows.append(np.repeat(among, lists.list.len().fill_null(0).to_numpy()))
        words.append(lists.explode().drop_nulls())
    return np.concatenate(rows), pl.concat(words)


def _word_lists(texts: pl.Series) -> Iterator[tuple[Ints, pl.Series]]:
    plain = is_ascii(texts)
    if len(rows := np.flatnonzero(plain)):
        yield rows, texts[rows].str.to_lowercase().str.extract_all("[a-z0-9]+(?:'[a-z]+)?")
    if not len(rows := np.flatnonzero(~plain)):
        return
    texts = texts[rows].str.normalize("NFKC").str.to_lowercase().str.replace_all("’", "'", literal=True)
    if texts.str.contains(_SIGN).any():
        less_the_first = texts.str.replace_all(f"{_SIGN}((?:{_SIGN})*)", " $1")
        yield from ((rows, its.str.extract_all(_SIGN * 2)) for its in (texts, less_the_first))
        texts = texts.str.replace_all(f"(?:{_SIGN})+", " ")
    yield rows, texts.str.extract_all(_WORD)


def is_ascii(texts: pl.Series) -> Flags:
    return (texts.str.len_bytes() == texts.str.len_chars()).fill_null(True).to_numpy()


def batches(texts: pl.Series) -> list[slice]:
    """Of rows whose words take little memory together."""
    ends = np.cumsum(
        texts.str.len_bytes().fill_null(0).to_numpy().clip(_LEAST_CHARS, READ_CHARS), dtype=np.int64
    )
    starts = np.flatnonzero(np.diff(ends // _CHARS_AT_ONCE)) + 1
    return [slice(*its) for its in pairwise([0, *starts.tolist(), len(texts)])]


def bag_of(texts: pl.Series, units: Ints | None = None) -> Bag:
    return joined([_bag(texts[part], None if units is None else units[part]) for part in batches(texts)])


def _bag(texts: pl.Series, units: Ints | None) -> Bag:
    rows, found = words_of(texts)
    coded = found.cast(pl.Categorical(known := pl.Categories.random()))
    spelled = (
        known.to_series()
        .str.replace(r".*\p{N}.*", NUMBER)
        .str.replace(f".{{{_LETTERS + 1},}}", LONG)
        .to_list()
    )
    hashes, variants = _hashed(spelled)
    keys, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    pairs = np.sort(rows << 32 | places[coded.to_physical().to_numpy()])
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    rows, places = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
    # Texts that differ only in a number, a case or a comma are one text.
    sources = _bit(np.bincount(rows, keys[places], len(texts)).astype(np.int64))
    if units is not None:
        sources |= _bit(units) * (units >= 0) << np.uint64(BITS)
    sources *= texts.is_not_null().to_numpy()
    words = [spelled[first] for first in firsts.tolist()]
    return Bag(sources, rows, places, keys, words, variants[firsts])


def _bit(hashes: Ints) -> Sources:
    return np.uint64(1) << (hashes % BITS).astype(np.uint64)


def joined(bags: Sequence[Bag]) -> Bag:
    if len(bags) == 1:
        return bags[0]
    # A later bag's spelling wins, since a stored one may lack it.
    every = np.concatenate([bag.keys for bag in reversed(bags)])
    keys, firsts = np.unique(every, return_index=True)
    starts = np.cumsum([0, *map(len, bags)]).tolist()
    spelled = [word for bag in reversed(bags) for word in bag.spelled]
    return Bag(
        np.concatenate([bag.sources for bag in bags]),
        np.concatenate([bag.rows + start for bag, start in zip(bags, starts, strict=False)]),
        np.concatenate([np.searchsorted(keys, bag.keys).astype(np.int32)[bag.places] for bag in bags]),
        keys,
        [spelled[first] for first in firsts.tolist()],
        np.concatenate([bag.variants for bag in reversed(bags)])[firsts],
    )


def _hashed(words: Sequence[str]) -> tuple[Keys, Keys]:
    """A polynomial, which gives every deletion at once. polars' own hash may change with its version."""
    letters = np.array(words, f"<U{_LETTERS}").view(np.uint32).reshape(len(words), _LETTERS)
    powers, inverse = _powers()
    terms = letters * powers
    heads = terms.cumsum(axis=1)
    variants = _mixed(heads - terms + (heads[:, -1:] - heads) * inverse)
    padded = np.pad(letters, ((0, 0), (1, 1)))
    triples = _mixed(padded[:, :-2] * powers[0] + padded[:, 1:-1] * powers[1] + padded[:, 2:] * powers[2])
    spelt = (letters > 0) & (letters[:, 1:2] > 0) & (letters[:, :1] < _ALPHABETS_END)
    return _mixed(heads[:, -1]), np.stack([variants, triples], axis=1) * spelt[:, None]


@cache
def _powers() -> tuple[NDArray[np.uint64], np.uint64]:
    powers = np.array([pow(_BASE, place + 1, 1 << 64) for place in range(_LETTERS)], np.uint64)
    return powers, np.uint64(pow(_BASE, -1, 1 << 64))


def _mixed(sums: NDArray[np.uint64]) -> Keys:
    """At least 2**8: lower keys are left to the caller."""
    mixed = (sums ^ sums >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.maximum((mixed >> np.uint64(32)).astype(np.uint32), 1 << 8)
