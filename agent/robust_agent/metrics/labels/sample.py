"""A metric's interval, widened or withheld as far as the missing labels demand."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.core.times import DAY
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.labels.bias import evenly_covered, find_bias, labelled_share
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.summary import Summary
from robust_agent.tasks import Task


class Strata(NamedTuple):
    """Each way in which the same rows divide."""

    periods: Mapping[int, Summary] = {}
    """By their start, earliest first."""
    period: int = DAY
    versions: Mapping[str, Summary] = {}
    segments: Mapping[str, Mapping[str, Summary]] = {}
    timezone: str = "UTC"


UNDIVIDED = Strata()


class Labels:
    """The labelled rows, as a sample of all rows."""

    def __init__(self, task: Task, summary: Summary, strata: Strata) -> None:
        self.task, self.strata = task, strata
        self.summary = summary
        """What to measure."""

    @cached_property
    def bias(self) -> str | None:
        """Why the labels are plainly selective, with the cure."""
        found = find_bias(self.task, self.summary)
        return None if found is None else found.reason

    def allow(self, estimate: Estimate, metric: str, of_class: str | None) -> Estimate:
        """An estimate from `summary`, as far as the missing labels let it stand."""
        return allowing_for_missing_labels(estimate, self.task, self.summary, metric, of_class)

    def doubt(self, metric: str, of_class: str | None) -> str | None:
        return selective(self.task, self.summary, metric, of_class)


def allowing_for_missing_labels(
    estimate: Estimate, task: Task, summary: Summary, metric: str, of_class: str | None
) -> Estimate:
    if described(task, metric, of_class).source == "traffic" or estimate.low is None or estimate.high is None:
        return estimate
    if not (bias := find_bias(task, summary)):
        return allowing_for_coverage(estimate, task, summary, metric, of_class)
    known = labelled_share(task, summary, bias, metric, of_class)
    if known is None:
        return Estimate(estimate.value, reason=bias.reason)
    return replace(estimate, low=estimate.low * known, high=estimate.high * known + 1 - known)


def allowing_for_coverage(
    estimate: Estimate, task: Task, summary: Summary, metric: str, of_class: str | None
) -> Estimate:
    """Labels may lean a little toward one predicted class: stretches to what even coverage would give."""
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return estimate
    even = evenly_covered(task, summary) if described(task, metric, of_class).source == "classes" else None
    if even is None or (corrected := estimate_of(task, even, metric, of_class).value) is None:
        return estimate
    shift = corrected - estimate.value
    return replace(estimate, low=estimate.low + min(shift, 0), high=estimate.high + max(shift, 0))


def selective(task: Task, summary: Summary, metric: str, of_class: str | None) -> str | None:
    """Why the labelled rows cannot stand for all rows, as far as this metric goes."""
    if described(task, metric, of_class).source == "traffic" or not (bias := find_bias(task, summary)):
        return None
    return None if labelled_share(task, summary, bias, metric, of_class) == 1 else bias.reason
