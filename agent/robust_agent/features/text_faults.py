"""What happens to text on its way from a person to a model."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from math import ceil

import polars as pl
from numpy.random import Generator

from robust_agent.features.faults import MISSING, ColumnFault, Fault, Whole
from robust_agent.features.words import UNSPACED

Draws = list[list[float]]
"""Three for each word: whether it is struck, where, and how."""
_Alter = Callable[[list[str], list[str], Draws, float], None]
"""Changes the words and the gaps before them in place."""

_FEW, _MANY = (0.02, 0.05, 0.1, 0.25, 0.5), (0.05, 0.1, 0.25, 0.5, 1)
_WORD = rf"\s*(?:[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+)"
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm", "йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю")
_BESIDE = {
    key: row[max(0, at - 1) : at] + row[at + 1 : at + 2] for row in _KEYBOARD for at, key in enumerate(row)
}
_ACCENTED = dict(zip("aeiouncyAEIOUNCY", "áéíóúñçýÁÉÍÓÚÑÇÝ", strict=True))
_LATIN, _CYRILLIC = "aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ"
_LOOK_ALIKES = dict(zip(_LATIN + _CYRILLIC, _CYRILLIC + _LATIN, strict=True))
_MARKS = ",.!?;:"
_ACCENT = re.compile("[\u0300-\u036f]")


def _pick(choices: str, draw: float) -> str:
    return choices[int(draw * len(choices))]


def _typo(word: str, where: float, how: float) -> str:
    """A letter is dropped, doubled, swapped with the next, or replaced by the key beside it."""
    if not (letters := [at for at, sign in enumerate(word) if sign.isalpha()]):
        return word
    at = letters[int(where * len(letters))]
    head, letter, tail = word[:at], word[at], word[at + 1 :]
    slips = [head + 2 * letter + tail] + [head + tail] * (len(word) > 1)
    if tail[:1].isalpha() and tail[0] != letter:
        slips.append(head + tail[0] + letter + tail[1:])
    if keys := _BESIDE.get(letter.lower()):
        key = _pick(keys, how * 100 % 1)
        slips.append(head + (key.upper() if letter.isupper() else key) + tail)
    return slips[int(how * len(slips))]


def _case(word: str, where: float, how: float) -> str:
    return word.upper() if word.islower() else word.lower()


def _punctuation(word: str, where: float, how: float) -> str:
    bare = "".join(sign for sign in word if unicodedata.category(sign)[0] != "P")
    return word + _pick(_MARKS, how) if bare == word else bare


def _accents(word: str, where: float, how: float) -> str:
    bare, accents = _ACCENT.subn("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare) if accents else _replaced(_ACCENTED, word, where, how)


def _replaced(table: dict[str, str], word: str, where: float, how: float) -> str:
    if not (places := [at for at, sign in enumerate(word) if sign in table]):
        return word
    at = places[int(where * len(places))]
    return word[:at] + table[word[at]] + word[at + 1 :]


def _each(change: Callable[[str, float, float], str]) -> _Alter:
    def alter(words: list[str], gaps: list[str], draws: Draws, share: float) -> None:
        for at, (struck, where, how) in enumerate(draws):
            if struck < share:
                words[at] = change(words[at], where, how)

    return alter


def _drop(words: list[str], gaps: list[str], draws: Draws, share: float) -> None:
    """One word always stays: an empty text is `missing`."""
    limit = min(share, max(draw[0] for draw in draws))
    kept = [at for at, draw in enumerate(draws) if draw[0] >= limit]
    words[:], gaps[1:] = [words[at] for at in kept], [gaps[at] for at in kept[1:]]


def _swap(words: list[str], gaps: list[str], draws: Draws, share: float) -> None:
    """In fixed pairs, so that no word travels far, and a higher severity undoes no swap."""
    for at in range(int(2 * draws[0][1]) * (len(words) > 2), len(words) - 1, 2):
        if draws[at][0] < share:
            words[at], words[at + 1] = words[at + 1], words[at]


def _join(words: list[str], gaps: list[str], draws: Draws, share: float) -> None:
    gaps[1:] = [gap * (draw[0] >= share) for gap, draw in zip(gaps[1:], draws[1:], strict=True)]


def _by_words(alter: _Alter, column: pl.Series, whole: Whole, share: float, random: Generator) -> pl.Series:
    """The draws do not depend on the severity, so a higher one strikes the same words and more."""
    texts = column.cast(pl.String)
    altered = texts.to_list()
    for row, spaced in enumerate(texts.str.extract_all(_WORD).to_list()):
        if spaced:
            words = [word.lstrip() for word in spaced]
            gaps = [its[: len(its) - len(word)] for its, word in zip(spaced, words, strict=True)]
            end = altered[row][sum(map(len, spaced)) :]
            alter(words, gaps, random.random((len(words), 3)).tolist(), share)
            altered[row] = "".join(gap + word for gap, word in zip(gaps, words, strict=True)) + end
    return pl.Series(column.name, altered, pl.String)


def _truncate(column: pl.Series, whole: Whole, share: float, random: Generator) -> pl.Series:
    cut = [text and text[: max(1, ceil(round(len(text) * (1 - share), 6)))] for text in column]
    return pl.Series(column.name, cut, pl.String)


def _is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical)


def _fault(alter: _Alter, unit: str, severities: tuple[float, ...]) -> ColumnFault:
    return Fault(partial(_by_words, alter), f"share of {unit}", severities, most=1, takes=_is_text)


TEXT_FAULTS: dict[str, ColumnFault] = {
    "typos": _fault(_each(_typo), "words with a typo", _FEW),
    "case": _fault(_each(_case), "words in another case", _MANY),
    "dropped_words": _fault(_drop, "words dropped", _FEW),
    "swapped_words": _fault(_swap, "pairs of words swapped", _MANY),
    "joined_words": _fault(_join, "spaces lost", _FEW),
    "punctuation": _fault(_each(_punctuation), "words that gain or lose punctuation", _MANY),
    "accents": _fault(_each(_accents), "words that gain or lose accents", _FEW),
    "look_alikes": _fault(_each(partial(_replaced, _LOOK_ALIKES)), "words with a look-alike letter", _FEW),
    "truncation": Fault(
        _truncate, "share of each text cut off", (0.1, 0.2, 0.3, 0.5, 0.75), 1, takes=_is_text
    ),
    "missing": MISSING,
}
