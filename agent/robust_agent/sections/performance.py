"""A window's rows beside the reference's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from robust_agent.config.schema import Goal
from robust_agent.core.times import DAY, END, HOUR, MINUTE
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Dates, Layout, Reference
from robust_agent.digests.rest import Values, joined
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.classification import COUNTED
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Strata
from robust_agent.metrics.measure import change_between
from robust_agent.metrics.summary import Summary, folded, without_scores
from robust_agent.metrics.time.contrast import Contrasts
from robust_agent.metrics.time.course import FEWEST_PERIODS, TIMELESS, Course, Slicing, Timing, days_needed
from robust_agent.metrics.time.hours import Hours
from robust_agent.metrics.time.outline import VERSION, Outline
from robust_agent.sections.report import Counts, Metrics, Slice
from robust_agent.tasks import Task

UNVERSIONED = ""


Past = Callable[[int], Mapping[int, Outline]]
"""The outlines of the days, or of the hours, up to a window's end."""
Before = dict[tuple[int, Slicing | None], Evidence]
"""The references' slices that have been looked at. Windows of one layout can share them."""


@dataclass(frozen=True)
class Measured:
    """A window's digest, and the reference that it is contrasted with."""

    layout: Layout
    digest: Digest
    periods: Mapping[int, Digest] = field(default_factory=dict)
    """The same rows by the start of their period, earliest first."""
    period: int = DAY
    past: Past = lambda period: {}
    _references: Before = field(default_factory=dict)
    _evidence: dict[Slicing | None, Evidence] = field(default_factory=dict)
    _apart: dict[tuple[str, int | str], Values] = field(default_factory=dict)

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

    @property
    def reference_total(self) -> Summary | None:
        return self._before(self.reference, None).summary if self.reference else None

    def evidence(self, of: Slicing | None = None) -> Evidence:
        """All served rows, or one slice."""
        if of and of[0] in self.digest.rest and of[1] not in self.digest.segments[of[0]]:
            return self.of_value(of)
        if of not in self._evidence:
            reference = self.layout.reference_for(of[1]) if of and of[0] == VERSION else self.reference
            before = self._before(reference, of) if reference else None
            own = (
                self.total
                if of is None
                else folded(self.task, _slice_of(self.task, self.digest, of) or Summary())
            )
            periods = {start: _slice_of(self.task, its, of) for start, its in self.periods.items()}
            dated = {at: its for at, its in periods.items() if its}
            strata = self._strata(self.digest, of, dated, self.period, self.evidence)
            strata = strata if of else strata._replace(hours=self._hours)
            is_whole = of and of[1] not in self.digest.shadow and own.predictions == self.total.predictions
            timing = self._timing._replace(of=None if is_whole else of)
            self._evidence[of] = Evidence(
                self.task,
                own,
                before.summary if before else None,
                strata=strata,
                timing=timing,
                of_reference=before,
            )
        return self._evidence[of]

    def values(self, segment: str) -> Values:
        """Each that a goal can judge. `OTHER` is among them only if some rows are not kept apart."""
        if segment not in self.digest.rest:
            return self.digest.segments.get(segment, {})
        if (segment, "all") not in self._apart:
            parts = (
                self._kept_apart(its, segment, at) for at, its in (self.periods or {0: self.digest}).items()
            )
            self._apart[segment, "all"] = joined(self.task, parts)
        return self._apart[segment, "all"]

    def of_value(self, of: Slicing, goal: Goal | None = None) -> Evidence:
        """One of `values`. There may be thousands, so it is not kept, and has only what a `goal` needs."""
        segment, value = of
        if segment not in self.digest.rest:
            return self.evidence(of)
        own, contrasted = self.values(segment).get(value, Summary()), not goal or goal.max_drop is not None
        counted = goal and described(self.task, goal.metric, goal.of_class).needs == COUNTED
        # Scores are most of the work. They only matter here for telling which rows lack labels.
        if counted and self.evidence().labels.covers_alike(own):
            own = without_scores(own)
        before = self._before(self.reference, of if contrasted else None) if self.reference else None
        found = ((at, self._kept_apart(its, segment, at).get(value)) for at, its in self.periods.items())
        dated = {at: its for at, its in found if its}
        return Evidence(
            self.task,
            folded(self.task, own),
            before.summary if before else None,
            strata=self._strata(self.digest, of, dated, self.period, self.evidence),
            timing=self._timing._replace(of=of),
            of_reference=before,
        )

    def side_by_side(self, segment: str, goal: Goal) -> Callable[[str], Evidence]:
        """Each value's rows, allowing only for the good and bad days that the others do not share."""
        contrasts = Contrasts(self._timing, segment, len(self.values(segment)))

        def evidence(value: str) -> Evidence:
            found = self.of_value((segment, value), goal)
            return replace(found, timing=contrasts.of(value)) if contrasts.known else found

        return evidence

    def _kept_apart(self, digest: Digest, segment: str, key: int | str) -> Values:
        if (segment, key) not in self._apart:
            self._apart[segment, key] = digest.every_value(self.task, segment)
        return self._apart[segment, key]

    def _before(self, reference: Reference, of: Slicing | None) -> Evidence:
        """A value that the reference lacks is held to the reference as a whole."""
        values = reference.digest.segments.get(of[0], {}) if of else {}
        followed = of is None or of[1] in values
        if of and not followed and of[0] in reference.digest.rest:
            values = self._kept_apart(reference.digest, of[0], f"reference {reference.id}")
        of = of if of and of[1] in values else None
        if (reference.id, of) not in self._references:
            task, dates, digest = self.task, reference.dates or Dates(), reference.digest
            own = folded(task, values[of[1]] if of else _slice_of(task, digest, None) or Summary())
            if of:
                timing = self._before(reference, None).timing._replace(of=of)
            else:
                courses = [Course(task, own, period, outlines) for period, outlines in dates.outlines.items()]
                timing = Timing(courses, digest.first or 0, (digest.last or 0) + 1)
            whole = partial(self._before, reference, None)
            strata = self._strata(digest, of, {} if of else dates.periods, dates.period, whole)
            found = Evidence(task, own, own, strata=strata, timing=timing)
            if of and not followed:
                return found
            self._references[reference.id, of] = found
        return self._references[reference.id, of]

    def _strata(
        self,
        digest: Digest,
        of: Slicing | None,
        periods: Mapping[int, Summary],
        period: int,
        whole: Callable[[], Evidence],
    ) -> Strata:
        strata = Strata(periods, period, timezone=self.layout.model.timezone)
        if of is None:
            return strata._replace(versions=digest.served, segments=digest.segments)
        return strata._replace(whole=whole().labels, subject="version" if of[0] == VERSION else of[0])

    @cached_property
    def _hours(self) -> dict[int, Hours]:
        return {day: its.hours for day, its in self.periods.items() if its.hours and self.period == DAY}

    @cached_property
    def _timing(self) -> Timing:
        """Days; and finer periods where the window is shorter than those, or they are too few."""
        if not self.periods or self.digest.first is None or self.digest.last is None:
            return TIMELESS
        since, until, courses = self.digest.first, self.digest.last + 1, []
        dates = (self.reference and self.reference.dates) or Dates()
        for period in (DAY, HOUR, 5 * MINUTE):
            outlines = dict(self.past(period))
            # The window knows the periods that the past does not, such as the one that it ends in.
            known = max(outlines, default=-END)
            if self.period <= period:
                newer = (entry for entry in self.periods.items() if entry[0] >= known + period)
                merged = self.layout.merge_periods(newer, period)
                outlines |= {start: self.layout.outline(its) for start, its in merged.items()}
            first = min(outlines, default=END)
            earlier = [
                its for start, its in dates.outlines.get(period, {}).items() if not first <= start < until
            ]
            room = max(days_needed(self.task, until - since) - len(outlines), 0)
            earlier, hours = earlier[max(len(earlier) - room, 0) :], list(self._hours.values())
            courses.append(Course(self.task, self.total, period, outlines, earlier, hours))
            if len(courses[-1]) >= FEWEST_PERIODS and 2 * (until - since) > period:
                break
        return Timing(courses, since, until)


def _slice_of(task: Task, digest: Digest, of: Slicing | None) -> Summary | None:
    if of is None:
        return digest.total(task) if digest.served else None
    return (digest.versions(task) if of[0] == VERSION else digest.segments.get(of[0], {})).get(of[1])


def counts(summary: Summary) -> Counts:
    return Counts(
        predictions=summary.predictions,
        labelled=summary.labelled,
        coverage=summary.labelled / summary.predictions if summary.predictions else None,
        censored=summary.censored,
        failed=summary.failed,
    )


def contrast(evidence: Evidence, names: list[str]) -> tuple[Slice, Metrics]:
    """The slice, and the reference's metrics."""
    now, before = evidence.figures(names), evidence.before.figures(names) if evidence.before else {}
    change = {name: change_between(now[name], was) for name, was in before.items()}
    return Slice(
        counts=counts(evidence.summary), metrics=now, change=change, label_bias=evidence.labels.bias
    ), before


def version_label(version: str) -> str:
    return version or "(none)"
