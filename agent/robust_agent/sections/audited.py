"""Goals that audits decide, where logged outcomes cannot."""

import dataclasses
import math
from dataclasses import dataclass

from msgspec.structs import replace

from robust_agent.config.schema import Goal
from robust_agent.core.times import DAY
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.time.outline import Outline
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.window import read_window
from robust_agent.sections.audits.draw import needs_labels
from robust_agent.sections.audits.estimates import ENOUGH_COVER, Pool, pool
from robust_agent.sections.earlier import days_before
from robust_agent.sections.goals import Part, across_parts, finding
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
        logged, audited = self._on_outcomes(part), self._on_audits(part)
        if audited is None or logged.verdict == "violated":
            return logged
        if logged.verdict == "met":
            return audited if audited.verdict == "violated" or audited.collapse else logged
        if logged.collapse and audited.verdict != "violated":
            return logged
        return (
            audited
            if audited.verdict != "undecided" or audited.collapse or _width(audited) <= _width(logged)
            else logged
        )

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
        sample = self.audits.within(
            self.since,
            self.until,
            segment=segment,
            reference=part.evidence.reference,
            pasts=self.pasts,
            timezone=self.measured.layout.model.timezone,
        )
        if not (labelled := sample.summary.labelled):
            return None
        sample = dataclasses.replace(sample, of_reference=part.evidence.of_reference)
        found = finding(self.goal, part, self.interval, sample)
        found.judged_on = "audits"
        share = self.audits.cover(self.since, self.until, self.measured.digest, segment)
        cover = f"{math.floor(100 * share)}% of the window's predictions"
        if share < ENOUGH_COVER:
            reason = f"audits could draw from only {cover}, where it is {found.verdict}; audit the rest"
            return replace(
                found, verdict="undecided", reason=reason, labels_needed=None, pages=False, window_alone=None
            )
        basis = f"judged on {labelled:,} audited row{'s' * (labelled > 1)}"
        basis += "" if share > 0.995 else f", which speak for {cover}"
        return replace(found, reason=f"{found.reason}; {basis}" if found.reason else basis)


def _width(finding: Finding) -> float:
    return math.inf if finding.low is None or finding.high is None else finding.high - finding.low
