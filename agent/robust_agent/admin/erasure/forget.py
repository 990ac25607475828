"""Forgetting ids and units. Tombstones come first and rows last, so an interrupted run can be repeated."""

from dataclasses import dataclass

from robust_agent.admin.erasure import queues, shelves, traces
from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.api import Agent
from robust_agent.core.errors import StoreError
from robust_agent.core.times import BEGINNING, to_datetime
from robust_agent.pipeline.catch_up import attempt, catch_up, job_context
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.kserve import pair_halves
from robust_agent.sections import incidents
from robust_agent.sections.audits import hooks as audits
from robust_agent.sections.notify import outbox
from robust_agent.sections.trials import hooks as trials
from robust_agent.sections.trials import store as trial_store
from robust_agent.store import gate, ledger, removal
from robust_agent.store.backends import space
from robust_agent.store.database import Session


@dataclass
class Forgotten:
    erased: dict[str, int]
    """How many of each kind of thing."""
    out_of_reach: list[str]


def forget(agent: Agent, model: str, subjects: Subjects) -> Forgotten:
    try:
        with job_context(agent.database, model, agent.config.model(model)) as context:
            return _forget(context, subjects)
    except StoreError as error:
        raise StoreError(f"{error}. The erasure is not complete; run the command again.") from None


def _forget(context: JobContext, subjects: Subjects) -> Forgotten:
    _bury(context.session, context.name, subjects)
    attempt(context, "kserve", pair_halves)  # A call may hold other people's rows too.
    subjects = shelves.with_their_rows(context, subjects)
    subjects = subjects.with_ids(queues.ids_of(context, subjects))
    _bury(context.session, context.name, subjects)
    erased = _erase(context, subjects)
    catch_up(context, detect=False)
    if space.is_file(context.session):
        space.scrub(context.session)
    return Forgotten(erased, _out_of_reach(context))


def _bury(session: Session, name: str, subjects: Subjects) -> None:
    with gate.changing(session, name) as its:
        gate.bury(session, name, its, "id", subjects.ids)
        gate.bury(session, name, its, "unit", subjects.units)
        gate.bury(session, name, its, "case", subjects.cases)


def _erase(context: JobContext, subjects: Subjects) -> dict[str, int]:
    session, ids, units = context.session, subjects.ids.to_list(), subjects.units.to_list()
    values = traces.theirs_alone(context, subjects)
    segments = {value for name in traces.segments_ever(context) for value in values.get(name, ())}
    with session.transaction():
        removal.drop_outcomes(session, context.name, subjects.ids)
        queues.erase_waiting_outcomes(context.session, context.name, subjects.ids)
        quoted = traces.erase(context, values)
        trials.forget(context, [*ids, *subjects.cases], units, segments)
        audits.forget(context, ids, units, values)
        outbox.forget(session, context.name, [*ids, *units, *quoted, *segments])
        entries = ledger.erase(session, context.name, [*ids, *subjects.cases, *units, *quoted], segments)
    shelves.erase_labels(context.session, context.name, subjects)
    return {
        "predictions, with their outcomes": shelves.erase_predictions(context, subjects),
        "reference rows": shelves.erase_from_references(context, subjects),
        "records set aside": queues.erase_rejects(context, subjects),
        "waiting KServe calls": queues.erase_calls(context, subjects),
        "contents of ledger entries": entries,
    }


def _out_of_reach(history: ModelHistory) -> list[str]:
    places = [
        "backups; after restoring one, forget again",
        "exports, evidence packs, saved reports, notifications that were sent, and reviewers' files",
        "collectors' spools and the files that you ingested; what they send again is refused",
        "the numbers that drift alarms and the detectors hold",
    ]
    if incidents.of_model(history.session, history.name):
        places.append("what people wrote of incidents, other than ids and units; see `incident list`")
    if trial_store.of_model(history.session, history.name):
        places.append("the text of trials' protocols, which is frozen")
    if isinstance(path := history.model.reference, str):
        places.append(f"the reference file {path}; its forgotten rows are left out when it is read")
    if (frozen := history.progress.frozen_until) > BEGINNING:
        places.append(f"the totals of the days before {to_datetime(frozen):%Y-%m-%d}, whose rows expired")
    if not space.is_file(history.session):
        places.append("PostgreSQL's dead rows, until VACUUM FULL, and its write-ahead log and archives")
    return places
