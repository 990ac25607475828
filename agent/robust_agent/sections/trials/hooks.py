"""What the jobs, the report, retention and erasure need of trials and incidents."""

from collections.abc import Collection

import polars as pl
from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.core.redaction import redacted
from robust_agent.core.times import from_datetime
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.sections import incidents
from robust_agent.sections.trials import looks, store
from robust_agent.sections.trials.report import IncidentReport, Limit, TrialReport
from robust_agent.sections.trials.store import report_of
from robust_agent.store import measurements


def trial_reports(context: JobContext, since: int, until: int, *, fresh: bool = False) -> list[TrialReport]:
    """Look at the running trials, record any decision, and give those that bear on the window.

    Unless `fresh`, a large trial is looked at only when enough has changed.
    """
    trials = store.of_model(context.session, context.name)
    for trial in trials:
        looks.reopen_if_premature(context, trial)
        looks.reopen_if_overruled(context, trial)
        if trial.decided is None:
            looks.look_routinely(context, trial, fresh=fresh)
    return _bearing_on(trials, since, until)


def stored_reports(history: ModelHistory, since: int, until: int) -> list[TrialReport]:
    """As the last look left them. It writes nothing."""
    return _bearing_on(store.of_model(history.session, history.name), since, until)


def _bearing_on(trials: list[store.Trial], since: int, until: int) -> list[TrialReport]:
    # A decision taken since the window began bears on it even if the trial's rows are older.
    return [
        report_of(trial)
        for trial in trials
        if min(trial.protocol.since, trial.registered) < until
        and (trial.decided is None or trial.decided >= since)
    ]


def incident_reports(history: ModelHistory, since: int, until: int) -> list[IncidentReport]:
    """Those that were open at some time in the window."""
    return [
        incident
        for incident in incidents.of_model(history.session, history.name)
        if from_datetime(incident.occurred) < until
        and (incident.closed is None or from_datetime(incident.closed) >= since)
    ]


def needs_rows_since(history: ModelHistory) -> int | None:
    """Retention keeps the raw rows from this moment on."""
    running = (trial for trial in store.of_model(history.session, history.name) if trial.decided is None)
    return min((trial.protocol.since for trial in running), default=None)


def forget(
    history: ModelHistory, ids: Collection[str], units: Collection[str], segments: Collection[str]
) -> None:
    """Inside the caller's transaction. `ids` include those of the units' rows: no unit is stored here."""
    measurements.forget(history.session, history.name, pl.Series(list(ids), dtype=pl.String))
    trials, names = store.of_model(history.session, history.name), {*ids, *units}
    reworded = [trial for trial in trials if _redact_reasons(trial, names) | _redact_limits(trial, segments)]
    for trial in trials:
        trial.looked = None
        store.save(history.session, trial)
    incidents.forget(history.session, history.name, ids, units, history.clock)
    for trial in reworded:
        if trial.decided is not None:
            store.record_decision(history.session, trial, history.clock)


def _redact_reasons(trial: store.Trial, names: Collection[str]) -> bool:
    """Those given for amending and for stopping it. True if any changed."""
    before = trial.amendments, trial.finding
    trial.amendments = [replace(one, reason=redacted(one.reason, names)) for one in trial.amendments]
    notes = [redacted(note, names) if note.startswith(looks.STOPPED) else note for note in before[1].notes]
    trial.finding = replace(trial.finding, notes=notes)
    return (trial.amendments, trial.finding) != before


def _redact_limits(trial: store.Trial, segments: Collection[str]) -> bool:
    """Those that name a segment. True if any changed."""
    before = trial.finding
    goals, guardrails = (
        [_redacted(its, segments) for its in kind] for kind in (before.goals, before.guardrails)
    )
    reason, difference = redacted(before.reason, segments), _without(before.difference, segments)
    trial.finding = replace(before, goals=goals, guardrails=guardrails, reason=reason, difference=difference)
    return trial.finding != before


def _redacted(limit: Limit, segments: Collection[str]) -> Limit:
    name, requirement = redacted(limit.name, segments), redacted(limit.requirement, segments)
    reason, estimate = limit.reason and redacted(limit.reason, segments), _without(limit.estimate, segments)
    return replace(limit, name=name, requirement=requirement, reason=reason, estimate=estimate)


def _without(estimate: Estimate, segments: Collection[str]) -> Estimate:
    return replace(estimate, reason=estimate.reason and redacted(estimate.reason, segments))
