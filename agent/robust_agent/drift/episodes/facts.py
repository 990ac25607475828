"""What a change's sentence says, as data, and the sentences that several detectors share."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from robust_agent.drift.wording import numbers, percent, quoted

_FAULT_WORDS = {
    "missing": "missing",
    "wrong type": "of the wrong type",
    "infinite": "infinite",
    "outside": "outside its declared domain",
}


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    """Users' values stand here as they do in the sentence, so no more of them is stored."""

    aspect: str = ""
    """A fault; of a category unseen, share or rare; of a number place, spread, beyond, stuck, vanished or
    confidence; dependence; field; or words."""
    fell: bool = False
    """It went down, narrowed, grew rarer or is gone."""
    line: str = ""
    """The label of the line that shows it."""
    names: tuple[str, ...] = ()
    """Quoted categories, or the partner of a dependence."""
    more: bool = False
    """There are other unseen categories than those named."""
    figures: tuple[str, ...] = ()
    """A stuck value; the ends of the range that was left; or those of the middle, before and now."""
    total: bool = False
    """One category has every row."""
    of_rows: bool = False
    """Single rows show it, such as those with a fault or a wild value."""


class Told(NamedTuple):
    text: str
    facts: Facts

    def of_line(self, label: str) -> "Told":
        return Told(
            self.text.strip().replace("  ", " ", not label), msgspec.structs.replace(self.facts, line=label)
        )

    def under(self, label: str) -> "Told":
        """Of a line of categories, whose label leads."""
        return (
            Told(f"{label}: {self.text}", msgspec.structs.replace(self.facts, line=label)) if label else self
        )


def fault(aspect: str, before: float, after: float) -> Told:
    was, now = percent(before), percent(after)
    facts = Facts(aspect, fell=after < before and was != now, of_rows=True)
    return Told(f"{_FAULT_WORDS[aspect]} in {now} of rows (was {was})", facts)


def share(category: str | None, before: float, after: float) -> Told:
    """None is for the rare ones together."""
    names, now = () if category is None else (quoted(category),), percent(after)
    facts = Facts("share" if names else "rare", names=names, total=now == "100%")
    return Told(f"share of {names[0] if names else 'rare values'} {percent(before)} to {now}", facts)


def unseen(categories: Sequence[str], after: float) -> Told:
    names, more = tuple(map(quoted, categories[:3])), len(categories) > 3
    listed = (
        f"{'category' if len(names) == 1 else 'categories'} {', '.join(names)}".strip() + " and others" * more
    )
    return Told(
        f"unseen {listed} in {percent(after)} of rows", Facts("unseen", names=names, more=more, of_rows=True)
    )


def rate(label: str, before: float, after: float) -> Told:
    return Told(f"{label} {percent(before)} to {percent(after)}", Facts("place", after < before))


def moved(what: str, before: float, after: float, aspect: str = "place") -> Told:
    return Told(f"{what} {' to '.join(numbers([before, after]))}", Facts(aspect, after < before))


def beyond(label: str, least: float, most: float, after: float) -> Told:
    first, last = numbers([least, most])
    text = f"{label} far outside the reference's range ({first} to {last}) in {percent(after)} of rows"
    return Told(text, Facts("beyond", figures=(first, last), of_rows=True))


def in_own_words(text: str, aspect: str, level: float) -> Told:
    return Told(text, Facts("place" if aspect == "place" else "spread", level <= 0))


_NUMBER = r"(-?(?:inf|[0-9.]+(?:e[-+]?[0-9]+)?))%?"
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_RELEASED = (
    *((aspect, rf"^{words} in (?:# of rows \(was #)?") for aspect, words in _FAULT_WORDS.items()),
    ("vanished", "^its values changed, and then went missing"),
    ("field", "logged$"),
    ("unseen", "^(?:'': )?unseen categor"),
    ("rare", "share of rare values"),
    ("share", "share of ''|which was rare"),
    ("stuck", "stuck at (?:#|one vector)"),
    ("beyond", r"range \(# to #\)|was always #, "),
    ("spread", "was # to #, now # to #|^vectors spread"),
    ("place", "# to #|^vectors moved"),
)
"""Each # stands for a number, and '' for a quoted name."""


def of_released(words: str, kind: str) -> Facts:
    """From the words after the signal's name, which are all that the release stored, or `forget` leaves."""
    if kind == "dependence" and (pair := re.match(r"correlation with (.+) (\S+) to (-?[\d.]+)", words)):
        return Facts(kind, float(pair[3]) < float(pair[2]), names=(pair[1],))
    bare = _QUOTED.sub("''", words.replace("reference's", "reference")).partition("; ")[0]
    matches = ((aspect, re.search(pattern.replace("#", _NUMBER), bare)) for aspect, pattern in _RELEASED)
    aspect, match = next((it for it in matches if it[1]), ("", None))
    figures = tuple(filter(None, match.groups())) if match else ()
    fell = "no longer" in bare or "less widely" in bare
    if figures and aspect in ("place", *_FAULT_WORDS):
        before, after = map(float, figures if aspect == "place" else figures[::-1])
        fell, figures = after < before, ()
    names = tuple(_QUOTED.findall(words)) if aspect in ("unseen", "share") else ()
    total = aspect in ("share", "rare") and re.search("(to|in) 100%", bare) is not None
    # The line's label is somewhere in the words.
    return Facts(aspect, fell, words, names, " and others " in bare, figures, total, "% of rows" in bare)
