"""A stored trial as its report."""

from collections.abc import Iterator

from msgspec.structs import asdict, replace

from robust_agent.config.wording import in_words
from robust_agent.core.times import to_datetime
from robust_agent.sections.trials.report import TrialReport
from robust_agent.sections.trials.store import Trial

_ABOUT_THE_ANALYSIS = ("primary", "alpha", "planned_units", "population", "goals", "outcome_wait", "labels")


def report_of(trial: Trial) -> TrialReport:
    protocol, primary = trial.protocol, trial.protocol.primary
    finding = replace(trial.finding, notes=[*trial.finding.notes, *_amendment_notes(trial)])
    return TrialReport(
        **asdict(finding),
        name=protocol.name,
        model=protocol.model,
        design=protocol.design,
        retrospective=protocol.retrospective,
        labels=protocol.labels,
        metric=primary.name if primary else None,
        margin=primary.margin if primary else None,
        alpha=protocol.alpha,
        planned_units=protocol.planned_units,
        population={name: in_words(allowed) for name, allowed in protocol.population.items()},
        rationale=protocol.rationale,
        protocol_hash=trial.protocol_hash,
        amendments=trial.amendments,
        registered=to_datetime(trial.registered),
        start=to_datetime(protocol.since),
        end=to_datetime(protocol.until),
        decided=None if trial.decided is None else to_datetime(trial.decided),
        data_until=None if trial.data_until is None else to_datetime(trial.data_until),
    )


def _amendment_notes(trial: Trial) -> Iterator[str]:
    start = to_datetime(trial.protocol.since)
    changed = {c.split(":")[0] for amended in trial.amendments if amended.at > start for c in amended.changes}
    if keys := [key for key in _ABOUT_THE_ANALYSIS if key in changed]:
        yield (
            f"Amended after the start: {', '.join(keys)}. "
            "If the results so far led to that, the chance of a wrong decision is above alpha."
        )
