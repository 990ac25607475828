"""Incidents: what went wrong in the field, and what was done about it."""

from collections.abc import Collection, Sequence

import polars as pl
from msgspec.structs import asdict, replace

from robust_agent.core.errors import UserError
from robust_agent.core.redaction import redacted
from robust_agent.core.times import to_datetime
from robust_agent.records.names import read_ids
from robust_agent.sections.trials import store
from robust_agent.sections.trials.report import IncidentReport, Severity
from robust_agent.store import ledger
from robust_agent.store.database import Session
from robust_agent.store.evidence.trials import find_incidents, next_incident_number, save_incident
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import storable


def add(
    session: Session,
    model: str,
    summary: str,
    severity: Severity,
    clock: int,
    *,
    occurred: int | None = None,
    known: int | None = None,
    trial: str | None = None,
    ids: Sequence[str] = (),
    action: str | None = None,
) -> IncidentReport:
    """By default it became known now, and occurred when it became known."""
    known = clock if known is None else known
    occurred = known if occurred is None else occurred
    if not summary.strip():
        raise UserError("say what happened")
    if not occurred <= known <= clock:
        raise UserError("an incident occurs first and becomes known after that, and neither is in the future")
    if trial is not None and (of := store.named(session, trial).protocol.model) != model:
        raise UserError(f"{trial} is a trial of {of}, not of {model}")
    with session.lock("incidents"), session.transaction():
        incident = IncidentReport(
            number=next_incident_number(session),
            model=model,
            summary=storable(summary),
            severity=severity,
            occurred=to_datetime(occurred),
            known=to_datetime(known),
            recorded=to_datetime(clock),
            closed=None,
            trial=trial,
            ids=_as_stored(ids),
            action=action and storable(action),
        )
        _record(session, [incident], clock)
    return incident


def close(session: Session, number: int, action: str | None, clock: int) -> IncidentReport:
    """`action` is added to any that was recorded before."""
    with session.lock("incidents"), session.transaction():
        found = find_incidents(session, IncidentReport, number=number)
        if not found:
            raise UserError(f"there is no incident {number}; `robust-agent incident list` shows them")
        if found[0].closed:
            raise UserError(f"incident {number} was closed on {found[0].closed:%Y-%m-%d}")
        actions = [storable(text) for text in (found[0].action, action) if text and text.strip()]
        if not actions:
            raise UserError(f"say what was done about incident {number}, with --action")
        incident = replace(found[0], closed=to_datetime(clock), action="; ".join(actions))
        _record(session, [incident], clock)
    return incident


def of_model(session: Session, model: str) -> list[IncidentReport]:
    return find_incidents(session, IncidentReport, model=model)


def forget(session: Session, model: str, ids: Collection[str], units: Collection[str], clock: int) -> None:
    """The ledger's entries that name them are about to be erased, so what remains is recorded again."""
    gone, names = set(ids), {*ids, *units}
    changed = []
    for incident in of_model(session, model):
        kept = replace(
            incident,
            ids=[id for id in incident.ids if id not in gone],
            summary=redacted(incident.summary, names),
            action=incident.action and redacted(incident.action, names),
        )
        if kept != incident:
            changed.append(kept)
    _record(session, changed, clock)


def _as_stored(ids: Sequence[str]) -> list[str]:
    problems = Problems(len(ids))
    read = read_ids(pl.Series("id", map(storable, ids), pl.String), problems)
    if rejects := problems.rejects():
        raise UserError(rejects[0].reason)
    return read.drop_nulls().unique(maintain_order=True).to_list()


def _record(session: Session, changed: Sequence[IncidentReport], clock: int) -> None:
    for incident in changed:
        save_incident(session, incident.model, incident.number, incident)
    for incident in changed:
        # With the ids in it, forgetting one of them would erase the whole entry.
        contents = asdict(incident)
        contents["predictions_involved"] = len(contents.pop("ids"))
        ledger.record(session, incident.model, "incident", str(incident.number), contents, clock)
