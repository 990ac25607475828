"""Charts, which the page's script draws as they stand, and intervals placed against their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from robust_agent.core.estimates import Estimate
from robust_agent.sections.report import Finding

_MARGIN = 0.2
_LABEL_WIDTH = 22
"""In percent of a gauge."""


class Trace(Struct, omit_defaults=True):
    name: str
    style: str
    """A colour of the style sheet."""
    y: Sequence[float | None]
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None


class Rule(Struct):
    name: str
    style: Literal["reference", "goal"]
    y: float


class Chart(Struct, kw_only=True, omit_defaults=True):
    title: str
    caption: str
    x: Sequence[float]
    series: list[Trace]
    tips: list[str]
    """What pointing at each x says."""
    bars: bool = False
    percent: bool = False
    x_title: str | None = None
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None
    labels: list[str] | None = None
    """For an x that counts bins."""
    zone: str | None = None
    """For an x in seconds since 1970."""
    rules: list[Rule] = []
    shades: list[tuple[float, float]] = []


class Limits(NamedTuple):
    floor: float | None = None
    ceiling: float | None = None

    def stated(self) -> list[float]:
        return [limit for limit in self if limit is not None]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    def place(self, value: float) -> float:
        """In percent from the left, kept on the scale."""
        if self.low == self.high:
            return 50
        return round(100 * min(1, max(0, (value - self.low) / (self.high - self.low))), 2)


@dataclass(frozen=True)
class Gauge:
    """Intervals on one scale, so that the segments of a goal can be read against each other."""

    scale: Scale
    limits: Limits

    def has_room_at(self, value: float) -> bool:
        """For a label that does not run into a limit's."""
        place = self.scale.place
        return all(abs(place(value) - place(limit)) > _LABEL_WIDTH for limit in self.limits.stated())


def scale_around(values: list[float], margin: float) -> Scale:
    low, high = min(values), max(values)
    # Rounding error must not be stretched into a trend.
    room = max(margin * (high - low), abs(high) / 1000) or margin
    return Scale(low - room, high + room)


def gauge(estimates: list[Estimate] | list[Finding], limits: Limits, *also: float) -> Gauge:
    ends = [end for found in estimates for end in (found.low, found.value, found.high) if end is not None]
    return Gauge(scale_around([*ends, *limits.stated(), *also], _MARGIN), limits)


def banded(name: str, style: str, estimates: list[Estimate]) -> Trace:
    value, low, high = zip(*((found.value, found.low, found.high) for found in estimates), strict=True)
    return Trace(name, style, value, low, high)


def y_range(series: list[Trace], rules: Sequence[float] = ()) -> tuple[float, float]:
    """Cuts off unusually wide intervals: one period with three labels must not flatten all the others."""
    usual, edges = list(rules), []
    for line in series:
        usual += [value for value in line.y if value is not None]
        for edge in (line.low, line.high):
            if known := [value for value in edge or () if value is not None]:
                usual.append(median(known))
                edges += known
    reach = scale_around(usual or [0], 0.5)
    scale = scale_around([*usual, *(edge for edge in edges if reach.low <= edge <= reach.high)] or [0], 0.05)
    return scale.low, scale.high
