"""What is known of every row, whether or not it has a label."""

from collections.abc import Mapping
from typing import NamedTuple

from robust_agent.core.times import DAY
from robust_agent.metrics.summary import Summary


class Strata(NamedTuple):
    """Each way in which the same rows divide."""

    periods: Mapping[int, Summary] = {}
    """By their start, earliest first."""
    period: int = DAY
    versions: Mapping[str, Summary] = {}
    segments: Mapping[str, Mapping[str, Summary]] = {}
    timezone: str = "UTC"


UNDIVIDED = Strata()
