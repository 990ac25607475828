"""Goals that audits decide, where logged outcomes cannot."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from robust_agent.config.schema import Goal
from robust_agent.core.times import DAY
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.time.outline import Outline
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.window import read_window
from robust_agent.sections.audits.draw import needs_labels
from robust_agent.sections.audits.estimates import ENOUGH_COVER, Pool, pool
from robust_agent.sections.audits.plan import Segment
from robust_agent.sections.earlier import days_before
from robust_agent.sections.goals import F, Part, across_parts, finding, judge_gap
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import Finding, GoalResult

_EARLIER_AUDITS = 56 * DAY


def with_audits(
    history: ModelHistory,
    goal: Goal,
    result: GoalResult,
    measured: Measured,
    since: int,
    until: int,
    interval: int,
) -> GoalResult:
    """`result` is what logged outcomes gave. `measured` is the window asked for, however young its rows."""
    if not needs_labels(goal, measured.task):
        return result
    audits, past = pool(history, since, until), measured.past
    early = max(0, until - history.progress.mature_until) if history.wait else 0
    if early and not (audits and audits.cover(since, until, measured.digest) >= ENOUGH_COVER):
        # Reviewers take time as outcomes do, so fall back on the window that those are judged on.
        since, until = since - early, until - early
        if audits := pool(history, since, until):
            measured = Measured(measured.layout, read_window(history, since, until).digest)
    if audits is None:
        return result
    logged = days_before(since, past(DAY), measured.reference, days_needed(measured.task, until - since))
    earlier = pool(history, since - _EARLIER_AUDITS, since)
    pasts = [logged, earlier.days(since - _EARLIER_AUDITS, since) if earlier else []]
    judge = _Judge(goal, result, measured, audits, pasts, since, until, interval, bool(history.wait))
    if goal.max_gap:
        return _sounder(result, judge.gap())
    combined = across_parts(goal, measured, judge.find)
    # Outcomes may have found fault with a segment that this window lacks.
    return result if result.verdict == "violated" and combined.verdict != "violated" else combined


@dataclass(frozen=True)
class _Judge:
    goal: Goal
    logged: GoalResult
    measured: Measured
    audits: Pool
    pasts: list[list[Outline]]
    """The days before, as outcomes and as audits saw them."""
    since: int
    until: int
    interval: int
    waits: bool

    def find(self, part: Part) -> Finding:
        return _sounder(self._on_outcomes(part), self._on_audits(part))

    def gap(self) -> GoalResult | None:
        name, measured = self.goal.each or "", self.measured
        groups = measured.layout.in_order(name, measured.digest.segments.get(name, ()))
        reference = measured.reference_total
        if not (whole := self._sample(None, reference)).summary.labelled:
            return None
        found = judge_gap(
            self.goal, whole, groups, lambda value: self._sample((name, value), reference), self.interval
        )
        return self._as_audited(found, [(name, value) for value in groups] or [None])

    def _on_outcomes(self, part: Part) -> Finding:
        if part.value in self.logged.segments:
            return self.logged.segments[part.value]
        if part.value is None and not self.logged.segments:
            return Finding(**{name: getattr(self.logged, name) for name in Finding.__struct_fields__})
        found = finding(self.goal, part, self.interval)
        # These rows may be too young for their outcomes to be a fair sample.
        return (
            replace(found, verdict="undecided", pages=False, window_alone=None, collapse=None)
            if self.waits
            else found
        )

    def _on_audits(self, part: Part) -> Finding | None:
        segment = None if part.value is None else (self.goal.each or "", part.value)
        if segment and segment[1] not in self.measured.digest.segments[segment[0]]:
            return None  # Audits pool it with the other small ones.
        if not (sample := self._sample(segment, part.evidence.reference)).summary.labelled:
            return None
        sample = dataclasses.replace(sample, of_reference=part.evidence.of_reference)
        return self._as_audited(finding(self.goal, part, self.interval, sample), [segment])

    def _sample(self, segment: Segment | None, reference: Summary | None) -> Evidence:
        zone = self.measured.layout.model.timezone
        return self.audits.within(
            self.since, self.until, segment=segment, reference=reference, pasts=self.pasts, timezone=zone
        )

    def _as_audited(self, found: F, segments: Sequence[Segment | None]) -> F:
        found.judged_on, labelled = "audits", found.labelled
        share = min(self.audits.cover(self.since, self.until, self.measured.digest, its) for its in segments)
        cover = f"{math.floor(100 * share)}% of the window's predictions"
        if share < ENOUGH_COVER:
            reason = f"audits could draw from only {cover}, where it is {found.verdict}; audit the rest"
            return replace(
                found, verdict="undecided", reason=reason, labels_needed=None, pages=False, window_alone=None
            )
        basis = f"judged on {labelled:,} audited row{'s' * (labelled > 1)}"
        basis += "" if share > 0.995 else f", which speak for {cover}"
        return replace(found, reason=f"{found.reason}; {basis}" if found.reason else basis)


def _sounder(logged: F, audited: F | None) -> F:
    if audited is None or logged.verdict == "violated":
        return logged
    if logged.verdict == "met":
        return audited if audited.verdict == "violated" or audited.collapse else logged
    if logged.collapse and audited.verdict != "violated":
        return logged
    settles = audited.verdict != "undecided" or audited.collapse
    return audited if settles or _width(audited) <= _width(logged) else logged


def _width(finding: Finding) -> float:
    return math.inf if finding.low is None or finding.high is None else finding.high - finding.low
