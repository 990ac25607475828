"""What is kept of a draw: enough to give any row's probability, and to describe the rows left out."""

from collections.abc import Collection, Iterator, Mapping

import msgspec
import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats, Ints, Rows
from robust_agent.digests.layout import Layout
from robust_agent.metrics.sampling.design import CONTROLS, Design
from robust_agent.records.observe_inputs import segment_values
from robust_agent.tasks import Task
from robust_agent.values.segments import MISSING, OTHER, bands_of, holding

TIME_BINS = 128
Segment = tuple[str, str]
"""An input, and one of its values."""


class Census(msgspec.Struct):
    """Of all the rows that could have been drawn, or of one segment's."""

    controls: np.ndarray
    timeline: np.ndarray
    """Rows in equal stretches of time."""

    @classmethod
    def empty(cls) -> "Census":
        return cls(np.zeros(CONTROLS), np.zeros(TIME_BINS))

    @property
    def rows(self) -> int:
        return int(self.timeline.sum())


class Plan(msgspec.Struct, kw_only=True):
    design: Design
    method: str
    each: str | None = None
    balance: dict[str, float] = {}
    """What multiplies the weights for each value of `each`, so that all get a like share of the draw."""
    first: int
    last: int
    """The timelines reach from `first` to just before `last`."""
    whole: Census = msgspec.field(default_factory=Census.empty)
    segments: dict[str, dict[str, Census]] = {}
    bands: dict[str, tuple[float, ...]] = {}
    """As `balance` and `segments` were cut."""
    threshold: float = 0.0
    batch: int = 0
    unfolded: list[int] = []
    """Rows of a later batch than `batch`, or of these, came too late to be drawn."""
    drawn: int
    goal: str | None
    blind: bool

    def appraise(self, layout: Layout, frame: pl.DataFrame, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's weight in the draw, and its controls."""
        weights, controls = self.design.appraise(rows)
        if self.each:
            values = segment_of(layout.with_bands(self.bands), frame, self.each)
            least = min(self.balance.values())
            weights *= values.replace_strict(self.balance, default=least, return_dtype=pl.Float64).to_numpy()
        return weights, controls

    def fits(self, task: Task) -> bool:
        return (self.design.task.kind, self.design.task.classes) == (task.kind, task.classes)

    def probabilities(self, weights: Floats) -> Floats:
        return np.minimum(weights * self.threshold, 1)

    def had_arrived(self, batches: pl.Series) -> Flags:
        return ((batches < self.batch) & ~batches.is_in(self.unfolded)).to_numpy()

    def has_counted(self, segment: Segment, layout: Layout) -> bool:
        """Whether its census is of the segment as it is cut now."""
        name = segment[0]
        return name in self.segments and bands_of(name, self.bands) == bands_of(name, layout.bands)

    def census(self, segment: Segment | None) -> Census | None:
        """None if the input was no segment at the time."""
        if segment is None:
            return self.whole
        values = self.segments.get(segment[0])
        return None if values is None else values.get(segment[1], Census.empty())

    def count(self, layout: Layout, frame: pl.DataFrame, controls: Floats) -> None:
        bins = (frame["timestamp"].to_numpy() - self.first) / (self.last - self.first) * TIME_BINS
        bins = bins.astype(np.int64).clip(0, TIME_BINS - 1)
        for census, members in self._members(layout, frame):
            census.controls += controls[members].sum(0)
            census.timeline += np.bincount(bins[members], minlength=TIME_BINS)

    def drop_segments(self, values: Mapping[str, Collection[str]]) -> bool:
        """True if it had any of them."""
        named = [(name, value) for name, its in self.segments.items() for value in holding(name, its, values)]
        for name, value in named:
            del self.segments[name][value]
        # The least of these is the weight of a value that is not among them, so each stays.
        gone = holding(self.each or "", self.balance, values)
        self.balance = {
            f"({n})" if v in gone else v: weight for n, (v, weight) in enumerate(self.balance.items())
        }
        return bool(named)

    def rows_before(self, moments: Ints, segment: Segment | None) -> Floats:
        timeline = (self.census(segment) or Census.empty()).timeline
        edges = np.linspace(0, self.last - self.first, TIME_BINS + 1)
        return np.asarray(np.interp(moments - self.first, edges, np.append(0, timeline.cumsum())))

    def _members(self, layout: Layout, frame: pl.DataFrame) -> Iterator[tuple[Census, slice | np.ndarray]]:
        yield self.whole, slice(None)
        for name in layout.segments:
            groups = (
                segment_of(layout, frame, name).to_frame("value").with_row_index().group_by("value").all()
            )
            censuses = self.segments.setdefault(name, {})
            for value, members in zip(groups["value"], groups["index"], strict=True):
                yield censuses.setdefault(value, Census.empty()), members.to_numpy()


def segment_of(layout: Layout, frame: pl.DataFrame, name: str) -> pl.Series:
    """Each row's value, as the report's segments name it."""
    known = layout.segment_values.get(name)
    values = segment_values(frame, name, known or (), layout.bands).fill_null(MISSING)
    if known is None:
        return values
    return values.set(~values.is_in(known), OTHER)
