"""What the jobs, the report, retention and erasure need of trials and incidents."""

from collections.abc import Collection

import polars as pl

from robust_agent.intake import measurements
from robust_agent.jobs.workspace import Workspace
from robust_agent.times import from_datetime
from robust_agent.trials import incidents, looks, store
from robust_agent.trials.report import IncidentReport, TrialReport


def trial_reports(work: Workspace, since: int, until: int, *, fresh: bool = False) -> list[TrialReport]:
    """Look at the running trials, record any decision, and give those that bear on the window.

    Unless `fresh`, a large trial is looked at only when enough has changed.
    """
    trials = store.of_model(work.session, work.name)
    for trial in trials:
        if trial.decided is None:
            looks.look_routinely(work, trial, fresh=fresh)
    # A decision taken since the window began bears on it even if the trial's rows are older.
    return [
        looks.report_of(trial)
        for trial in trials
        if min(trial.protocol.since, trial.registered) < until
        and (trial.decided is None or trial.decided >= since)
    ]


def incident_reports(work: Workspace, since: int, until: int) -> list[IncidentReport]:
    """Those that were open at some time in the window."""
    return [
        incident
        for incident in incidents.of_model(work.session, work.name)
        if from_datetime(incident.occurred) < until
        and (incident.closed is None or from_datetime(incident.closed) >= since)
    ]


def needs_rows_since(work: Workspace) -> int | None:
    """Retention keeps the raw rows from this moment on."""
    running = (trial for trial in store.of_model(work.session, work.name) if trial.decided is None)
    return min((trial.protocol.since for trial in running), default=None)


def forget(work: Workspace, ids: Collection[str], units: Collection[str]) -> None:
    """Inside the caller's transaction. `ids` include those of the units' rows: no unit is stored here."""
    measurements.forget(work.session, work.name, pl.Series(list(ids), dtype=pl.String))
    incidents.forget(work.session, work.name, ids)
    for trial in store.of_model(work.session, work.name):
        if trial.decided is None:
            trial.looked = None
            store.save(work.session, trial)
