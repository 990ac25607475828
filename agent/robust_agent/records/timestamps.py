"""Timestamps in any form, as microseconds since the epoch. A row's instant never depends on other rows."""

import re
from datetime import date

import numpy as np
import polars as pl

from robust_agent.config.models import NUMBER_FORMATS
from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND
from robust_agent.values.cells import as_text, distinct, only, present, repeated, spread
from robust_agent.values.numbers import NO_VALUE
from robust_agent.values.problems import Problems

_EPOCH = date(1970, 1, 1).toordinal()
_EARLIEST = (date.min.toordinal() - _EPOCH) * DAY
_LATEST = (date.max.toordinal() + 1 - _EPOCH) * DAY - 1
_SPREADSHEET_EPOCH = (date(1899, 12, 30).toordinal() - _EPOCH) * DAY

_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ])[0-9:]{8}(\.[0-9]+)?(Z|[-+][0-9:]{2,5})?")
_DATE_AND_CLOCK = (
    r"(?i)^(?P<date>.+?)"
    r"(?:(?:t|,? at |,?\s+|_)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9]|60)(?:[.,](?P<fraction>[0-9]+))?)?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01]?[0-9]):?(?P<minutes>[0-5][0-9])?)?"
    r"(?: utc|\[[a-z_/]+\])?)?$"
)
_COMPACT = r"^((?:19|20)[0-9]{6})T?([0-9]{2})([0-9]{2})([0-9]{2})((?:\.[0-9]+)?Z?)$"

_UNREADABLE = "is not a time; write ISO 8601 (2027-01-31T14:00:00Z), or give the model a `time_format`"
_AMBIGUOUS = (
    "is written in an ambiguous form, in which either the day or the month may come first; "
    'give the model a `time_format`, such as "%d/%m/%Y" or "%m/%d/%Y"'
)
_AMBIGUOUS_NUMBER = (
    "may count a spreadsheet's days or seconds since 1970; "
    f"give the model a `time_format` of {' or '.join(NUMBER_FORMATS)}"
)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_PARTS = re.compile(r"[0-9]+|[a-z]+")
_ORDINAL = re.compile(r"(?<=[0-9])(?:st|nd|rd|th)\b(?: of)?")
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")


def read_timestamps(column: pl.Series, model: Model, problems: Problems) -> tuple[Ints, Flags]:
    """The instants, and which rows have one."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime | pl.Date):
        instants = _from_datetimes(column, model.timezone)
    elif dtype.is_numeric():
        instants = _from_numbers(column, model, problems)
    else:
        instants = _from_text(as_text(column), model, problems)
    dated = present(instants)
    values = (instants.fill_null(0) if instants.null_count() else instants).to_numpy()
    problems.blame(column, (values < _EARLIEST) | (values > _LATEST), "is outside the years 1 to 9999")
    return values, dated


def _from_datetimes(column: pl.Series, zone: str) -> pl.Series:
    written_zone = getattr(column.dtype, "time_zone", None)
    moments = column.cast(pl.Datetime("us", written_zone)).cast(pl.Int64)
    return moments if written_zone else _localised(moments, zone)


def _localised(wall: pl.Series, zone: str) -> pl.Series:
    """As zoneinfo reads a wall clock: the offset before the change holds in a repeated or skipped hour."""
    if zone == "UTC":
        return wall

    def instants(clock: pl.Expr) -> pl.Expr:
        moments = clock.clip(_EARLIEST - DAY, _LATEST + 2 * DAY).cast(pl.Datetime("us"))
        return moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").cast(pl.Int64)

    clock = pl.col("clock")
    return wall.to_frame("clock").select(instants(clock).fill_null(instants(clock - DAY) + DAY)).to_series()


def _from_numbers(column: pl.Series, model: Model, problems: Problems) -> pl.Series:
    numbers = column.cast(pl.Float64).to_numpy()
    if model.time_format == "spreadsheet_days":
        days = np.abs(numbers) < 1e7
        wall = _whole(np.round(np.where(days, numbers, np.nan) * (DAY / 1000)) * 1000) + _SPREADSHEET_EPOCH
        return _localised(wall, model.timezone).fill_null(_from_epoch(column, numbers))
    if model.time_format == "epoch_seconds":
        return _from_epoch(column, numbers)
    problems.blame(column, (numbers >= 20_000) & (numbers < 80_000), _AMBIGUOUS_NUMBER)
    # 20270131 and 20270131140000 are digits of a date: as counts they would fall in 1970 and 2612.
    digits = ((numbers >= 19e6) & (numbers < 21e6)) | ((numbers >= 19e12) & (numbers < 21e12))
    if model.time_format and re.fullmatch("(%[YymdHMS])+", model.time_format):
        digits = np.abs(numbers) < 1e14
    instants = _from_epoch(column, numbers)
    if digits.any():
        text = only(digits, as_text(column).str.strip_suffix(".0"))
        instants = _from_words(text, model, problems).zip_with(pl.Series(digits), instants)
    return instants


def _from_epoch(column: pl.Series, numbers: Floats) -> pl.Series:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size from 1973 to the year 5138."""
    size = np.abs(numbers)
    scale = np.where(size < 1e11, SECOND, np.where(size < 1e14, 1000, 1))
    if column.dtype.is_integer() and (size < 9e18).all():
        whole = column.cast(pl.Int64).to_numpy()
        return pl.Series(np.where(size < 1e17, whole * scale, whole // 1000))
    if column.dtype.is_integer() and (fits := size < 9e18).any():
        filled = only(fits, column).fill_null(0)
        exact = _from_epoch(filled, np.where(fits, numbers, 0))
        return exact.zip_with(pl.Series(fits), _whole(numbers))
    with np.errstate(over="ignore"):
        return _whole(np.where(size < 1e17, numbers * scale, numbers / 1000))


def _whole(microseconds: Floats) -> pl.Series:
    return pl.Series(np.round(microseconds).clip(-4e18, 4e18), nan_to_null=True).cast(pl.Int64)


def _from_text(text: pl.Series, model: Model, problems: Problems) -> pl.Series:
    """Each reader takes the cells that the earlier ones left, so the usual file needs only the first."""
    instants = repeated(None, pl.Int64, len(text))
    for read in (_from_iso, _from_digits, _from_words):
        found = read(text, model, problems)
        instants = found if read is _from_iso else instants.fill_null(found)
        if found.null_count() == text.null_count():
            break
        text = only(~present(instants), text).str.strip_chars()
    return instants


def _from_iso(text: pl.Series, model: Model, _: Problems) -> pl.Series:
    match = _ISO.fullmatch(text[0] or "") if len(text) else None
    if not match:
        return repeated(None, pl.Int64, len(text))
    separator, fraction, offset = match.groups()
    pattern = f"%Y-%m-%d{separator}%H:%M:%S{'%.f' if fraction else ''}{'%#z' if offset else ''}"
    moments = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    instants = _from_datetimes(moments, model.timezone)
    # %Y would take the 01 of 01-09-26 for a year.
    early = instants.to_numpy() < (date(1000, 1, 1).toordinal() - _EPOCH) * DAY
    return only(~early, instants) if early.any() else instants


def _from_digits(text: pl.Series, model: Model, problems: Problems) -> pl.Series:
    instants = repeated(None, pl.Int64, len(text))
    for dtype in (pl.Int64, pl.Float64):
        numbers = only(~present(instants), text).str.replace(",", ".").cast(dtype, strict=False)
        if numbers.null_count() < len(numbers):
            instants = instants.fill_null(_from_numbers(numbers, model, problems))
    return instants


def _from_words(text: pl.Series, model: Model, problems: Problems) -> pl.Series:
    instants = _by_format(text, model)
    left = only(~present(instants), text)
    if left.null_count() == len(left):
        return instants
    parts = left.str.replace(_COMPACT, "${1}T${2}:${3}:${4}${5}").str.extract_groups(_DATE_AND_CLOCK)
    clock = parts.struct.unnest().select("date", time=_time_of_day(), offset=_offset())
    days, ambiguous = _days(clock["date"], _field_order(model.time_format))
    wall = days + clock["time"]
    found = (wall - clock["offset"]).fill_null(_localised(wall, model.timezone))
    problems.blame(text, ambiguous, _AMBIGUOUS)
    blank = left.str.to_lowercase().is_in(NO_VALUE).fill_null(True).to_numpy()
    unreadable = _UNREADABLE if model.time_format is None else f"does not fit the format {model.time_format}"
    problems.blame(text, ~blank & ~present(found), unreadable)
    return instants.fill_null(found)


def _by_format(text: pl.Series, model: Model) -> pl.Series:
    """By the model's own `time_format`, which is written in Python's codes."""
    nothing = repeated(None, pl.Int64, len(text))
    if model.time_format in (None, *NUMBER_FORMATS):
        return nothing
    pattern = (model.time_format or "").replace(".%f", "%.f").replace("%z", "%#z")
    if re.search("%[fZ]", pattern):
        return nothing  # polars reads %f as nanoseconds and ignores a zone's name
    try:
        moments = text.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        return nothing
    return _from_datetimes(
        only((moments.dt.year() >= 1000).fill_null(False).to_numpy(), moments), model.timezone
    )


def _days(dates: pl.Series, order: str | None) -> tuple[pl.Series, Flags]:
    """Each date's midnight, and where it is ambiguous."""
    found = distinct(dates)
    days, ambiguous = [np.nan] * len(found.values), [False] * len(found.values)
    for place, text in enumerate(found.values):
        try:
            days[place] = _read_date(text[:80], order).toordinal() - _EPOCH
        except (ValueError, OverflowError) as error:
            ambiguous[place] = isinstance(error, _AmbiguousDate)
    return _whole(spread(found, days, np.nan, np.float64)) * DAY, spread(found, ambiguous, False, np.bool_)


def _part(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64).fill_null(0)


def _time_of_day() -> pl.Expr:
    hour, half = _part("hour"), pl.col("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(hour.is_between(1, 12))
        .then(hour % 12 + (half == "p").cast(pl.Int64) * 12)
    )
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    return hour * HOUR + _part("minute") * MINUTE + _part("second") * SECOND + fraction


def _offset() -> pl.Expr:
    """Null for a time without a zone."""
    size = _part("hours") * HOUR + _part("minutes") * MINUTE
    zoned = pl.col("sign").is_not_null() | pl.col("utc").is_not_null()
    return pl.when(pl.col("sign") == "-").then(-size).when(zoned).then(size)


class _AmbiguousDate(ValueError):
    """The order of day, month and year cannot be told."""


def _field_order(time_format: str | None) -> str | None:
    """`dmy` for `%d/%m/%Y`; None if the format does not give all three as numbers."""
    order = "".join(re.findall("%-?([dmyY])", time_format or "")).lower()
    return order if sorted(order) == ["d", "m", "y"] else None


def _read_date(text: str, order: str | None) -> date:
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
        raise _AmbiguousDate
    year, month, day = (parts[order.index(field)] for field in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        raise ValueError(year)
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX reads %y
    return date(century + int(year), int(month), int(day))
