"""One window's figures for Prometheus. Subjects are capped before they are measured."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

import msgspec

from robust_agent.config.schema import Model
from robust_agent.core.estimates import Estimate
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.distances import FeatureDrift
from robust_agent.metrics.catalogue import headline, metrics_for
from robust_agent.metrics.measure import label_bias, measure, per_class
from robust_agent.metrics.summary import Summary
from robust_agent.sections.drift import feature_drift
from robust_agent.sections.performance import Measured, version_label
from robust_agent.sections.report import Metrics, UnwatchedKind

Subject = Literal["feature", "segment_value", "version", "class"]

CAPS: dict[Subject, int] = {"feature": 200, "segment_value": 20, "version": 10, "class": 20}
"""In one window; for segment values, of each segment."""

FAULTS = ("missing", "wrong_type", "infinite", "outside", "unseen")


class SliceGauges(msgspec.Struct, array_like=True):
    predictions: int
    labelled: int
    metrics: Metrics


class FeatureGauges(msgspec.Struct, array_like=True):
    distance: float
    shifted: bool
    faults: list[float]
    """The share of rows with each of `FAULTS`."""


class WindowGauges(msgspec.Struct, kw_only=True):
    whole: SliceGauges
    coverage: float | None
    selective: bool
    reference: dict[str, float]
    estimated: Metrics
    withdrawn: bool | None
    """None if nothing can be estimated."""
    segments: dict[str, dict[str, SliceGauges]]
    versions: dict[str, SliceGauges]
    shadows: list[str]
    classes: dict[str, Metrics]
    features: dict[str, FeatureGauges]
    omitted: dict[Subject, int]
    unwatched: dict[UnwatchedKind, int] = {}
    """How many things of each kind."""


def featured_metrics(model: Model) -> list[str]:
    """Those that are also given by segment and by version."""
    of_goals = (goal.metric for goal in model.goals if goal.of_class is None)
    return list(dict.fromkeys([*headline(model.task), *of_goals, "error_rate", "latency_p95"]))


def window_gauges(
    current: Measured, mature: Measured, changes: Sequence[Change], history: Callable[[], Sequence[Summary]]
) -> WindowGauges:
    """What needs labels comes from `mature`; traffic, drift and estimates come from `current`."""
    task, reference, judged = current.task, mature.reference_total, mature.total
    meter = _Meter(current, mature)
    estimation = current.estimated(history)
    before = measure(task, reference, reference=reference) if reference else {}
    versions = meter.versions()
    return WindowGauges(
        whole=meter.slice(current.total, judged, reference, metrics_for(task.kind)),
        coverage=judged.labelled / judged.predictions if judged.predictions else None,
        selective=label_bias(task, judged) is not None,
        reference={name: was.value for name, was in before.items() if was.value is not None},
        estimated=defined(estimation.metrics) if estimation else {},
        withdrawn=estimation.withdrawn is not None if estimation else None,
        segments={name: meter.segment(name) for name in current.layout.segments},
        versions={version_label(name): gauges for name, gauges in versions.items()},
        shadows=[
            version_label(name)
            for name in versions
            if name not in current.digest.served and name not in mature.digest.served
        ],
        classes=meter.classes(),
        features=meter.features(changes),
        omitted=meter.omitted,
    )


def defined(metrics: Mapping[str, Estimate]) -> Metrics:
    """Without the words, which no gauge can carry."""
    return {name: Estimate(e.value, e.low, e.high) for name, e in metrics.items() if e.value is not None}


class _Meter:
    def __init__(self, current: Measured, mature: Measured) -> None:
        self.current = current
        self.mature = mature
        self.task = current.task
        self.model = current.layout.model
        self.omitted = dict.fromkeys(CAPS, 0)

    def slice(
        self,
        current: Summary | None,
        mature: Summary | None,
        reference: Summary | None,
        names: Collection[str],
    ) -> SliceGauges:
        catalogue = metrics_for(self.task.kind)
        metrics: Metrics = {}
        traffic = [name for name in names if catalogue[name].source == "traffic"]
        for summary, its in ((current, traffic), (mature, [name for name in names if name not in traffic])):
            if summary:
                metrics |= defined(measure(self.task, summary, names=its, reference=reference))
        return SliceGauges(current.predictions if current else 0, mature.labelled if mature else 0, metrics)

    def segment(self, name: str) -> dict[str, SliceGauges]:
        current, mature = (side.digest.segments.get(name, {}) for side in (self.current, self.mature))
        return self._slices(
            "segment_value", current, mature, lambda v: self.mature.reference_segment(name, v)
        )

    def versions(self) -> dict[str, SliceGauges]:
        def reference(version: str) -> Summary | None:
            own = self.current.layout.reference_for(version)
            return own.digest.total(self.task) if own else None

        current, mature = (side.digest.versions(self.task) for side in (self.current, self.mature))
        return self._slices("version", current, mature, reference)

    def classes(self) -> dict[str, Metrics]:
        """Those that a goal names, then the most frequent."""
        if self.task.kind == "binary":
            return self._two_classes()
        goals = [goal for goal in self.model.goals if goal.of_class is not None]
        named = {goal.of_class for goal in goals}
        names = dict.fromkeys(["prevalence", "precision", "recall", "f1", *(goal.metric for goal in goals)])
        found = per_class(self.task, self.mature.total) if self.mature.total.labelled else {}
        kept = self._first("class", found, lambda c: (c in named, found[c]["prevalence"].value or 0))
        return {label: defined({name: found[label][name] for name in names}) for label in kept}

    def features(self, changes: Sequence[Change]) -> dict[str, FeatureGauges]:
        """Those that have shifted, then the farthest from the reference."""
        found = {
            name: FeatureGauges(drift.distance, drift.shifted, _fault_shares(drift))
            for name, drift in feature_drift(self.current, changes).items()
            if drift.distance is not None
        }
        kept = self._first("feature", found, lambda name: (found[name].shifted, found[name].distance))
        return {name: found[name] for name in kept}

    def _two_classes(self) -> dict[str, Metrics]:
        sides = {
            self.task.positive: {"precision": "precision", "recall": "recall"},
            1 - self.task.positive: {"precision": "negative_predictive_value", "recall": "specificity"},
        }
        found = measure(self.task, self.mature.total, names=[n for s in sides.values() for n in s.values()])
        return {
            self.task.classes[place]: defined({name: found[source] for name, source in side.items()})
            for place, side in sides.items()
        }

    def _slices(
        self,
        subject: Subject,
        current: Mapping[str, Summary],
        mature: Mapping[str, Summary],
        reference: Callable[[str], Summary | None],
    ) -> dict[str, SliceGauges]:
        """The largest."""
        either, names = {**mature, **current}, featured_metrics(self.model)
        return {
            key: self.slice(current.get(key), mature.get(key), reference(key), names)
            for key in self._first(subject, either, lambda key: (key in current, either[key].predictions))
        }

    def _first(
        self, subject: Subject, found: Collection[str], rank: Callable[[str], tuple[bool, float]]
    ) -> list[str]:
        self.omitted[subject] += max(0, len(found) - CAPS[subject])
        return sorted(sorted(found), key=rank, reverse=True)[: CAPS[subject]]


def _fault_shares(drift: FeatureDrift) -> list[float]:
    counts = drift.missing, drift.wrong_type, drift.infinite, drift.outside, drift.unseen_rows
    return [count / drift.rows for count in counts]
