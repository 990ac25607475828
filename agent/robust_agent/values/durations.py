"""Durations and times of day, as seconds."""

import re

import numpy as np
import polars as pl

from robust_agent.core.arrays import Floats

HOUR_AND_MINUTE = re.compile(r"^(?:[01]?[0-9]|2[0-3]):[0-5][0-9]$")
"""Also how a ratio or a lap time is written, so it is a time of day only where one is expected."""

_N = r"[0-9]+(?:\.[0-9]+)?"
_ISO = rf"^(?<sign>-?)P(?:(?<d>-?{_N})D)?(?:T(?:(?<h>{_N})H)?(?:(?<m>{_N})M)?(?:(?<s>{_N})S)?)?$"
# As Python, pandas and PostgreSQL print one. To a spreadsheet, it is a time early in its calendar.
_CLOCK = (
    r"^(?:(?:1900-01-)?(?<d>-?[0-9]+) (?:days?,? ?\+?)?|1899-12-3[01] |(?<sign>-))?"
    rf"(?:(?<h>[0-9]+):(?<m>[0-5][0-9]):(?<s>{_N}))?$"
)
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def seconds(text: pl.Series) -> Floats:
    """NaN where the text is neither."""
    text = text.str.strip_chars()
    found = np.full(len(text), np.nan)
    for pattern in (_ISO, _CLOCK):
        if text.str.contains(pattern).any():
            parts = text.str.extract_groups(pattern).struct
            amounts = np.array(
                [parts[unit].cast(pl.Float64).to_numpy() * size for unit, size in _SECONDS.items()]
            )
            sign = np.where((parts["sign"] == "-").fill_null(False).to_numpy(), -1, 1)
            # To the microsecond, so that 1:01.1 and 61.1 are the very same number.
            found = np.where(np.isnan(amounts).all(axis=0), found, sign * np.nansum(amounts, axis=0).round(6))
    return found
