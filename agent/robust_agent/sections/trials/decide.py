"""One look at a trial: from its tallies to a decision."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.sections.trials.checks import run_checks
from robust_agent.sections.trials.limits import judge_limits
from robust_agent.sections.trials.protocol import Frozen, Guardrail, Primary, needs_outcomes
from robust_agent.sections.trials.report import Arm, Finding, Limit
from robust_agent.sections.trials.sources import Comparison, Logged, Source
from robust_agent.sections.trials.tallies import Tallies

NO_CONTROL = Estimate(None, reason="a single trial has no control")


def decide(tallies: Tallies, *, ended: bool = False, audits: Source | None = None) -> Finding:
    """`ended`: no more evidence will come. `audits` take the place of the logged outcomes."""
    protocol = tallies.protocol
    calls, outcomes = Logged(tallies, tallies.arrived), audits or Logged(tallies, tallies.matured)

    def source_for(judged: Primary | Guardrail) -> Source:
        return outcomes if needs_outcomes(tallies.task, judged) else calls

    comparison = source_for(protocol.primary).compare(protocol.primary) if protocol.primary else None
    guardrails = judge_limits(protocol.guardrails, tallies, source_for, ended=ended)
    goals = judge_limits(protocol.fixed_goals, tallies, source_for, ended=ended)
    units = comparison.units if comparison else min(source_for(g).units()[0] for g in protocol.fixed_goals)
    finding = Finding(
        decision="continue",
        reason="",
        difference=comparison.difference if comparison else NO_CONTROL,
        units=units,
        arms=list(_arms(tallies, comparison, outcomes)),
        guardrails=[limit for limit, _ in guardrails],
        goals=[limit for limit, _ in goals],
        checks=run_checks(tallies),
        notes=list(_notes(tallies)),
    )
    # A rare event may never be shown to be within its limit; past the plan, what was seen has to do.
    lenient = ended or units >= protocol.planned_units
    open_guardrails = [g for g, within in guardrails if g.verdict != "met" and not (lenient and within)]
    finding = _conclude(protocol, finding, open_guardrails)
    doubts = [check.detail for check in finding.checks if check.doubtful]
    if finding.decision == "adopt" and doubts and not ended:
        return replace(finding, decision="continue", reason=f"{finding.reason}, but {'; '.join(doubts)}")
    if ended and finding.decision == "continue":
        return replace(finding, decision="inconclusive", reason=f"the trial has ended, and {finding.reason}")
    return finding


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
    least_gain, most_gain = (low, high) if primary.better == "higher" else (-high, -low)
    subject = f"the candidate's {primary.name}"
    if most_gain < -margin:
        reason = f"{subject} is worse" + (f" by more than {margin:g}" if margin else "")
        return replace(finding, decision="reject", harmful=True, reason=reason)
    wanted = f"at most {margin:g} worse" if margin and least_gain <= 0 else "better"
    if least_gain > -margin:
        return replace(finding, decision="adopt", reason=f"{subject} is {wanted}")
    return replace(finding, reason=f"it is not shown whether {subject} is {wanted}")


def _not_shown(limits: Sequence[Limit]) -> str:
    cause = limits[0].estimate.reason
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


def _notes(tallies: Tallies) -> Iterator[str]:
    if tallies.outside:
        yield f"{tallies.outside:,} rows are outside the population, or lack an input that defines it."
    if tallies.unpaired:
        yield f"{tallies.unpaired:,} of the control's rows have no row of the candidate with the same id."
    elif not tallies.outside:
        for version, arm in zip(tallies.protocol.versions, tallies.arrived, strict=True):
            if not arm.rows:
                yield f"No row of version {version!r} has come for the trial's period."
