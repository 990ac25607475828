"""Numbers, shares and spans as a person would write them."""

from collections.abc import Mapping, Sequence

import numpy as np

from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND

_LONGEST_NAME, _MOST_LISTED = 60, 20


def numbers(values: Sequence[float]) -> list[str]:
    """With three significant digits, or as many more as it takes to tell the values apart."""
    for digits in range(3, 18):
        texts = [_number(value, digits) for value in values]
        if len(set(texts)) >= len(set(values)):
            break
    return texts


def _number(value: float, digits: int) -> str:
    if 10**digits <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    if share >= 0.9995:
        return "100%"
    digits = 3 if share > 0.99 else 2
    return (
        np.format_float_positional(max(0.0, round(100 * share, 4)), digits, fractional=False, trim="-") + "%"
    )


def quoted(value: str) -> str:
    return repr(value if len(value) <= _LONGEST_NAME else value[:_LONGEST_NAME] + "…")


def taken_for(calendar: Mapping[str, str]) -> list[str]:
    """A sentence on the inputs that move by themselves, if there are any."""
    names = ", ".join(f"{name} ({words})" for name, words in list(calendar.items())[:_MOST_LISTED])
    more = f" and {len(calendar) - _MOST_LISTED} more" if len(calendar) > _MOST_LISTED else ""
    sentence = f"Taken for calendar inputs or counters, and watched only for breaking step: {names}{more}."
    return [sentence] if calendar else []


def renamed(names: Mapping[str, str]) -> str:
    """From old names to new ones."""
    old, new = (", ".join(map(quoted, list(its)[:3])) for its in (names, names.values()))
    kind, more = "category" if len(names) == 1 else "categories", " and others" * (len(names) > 3)
    return f"unseen {kind} {new}{more}, likely a rename of {old}{more}"


def where(segment: Mapping[str, str] | None) -> str:
    """To follow what is said of some rows. Nothing, if it is said of all."""
    return "".join(f" where {name} is {quoted(value)}" for name, value in (segment or {}).items())


def duration(span: int) -> str:
    units = (("days", DAY), ("hours", HOUR), ("minutes", MINUTE))
    name, unit = next(((name, unit) for name, unit in units if span >= 2 * unit), ("seconds", SECOND))
    return f"{span / unit:.0f} {name}"
