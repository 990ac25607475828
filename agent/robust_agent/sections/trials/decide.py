"""One look at a trial: from its tallies to a decision."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.config.schema import Bounds
from robust_agent.config.wording import in_words, subject
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import MIN_EVENTS
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.judge import MORE_DAYS, Requirement, judge_on
from robust_agent.sections.trials.checks import run_checks
from robust_agent.sections.trials.protocol import FixedGoal, Frozen, Guardrail, Primary, needs_outcomes
from robust_agent.sections.trials.report import Arm, Finding, Limit
from robust_agent.sections.trials.sources import Audited, Comparison, Logged, Source, at_a_look, is_brief
from robust_agent.sections.trials.tallies import Segment, Tallies

NO_CONTROL = Estimate(None, reason="a single trial has no control")


class _Judged(NamedTuple):
    limit: Limit
    within: bool
    """The value seen so far lies within the limit, and has not collapsed."""
    source: Source


def decide(tallies: Tallies, *, ended: bool = False, audits: Audited | None = None) -> Finding:
    """`ended`: no more evidence will come. `audits` take the place of the logged outcomes."""
    protocol = tallies.protocol
    calls, outcomes = Logged(tallies, tallies.arrived), audits or Logged(tallies, tallies.matured)

    def source_for(judged: Primary | Guardrail) -> Source:
        return outcomes if needs_outcomes(tallies.task, judged) else calls

    comparison = source_for(protocol.primary).compare(protocol.primary, ended) if protocol.primary else None
    guardrails = _judge_limits(protocol.guardrails, tallies, source_for, ended=ended)
    goals = _judge_limits(protocol.fixed_goals, tallies, source_for, ended=ended)
    units = comparison.units if comparison else min(source_for(g).units()[0] for g in protocol.fixed_goals)
    finding = Finding(
        decision="continue",
        reason="",
        difference=comparison.difference if comparison else NO_CONTROL,
        units=units,
        arms=list(_arms(tallies, comparison, outcomes)),
        guardrails=[its.limit for its in guardrails],
        goals=[its.limit for its in goals],
        checks=run_checks(tallies),
        notes=list(_notes(tallies, ended)),
    )
    # A rare event may never be shown to be within its limit; past the plan, what was seen has to do.
    lenient = ended or units >= protocol.planned_units
    open_guardrails = [g for g, within, _ in guardrails if g.verdict != "met" and not (lenient and within)]
    finding = _conclude(protocol, finding, open_guardrails)
    if finding.decision == "continue" and comparison and _awaits_days(protocol, finding, comparison):
        finding = replace(finding, reason=f"{finding.reason}; {MORE_DAYS}")
    doubts = [check.detail for check in finding.checks if check.doubtful]
    holds = [] if ended else doubts
    if protocol.primary and comparison:
        holds += _fallen(protocol.primary, comparison)
    if finding.decision == "adopt" and holds:
        finding = replace(finding, decision="continue", reason=f"{finding.reason}, but {'; '.join(holds)}")
    # Harm that the calls themselves show needs no reviewer.
    harm = any(its.limit.verdict == "violated" and its.source is calls for its in (*guardrails, *goals))
    awaits_answers = finding.decision in ("adopt", "reject") and not harm
    if audits and not ended and (unfinished := audits.unfinished()) and awaits_answers:
        reason = f"so far {finding.reason}, but {unfinished}"
        return replace(finding, decision="continue", harmful=False, reason=reason)
    if ended and finding.decision == "continue":
        return replace(finding, decision="inconclusive", reason=f"the trial has ended, and {finding.reason}")
    return finding


def overturns(protocol: Frozen, before: Finding, after: Finding) -> bool:
    """By its verdicts, and not merely because rows have expired or another audit is under way."""
    if after.decision == before.decision:
        return False
    was = {its.requirement: its.verdict for its in (*before.guardrails, *before.goals)}
    judged = (its for its in (*after.guardrails, *after.goals) if its.estimate.value is not None)
    if any(was.get(its.requirement) != its.verdict for its in judged):
        return True
    looks = (replace(its, decision="continue") for its in (before, after))
    return bool(protocol.primary and len({_on_primary(protocol.primary, its).decision for its in looks}) > 1)


def _awaits_days(protocol: Frozen, finding: Finding, comparison: Comparison) -> bool:
    """The rows would settle the primary metric if days did not differ."""
    if not protocol.primary or not comparison.alone:
        return False
    looks = finding, replace(finding, difference=comparison.alone)
    timed, alone = (_on_primary(protocol.primary, its).decision for its in looks)
    return timed == "continue" and alone != "continue"


def _fallen(primary: Primary, comparison: Comparison) -> list[str]:
    """No mean hides a collapse."""
    for its in comparison.latest:
        assert its.low is not None and its.high is not None
        if _gains(primary, its.low, its.high)[1] < -primary.margin:
            since = f"{its.since:%Y-%m-%d %H:%M} UTC"
            return [f"since {since} the difference is {its.value:+.3g}, which is surely worse"]
    return []


def _gains(primary: Primary, low: float, high: float) -> tuple[float, float]:
    """The least and the most."""
    return (low, high) if primary.better == "higher" else (-high, -low)


def _judge_limits(
    judged: Sequence[Guardrail], tallies: Tallies, source_for: Callable[[Guardrail], Source], *, ended: bool
) -> list[_Judged]:
    """Each limit on the candidate.

    One `violated` rejects the candidate, so those share `alpha`. All must be `met`, so each has it all.
    """
    stated, found = [(one, *part) for one in judged for part in _by_segment(one, tallies)], []
    for one, segment, bounds in stated:
        evidence = _evidence(tallies.protocol, source_for(one), segment, ended)
        requirement = Requirement(one.metric, bounds.min, bounds.max, of_class=one.of_class)
        judgement = judge_on(requirement, evidence, len(stated))
        metric, value = subject(one.metric, one.of_class), judgement.estimate.value
        where = f" where {segment[0]} is {segment[1]}" if segment else ""
        bias = evidence.labels.bias and evidence.labels.doubt(one.metric, one.of_class)
        estimate = replace(judgement.estimate, reason=bias or judgement.estimate.reason)
        if judgement.verdict == "undecided" and requirement.is_settled_by(estimate):
            estimate = Estimate(value, reason=judgement.reason)  # What holds the verdict back spoils it too.
        limit = Limit(
            name=(one.name if isinstance(one, FixedGoal) else metric) + where,
            requirement=f"{metric} {in_words(bounds)}{where}",
            verdict=judgement.verdict,
            estimate=estimate,
            reason=judgement.reason,
            collapse=judgement.collapse,
        )
        within = value is not None and requirement.allows(value) and not judgement.collapse
        found.append(_Judged(limit, within, source_for(one)))
    return found


def _evidence(protocol: Frozen, source: Source, segment: Segment | None, ended: bool) -> Evidence:
    evidence = source.of_candidate(segment)
    if source.units()[-1] < MIN_EVENTS:
        evidence = dataclasses.replace(evidence, doubt=f"it takes {MIN_EVENTS} units")
    return at_a_look(evidence, protocol, protocol.total(source.units()), ended)


def _by_segment(judged: Guardrail, tallies: Tallies) -> list[tuple[Segment | None, Bounds]]:
    bounds = Bounds(judged.min, judged.max)
    if not isinstance(judged, FixedGoal) or judged.each is None:
        return [(None, bounds)]
    values = sorted({*tallies.values[judged.each], *judged.required_values})
    return [((judged.each, v), judged.limits_by_value.get(v, bounds)) for v in values] or [(None, bounds)]


def _conclude(protocol: Frozen, finding: Finding, open_guardrails: list[Limit]) -> Finding:
    """Harm by a guardrail or a goal needs no sound comparison, so it comes before the checks."""
    for kind, limits in (("guardrail", finding.guardrails), ("goal", finding.goals)):
        if broken := [limit for limit in limits if limit.verdict == "violated"]:
            reason = f"the candidate broke a {kind}: {_listed(broken)}"
            return replace(finding, decision="reject", harmful=True, reason=reason)
    if failed := [check.detail for check in finding.checks if not check.passed]:
        return replace(finding, decision="invalid", reason="; ".join(failed))
    if protocol.primary:
        finding = _on_primary(protocol.primary, finding)
    elif undecided := [goal for goal in finding.goals if goal.verdict != "met"]:
        finding = replace(finding, reason=_not_shown(undecided))
    else:
        finding = replace(finding, decision="adopt", reason="every goal is met")
    if finding.decision == "adopt" and open_guardrails:
        reason = f"{finding.reason}, but {_not_shown(open_guardrails)}"
        return replace(finding, decision="continue", reason=reason)
    if finding.decision == "adopt" and (unproven := [g for g in finding.guardrails if g.verdict != "met"]):
        return replace(finding, reason=f"{finding.reason}; seen to hold but not proven: {_listed(unproven)}")
    return finding


def _on_primary(primary: Primary, finding: Finding) -> Finding:
    low, high, margin = finding.difference.low, finding.difference.high, primary.margin
    if low is None or high is None:
        return replace(finding, reason=f"{primary.name} cannot be compared: {finding.difference.reason}")
    least_gain, most_gain = _gains(primary, low, high)
    subject = f"the candidate's {primary.name}"
    if most_gain < -margin:
        reason = f"{subject} is worse" + (f" by more than {margin:g}" if margin else "")
        return replace(finding, decision="reject", harmful=True, reason=reason)
    wanted = f"at most {margin:g} worse" if margin and least_gain <= 0 else "better"
    if least_gain > -margin:
        return replace(finding, decision="adopt", reason=f"{subject} is {wanted}")
    return replace(finding, reason=f"it is not shown whether {subject} is {wanted}")


def _not_shown(limits: Sequence[Limit]) -> str:
    cause = limits[0].estimate.reason or limits[0].reason
    return f"this is not shown: {_listed(limits)}" + (f" ({cause})" if cause else "")


def _listed(limits: Sequence[Limit]) -> str:
    more = f", and {len(limits) - 3} more" if len(limits) > 3 else ""
    return ", ".join(limit.requirement for limit in limits[:3]) + more


def _arms(tallies: Tallies, comparison: Comparison | None, outcomes: Source) -> Iterator[Arm]:
    versions, shares = tallies.protocol.versions, tallies.protocol.shares
    for arm, version in enumerate(versions):
        yield Arm(
            version=version,
            role="candidate" if version == versions[-1] else "control",
            planned_share=shares[arm] if shares else None,
            units=len(tallies.arrived[arm].units),
            rows=tallies.arrived[arm].rows,
            labelled=(comparison.labelled if comparison else outcomes.labelled())[arm],
            estimate=comparison.arms[arm] if comparison else None,
        )


def _notes(tallies: Tallies, ended: bool) -> Iterator[str]:
    if ended and is_brief(tallies.protocol):
        yield "A trial of up to a day speaks for its own hours. It cannot show that other days are alike."
    if tallies.outside:
        yield f"{tallies.outside:,} rows are outside the population, or lack an input that defines it."
    if tallies.unpaired:
        yield f"{tallies.unpaired:,} of the control's rows have no row of the candidate with the same id."
    elif not tallies.outside:
        for version, arm in zip(tallies.protocol.versions, tallies.arrived, strict=True):
            if not arm.rows:
                yield f"No row of version {version!r} has come for the trial's period."
