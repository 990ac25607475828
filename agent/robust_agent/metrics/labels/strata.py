"""What is known of every row, whether or not it has a label."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from robust_agent.core.times import DAY
from robust_agent.metrics.summary import Summary

if TYPE_CHECKING:
    from robust_agent.metrics.labels.sample import Labels


class Strata(NamedTuple):
    """Each way in which the same rows divide."""

    periods: Mapping[int, Summary] = {}
    """By their start, earliest first."""
    period: int = DAY
    versions: Mapping[str, Summary] = {}
    segments: Mapping[str, Mapping[str, Summary]] = {}
    timezone: str = "UTC"
    whole: "Labels | None" = None
    """Of the rows that these are a slice of. A slice is not divided further, so it learns from them."""
    subject: str | None = None
    """The segment, or `version`, that the slice is one value of."""


UNDIVIDED = Strata()
