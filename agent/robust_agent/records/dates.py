"""Calendar days as people write them."""

import re
from datetime import date

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_PARTS = re.compile(r"[0-9]+|[a-z]+")
_ORDINAL = re.compile(r"(?<=[0-9])(?:st|nd|rd|th)\b(?: of)?")
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")


class AmbiguousDate(ValueError):
    """The order of day, month and year cannot be told."""


def field_order(time_format: str | None) -> str | None:
    """`dmy` for `%d/%m/%Y`; None if the format does not give all three as numbers."""
    order = "".join(re.findall("%-?([dmyY])", time_format or "")).lower()
    return order if sorted(order) == ["d", "m", "y"] else None


def read_date(text: str, order: str | None) -> date:
    """13/09/2026 needs an order as 01/09/2026 does: a file must not be read two ways."""
    text = _ORDINAL.sub("", _WEEKDAY.sub("", text.lower()))
    if re.fullmatch("[0-9]{8}", text):
        return date.fromisoformat(text)
    if match := _NUMERIC.fullmatch(text):
        first, separator, second, third = match.groups()
        if len(first) == 4:
            return _date([first, second, third], order if order == "ydm" and separator != "-" else "ymd")
        return _date(
            [first, second, third], order or ("dmy" if separator == "." and len(third) == 4 else None)
        )
    parts = _PARTS.findall(text)
    named = [place for place, part in enumerate(parts) if part.isalpha()]
    if len(parts) != 3 or named not in ([0], [1]) or len(name := parts[named[0]]) < 3:
        raise ValueError(text)
    parts[named[0]] = str([month.startswith(name) for month in _MONTHS.split()].index(True) + 1)
    return _date(parts, "mdy" if named == [0] else "ymd" if len(parts[0]) == 4 else "dmy")


def _date(parts: list[str], order: str | None) -> date:
    if order is None:
        raise AmbiguousDate
    year, month, day = (parts[order.index(field)] for field in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        raise ValueError(year)
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX reads %y
    return date(century + int(year), int(month), int(day))
