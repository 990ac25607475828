"""The one estimator: rows, with what is known of their labels and their time, into figures with intervals."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA
from robust_agent.metrics.classification import COUNTED
from robust_agent.metrics.labels.sample import UNDIVIDED, Allowed, Labels, Strata
from robust_agent.metrics.measure import estimate_of, measure, per_class
from robust_agent.metrics.metric import Metric
from robust_agent.metrics.summary import Summary, folded, merge, without_scores
from robust_agent.metrics.time.course import LATEST, TIMELESS, Timing
from robust_agent.tasks import Task


@dataclass(frozen=True)
class Evidence:
    """The rows that a goal is judged on. Their weights and their units are in the summary."""

    task: Task
    summary: Summary
    reference: Summary | None = None
    level: Callable[[float], float] = lambda chances: ALPHA / chances
    """The alpha of an interval that has so many chances to mislead."""
    complete: bool = True
    """False for a sample, and while more rows are to come: either may lack the worst row."""
    doubt: str | None = None
    """Why these rows can show no goal to be met."""
    paired_drop: Callable[[str, str | None], Estimate] | None = None
    """How much worse a metric is than in the reference, where that answered the same rows."""
    strata: Strata = UNDIVIDED
    timing: Timing = TIMELESS
    of_reference: "Evidence | None" = None
    """Where the reference's strata and timing are known too."""

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.task, self.summary, self.strata)

    @cached_property
    def before(self) -> "Evidence | None":
        if self.of_reference or self.reference is None:
            return self.of_reference
        return Evidence(self.task, self.reference, self.reference)

    @cached_property
    def timed(self) -> Summary:
        return self.timing.allow(self.task, self.labels.summary)

    @cached_property
    def alone(self) -> "Evidence":
        """As if no other days were to come, or had been. Itself if time adds nothing."""
        before = self.before and self.of_reference and self.of_reference.alone
        if self.timed is self.labels.summary and before is self.of_reference:
            return self
        alone = copy(self)  # with its labels, which are costly
        vars(alone).update(timing=TIMELESS, timed=self.labels.summary, before=before or self.before)
        return alone

    def estimate(self, metric: str, of_class: str | None, alpha: float) -> Estimate:
        return self.allowed(metric, of_class, alpha).shown

    def allowed(self, metric: str, of_class: str | None, alpha: float) -> Allowed:
        found = estimate_of(self.task, self.timed, metric, of_class, alpha, self.reference)
        return self.labels.allowed(found, metric, of_class)

    def figures(self, names: Iterable[str]) -> dict[str, Estimate]:
        """The values are those of the labelled rows as they are. The intervals are for all rows."""
        found = plain = measure(self.task, self.timed, names=names, reference=self.reference)
        if self.labels.summary is not self.summary:
            plain = measure(self.task, self.summary, names=found, reference=self.reference)
        return self._allowed(found, plain, None)

    def by_class(self) -> dict[str, dict[str, Estimate]]:
        found = plain = per_class(self.task, self.timed)
        if self.labels.summary is not self.summary:
            plain = per_class(self.task, self.summary)
        return {label: self._allowed(its, plain[label], label) for label, its in found.items()}

    def _allowed(
        self, found: dict[str, Estimate], plain: dict[str, Estimate], of_class: str | None
    ) -> dict[str, Estimate]:
        if self.labels.fair:
            return found
        return {
            name: _around(plain[name], self.labels.allow(its, name, of_class)) for name, its in found.items()
        }

    def latest(self, metric: Metric) -> Iterator[tuple[int, "Evidence"]]:
        """Ever more of the last periods, up to half of them, each with its start."""
        labelled = metric.source != "traffic"
        scored = metric.needs != COUNTED or not self.labels.merely_lag
        periods = [entry for entry in self.strata.periods.items() if entry[1].labelled or not labelled]
        for count in (count for count in LATEST if 2 * count <= len(periods)):
            parts = [its if scored else without_scores(its) for _, its in periods[-count:]]
            since, rows = periods[-count][0], merge(self.task, parts)
            timing, strata = self.timing._replace(since=since, final=None), Strata(whole=self.labels)
            yield (
                since,
                replace(self._from(since), summary=folded(self.task, rows), strata=strata, timing=timing),
            )

    def _from(self, since: int) -> "Evidence":
        """For evidence that holds its rows beside their summary: without the earlier ones."""
        return self


def _around(plain: Estimate, allowed: Estimate) -> Estimate:
    if plain.value is None:
        return plain
    if allowed.low is None or allowed.high is None:
        return structs.replace(plain, low=None, high=None, reason=allowed.reason)
    low, high = min(allowed.low, plain.value), max(allowed.high, plain.value)
    return structs.replace(plain, low=low, high=high, reason=None)
