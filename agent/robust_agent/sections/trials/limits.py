"""Guardrails, and the goals of a `single` trial: fixed limits on the candidate."""

from collections.abc import Callable, Sequence

from robust_agent.config.schema import Bounds
from robust_agent.config.wording import in_words, subject
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.core.intervals import MIN_EVENTS
from robust_agent.core.sequential import level_of_one_look
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED
from robust_agent.metrics.judge import as_observed, verdict_on
from robust_agent.sections.trials.protocol import FixedGoal, Guardrail
from robust_agent.sections.trials.report import Limit
from robust_agent.sections.trials.sources import Source
from robust_agent.sections.trials.tallies import Segment, Tallies

Stated = tuple[Guardrail, Segment | None, Bounds]


def judge_limits(
    judged: Sequence[Guardrail], tallies: Tallies, source_for: Callable[[Guardrail], Source], *, ended: bool
) -> list[tuple[Limit, bool]]:
    """Each limit, and whether the value seen so far lies within it.

    One `violated` rejects the candidate, so those share `alpha`. All must be `met`, so each has it all.
    """
    protocol = tallies.protocol
    stated = [entry for one in judged for entry in _by_segment(one, tallies)]
    found = []
    for one, segment, bounds in stated:
        source = source_for(one)
        progress = protocol.total(source.units()) / protocol.planned_units
        estimate = source.of_candidate(one, segment, level_of_one_look(progress, protocol.alpha))
        verdict = verdict_on(estimate, bounds.min, bounds.max)
        if verdict == "violated" and len(stated) > 1:
            level = level_of_one_look(progress, protocol.alpha / len(stated))
            verdict = verdict_on(source.of_candidate(one, segment, level), bounds.min, bounds.max)
        seen = verdict_on(as_observed(estimate), bounds.min, bounds.max)
        if one.metric in JUDGED_AS_OBSERVED and (ended or seen == "violated"):
            verdict = seen
        if verdict == "met" and source.units()[-1] < MIN_EVENTS:
            verdict = "undecided"
        found.append((_limit(one, segment, bounds, verdict, estimate), seen == "met"))
    return found


def _by_segment(judged: Guardrail, tallies: Tallies) -> list[Stated]:
    bounds = Bounds(judged.min, judged.max)
    if not isinstance(judged, FixedGoal) or judged.each is None:
        return [(judged, None, bounds)]
    values = sorted({*tallies.arrived[-1].segments[judged.each], *judged.required_values})
    stated: list[Stated] = [(judged, (judged.each, v), judged.limits_by_value.get(v, bounds)) for v in values]
    return stated or [(judged, None, bounds)]


def _limit(
    judged: Guardrail, segment: Segment | None, bounds: Bounds, verdict: Verdict, estimate: Estimate
) -> Limit:
    metric = subject(judged.metric, judged.of_class)
    where = f" where {segment[0]} is {segment[1]}" if segment else ""
    return Limit(
        name=(judged.name if isinstance(judged, FixedGoal) else metric) + where,
        requirement=f"{metric} {in_words(bounds)}{where}",
        verdict=verdict,
        estimate=estimate,
    )
