"""The names of the columns that hold predicted quantiles."""

import re
from functools import lru_cache

import numpy as np

from robust_agent.values.spelling import fold

QUANTILE = "quantile_"
"""Starts the Float64 column of a predicted quantile, both as logged and as stored."""
_SPELT = re.compile(r"quantile_?(?:0?[.,_]([0-9]{1,20})|([0-9]{2}))")
_DECIMALS = 6
"""Levels that come of arithmetic, such as 0.30000000000000004, mean the round number."""


def rounded(level: float) -> float:
    return round(level, _DECIMALS)


def quantile_field(level: float) -> str:
    return QUANTILE + np.format_float_positional(rounded(level))


@lru_cache(maxsize=4096)
def meant_field(name: str) -> str | None:
    """`quantile_0.9` for `Quantile 0.90`, `quantile_.9`, `quantile_0_9` and `quantile_90`."""
    found = _SPELT.fullmatch(fold(name))
    level = rounded(float(f"0.{found[1] or found[2]}")) if found else 0
    return quantile_field(level) if 0 < level < 1 else None
