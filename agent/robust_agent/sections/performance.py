"""A window's metrics: in all, by segment, by version and over time, each beside the reference's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from robust_agent.core.estimates import Estimated
from robust_agent.core.times import DAY, to_datetime
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Layout, Reference
from robust_agent.metrics.catalogue import headline
from robust_agent.metrics.measure import change_between, confusion, label_bias, measure, per_class
from robust_agent.metrics.summary import Summary, folded
from robust_agent.metrics.unlabelled.estimation import Calibration, calibrate, estimate
from robust_agent.sections.report import Counts, Metrics, ModelCounts, Performance, Point, Slice, Version
from robust_agent.tasks import Task

UNVERSIONED = ""
_YEAR_1 = -719_162 * DAY
"""The zero time of Go and .NET. The period that holds it may start before the calendar does."""


@dataclass(frozen=True)
class Measured:
    """A window's digest, and the reference that it is contrasted with."""

    layout: Layout
    digest: Digest
    calibrate: Callable[[Task, Summary], Calibration | None] = calibrate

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

    def reference_segment(self, name: str, value: str) -> Summary | None:
        """A value that the reference lacks is held to the reference as a whole."""
        known = self.reference.digest.segments.get(name, {}) if self.reference else {}
        return known.get(value, self.reference_total)

    def estimated(self, history: Callable[[], Sequence[Summary]]) -> Estimated | None:
        """The metrics of the rows that have no label. `history` gives the estimate's track record."""
        if self.reference_total is None or self.total.labelled == self.total.answered:
            return None
        calibration = self.calibrate(self.task, self.reference_total)
        return estimate(self.task, calibration, self.total, history()) if calibration else None


def performance(measured: Measured) -> Performance:
    task, total, reference = measured.task, measured.total, measured.reference_total
    whole, before = _contrast(task, total, reference)
    return Performance(
        counts=ModelCounts(**msgspec.structs.asdict(whole.counts)),
        metrics=whole.metrics,
        reference=before,
        change=whole.change,
        label_bias=whole.label_bias,
        per_class=per_class(task, total),
        confusion=confusion(task, total),
        segments={name: _segment(measured, name) for name in measured.layout.segments},
        versions=_versions(measured),
    )


def counts(summary: Summary) -> Counts:
    return Counts(
        predictions=summary.predictions,
        labelled=summary.labelled,
        coverage=summary.labelled / summary.predictions if summary.predictions else None,
        censored=summary.censored,
        failed=summary.failed,
    )


def timeline(measured: Measured, periods: Mapping[int, Summary]) -> list[Point]:
    task, goals = measured.task, measured.layout.model.goals
    names = list(
        dict.fromkeys([*headline(task.kind), *(goal.metric for goal in goals if goal.of_class is None)])
    )
    return [
        Point(
            start=to_datetime(max(start, _YEAR_1)),
            counts=counts(summary),
            metrics=measure(task, summary, names=names, reference=measured.reference_total),
        )
        for start, summary in periods.items()
    ]


def _contrast(task: Task, summary: Summary, reference: Summary | None) -> tuple[Slice, Metrics]:
    """The slice, and the reference's metrics."""
    summary = folded(task, summary)
    now = measure(task, summary, reference=reference)
    before = measure(task, reference, reference=reference) if reference else {}
    change = {name: change_between(now[name], was) for name, was in before.items()}
    return Slice(
        counts=counts(summary), metrics=now, change=change, label_bias=label_bias(task, summary)
    ), before


def _segment(measured: Measured, name: str) -> dict[str, Slice]:
    values = sorted(measured.digest.segments.get(name, {}).items())
    return {
        value: _contrast(measured.task, summary, measured.reference_segment(name, value))[0]
        for value, summary in values
    }


def _versions(measured: Measured) -> dict[str, Version]:
    task, digest = measured.task, measured.digest
    summaries = digest.versions(task)
    if set(summaries) == {UNVERSIONED} and not digest.shadow:
        return {}
    versions = {}
    for name, summary in sorted(summaries.items()):
        own = measured.layout.reference_for(name)
        found, before = _contrast(task, summary, own.digest.total(task) if own else None)
        versions[version_label(name)] = Version(
            **msgspec.structs.asdict(found),
            shadow=name not in digest.served,
            reference=before,
        )
    return versions


def version_label(version: str) -> str:
    return version or "(none)"
