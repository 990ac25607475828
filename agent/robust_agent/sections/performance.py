"""A window's rows beside the reference's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from robust_agent.core.times import DAY
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Layout, Reference
from robust_agent.metrics.labels.sample import UNDIVIDED, Labels, Strata
from robust_agent.metrics.measure import change_between, measure
from robust_agent.metrics.summary import Summary, folded
from robust_agent.sections.report import Counts, Metrics, Slice
from robust_agent.tasks import Task

UNVERSIONED = ""


@dataclass(frozen=True)
class Measured:
    """A window's digest, and the reference that it is contrasted with."""

    layout: Layout
    digest: Digest
    periods: Mapping[int, Digest] = field(default_factory=dict)
    """The same rows by the start of their period, earliest first."""
    period: int = DAY

    @property
    def task(self) -> Task:
        return self.layout.task

    @cached_property
    def total(self) -> Summary:
        return folded(self.task, self.digest.total(self.task))

    @cached_property
    def reference(self) -> Reference | None:
        """That of the version that served most rows."""
        served = self.digest.served
        return self.layout.reference_for(
            max(served, key=lambda name: served[name].predictions, default=UNVERSIONED)
        )

    @cached_property
    def reference_total(self) -> Summary | None:
        return folded(self.task, self.reference.digest.total(self.task)) if self.reference else None

    def strata(self, segment: tuple[str, str] | None = None) -> Strata:
        """Of all served rows, or of one segment value's."""
        zone = self.layout.model.timezone
        if segment is None:
            periods = {start: its.total(self.task) for start, its in self.periods.items() if its.served}
            return Strata(periods, self.period, self.digest.served, self.digest.segments, zone)
        found = {
            start: its.segments.get(segment[0], {}).get(segment[1]) for start, its in self.periods.items()
        }
        return Strata({start: its for start, its in found.items() if its}, self.period, timezone=zone)

    def reference_segment(self, name: str, value: str) -> Summary | None:
        """A value that the reference lacks is held to the reference as a whole."""
        known = self.reference.digest.segments.get(name, {}) if self.reference else {}
        return known.get(value, self.reference_total)


def counts(summary: Summary) -> Counts:
    return Counts(
        predictions=summary.predictions,
        labelled=summary.labelled,
        coverage=summary.labelled / summary.predictions if summary.predictions else None,
        censored=summary.censored,
        failed=summary.failed,
    )


def contrast(
    task: Task, summary: Summary, reference: Summary | None, names: list[str], strata: Strata = UNDIVIDED
) -> tuple[Slice, Metrics]:
    """The slice, and the reference's metrics."""
    summary = folded(task, summary)
    now = measure(task, summary, names=names, reference=reference)
    before = measure(task, reference, names=names, reference=reference) if reference else {}
    change = {name: change_between(now[name], was) for name, was in before.items()}
    bias = Labels(task, summary, strata).bias
    return Slice(counts=counts(summary), metrics=now, change=change, label_bias=bias), before


def version_label(version: str) -> str:
    return version or "(none)"
