"""When two spellings mean the same value or the same name."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.(?:0+|[0-9]*[1-9]))?(?:[eE][-+][0-9]{1,2})?"
"""A number as programs print it. `01`, `1.10`, `12E3` and 19 digits are codes, and keep their spelling."""
PLAIN_INTEGERS = 10**15
"""From here on an integer is a code too, which a float would spell differently."""
FLAGS = (("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"))

_PLAIN_NUMBER = re.compile(PLAIN_NUMBER)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_WORD_BREAKS = re.compile(r"[\s_-]+")


def storable(text: str) -> str:
    """The text without NUL and lone surrogates, which databases refuse."""
    return _UNSTORABLE.sub("\ufffd", text)


def canonical(text: str) -> str | None:
    """One spelling for `1` and `1.0`, and for `true` and `TRUE`. None for an empty cell or NaN."""
    text = text.strip()
    if text in ("", "nan", "NaN"):
        return None
    if _PLAIN_NUMBER.fullmatch(text):
        return repr(float(text) + 0.0).removesuffix(".0")
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    return unicodedata.normalize("NFC", storable(text))  # é is one character or two, by who typed it


@lru_cache(maxsize=1 << 15)
def fold(name: str) -> str:
    """A column's name without its letter case and padding: `Outcome ID` is `outcome_id`."""
    return _WORD_BREAKS.sub("_", unicodedata.normalize("NFC", name.strip().casefold()))


def closest(word: str, names: Iterable[str]) -> str | None:
    """The name that the word is likeliest to be a slip for, if any is near."""
    by_lower = {name.lower(): name for name in names}
    close = difflib.get_close_matches(word[:200].lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def unambiguous(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The keys that have one value only."""
    values: dict[str, int] = {}
    clashes = {key for key, value in pairs if values.setdefault(key, value) != value}
    return {key: value for key, value in values.items() if key not in clashes}


class Classes:
    """Finds a declared class however it is spelled."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._exact = {canonical(name) or name: place for place, name in enumerate(names)}
        self._loose = unambiguous((name.casefold(), place) for name, place in self._exact.items())
        if flags := next((pair for pair in FLAGS if sorted(map(str.casefold, self._exact)) == [*pair]), None):
            # Beside other words, 0 and 1 may be places in the list of classes.
            for others in FLAGS if flags in FLAGS[:2] else FLAGS[1:]:
                self._loose |= {other: self._loose[flag] for flag, other in zip(flags, others, strict=True)}

    def place(self, text: str) -> int | None:
        key = canonical(text) or text
        if key in self._exact:
            return self._exact[key]
        # Number formats pad decimals: 0.50 is the class 0.5, unless 0.50 is itself declared.
        unpadded = canonical(key.rstrip("0")) if "." in key else None
        return self._loose.get(key.casefold(), self._exact.get(unpadded or key))


@lru_cache(maxsize=256)
def classes_of(names: tuple[str, ...]) -> Classes:
    return Classes(names)
