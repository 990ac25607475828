"""What is known of every row, whether or not it has a label."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from robust_agent.core.times import DAY, to_datetime
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.hours import Hours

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
    hours: Mapping[int, Hours] = {}
    """By the start of each period, where those are days."""

    def moment(self, start: int) -> str:
        when = to_datetime(start).astimezone(ZoneInfo(self.timezone))
        clock = f" {when:%H:%M}" if self.period < DAY or when.hour or when.minute else ""
        return f"{when.day} {when:%B}{clock}"


UNDIVIDED = Strata()
