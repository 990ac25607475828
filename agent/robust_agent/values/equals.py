"""Categories that are one value, though their types or their routes spell them differently."""

import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories
from robust_agent.values.cells import respelled
from robust_agent.values.durations import HOUR_AND_MINUTE, seconds
from robust_agent.values.precision import narrowed, unwidened
from robust_agent.values.spelling import canonical, unambiguous

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
_LONG_FRACTION = re.compile(r"-?[0-9]\.[0-9]{7,}")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_DURATION = re.compile(r"-?P[-0-9T]|.*[0-9](?::[0-9]{2}:| day)|[0-9]{1,2}:[0-9]{2}$")
_FLAGS = {"false": "0", "true": "1"}
_LETTERS = {"f": "0", "t": "1"}
"""PostgreSQL's flags. Among other values they are letters."""


def spelled_like(found: Categories, known: Iterable[str], *, numbers: bool) -> Categories:
    """A value that is not known takes the spelling of the one known value that it equals.

    `1.10` equals `1.1` only if one side holds `numbers`: as text, they are two versions.
    """
    names = tuple(known)
    new = list(set(found.values).difference(names)) if names else []
    flags = {*_FLAGS, *_LETTERS, "0", "1"}
    letters = flags.issuperset(new) and flags.issuperset(names)
    if not new or not (places := _places(names, numbers, letters)):
        return found
    spellings = {
        text: names[place]
        for text, key in zip(new, _keys(new, numbers, letters), strict=True)
        if (place := places.get(key, places.get(_rounded(key)))) is not None
    }
    return respelled(found, lambda text: spellings.get(text, text)) if spellings else found


def as_printed(text: str) -> str:
    """0.7 for 0.699999988079071, which is 0.7 as a float32."""
    if len(text) < 12 or "." not in text or not _DECIMAL.fullmatch(text):
        return text
    value = float(text)
    return text if (short := unwidened(value)) == value or not short % 1 else repr(short)


def has_other_spellings(text: str) -> bool:
    return (
        text in _FLAGS
        or text in _LETTERS
        or "\ufffd" in text
        or any(pattern.match(text) for pattern in (_DECIMAL, _UUID, _DURATION))
    )


@lru_cache(maxsize=256)
def _places(names: tuple[str, ...], numbers: bool, letters: bool) -> dict[str, int]:
    places = [place for place, name in enumerate(names) if has_other_spellings(name)]
    pairs = list(zip(_keys([names[place] for place in places], numbers, letters), places, strict=True))
    return unambiguous((_rounded(key), place) for key, place in pairs) | unambiguous(pairs)


def _rounded(key: str) -> str:
    """A long fraction as `%f` prints it: 0.333333."""
    short = f"{float(key):.6f}" if _LONG_FRACTION.fullmatch(key) else key
    return key if short == key or short.endswith("00") else short.removesuffix("0")


def _keys(values: Sequence[str], numbers: bool, letters: bool) -> list[str]:
    if letters:
        return [(_FLAGS | _LETTERS).get(text, text) for text in values]
    values = [f"{text}:00" if HOUR_AND_MINUTE.match(text) else text for text in values]
    spans = [text for text in values if _DURATION.match(text)]
    lengths = seconds(pl.Series(spans, dtype=pl.String)).tolist() if spans else []
    plain = {
        text: repr(its).removesuffix(".0") for text, its in zip(spans, lengths, strict=True) if its == its
    }
    return [_key(plain.get(text, text), numbers) for text in values]


def _key(text: str, numbers: bool) -> str:
    if _DECIMAL.fullmatch(text) and (numbers or canonical(text) == text == repr(float(text))):
        value = unwidened(float(text))
        return repr(narrowed(value, np.float32)[1] if value % 1 and abs(value) < 1e4 else value).removesuffix(
            ".0"
        )
    if _DAY.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            return (moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment).isoformat()
    if _UUID.fullmatch(text):  # Parquet holds its 16 bytes, which were read as text
        return canonical(uuid.UUID(text).bytes.decode(errors="replace")) or text
    return _FLAGS.get(text, text)
