"""Starting, amending and stopping a trial, with the model's lock held."""

from collections.abc import Iterator

import msgspec

from robust_agent.config.document import Document
from robust_agent.core.errors import UserError
from robust_agent.core.times import to_datetime
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.sections.trials import looks, store
from robust_agent.sections.trials.decide import decide
from robust_agent.sections.trials.freezing import freeze, refreeze
from robust_agent.sections.trials.protocol import Frozen, Protocol
from robust_agent.sections.trials.report import Amendment, TrialReport
from robust_agent.sections.trials.sizing import Size
from robust_agent.sections.trials.store import Trial, report_of
from robust_agent.sections.trials.tallies import Tallies
from robust_agent.values.spelling import storable


def start(history: ModelHistory, document: Document[Protocol], *, retrospective: bool) -> tuple[Trial, Size]:
    protocol, size = freeze(history, document, retrospective=retrospective)
    finding = decide(Tallies(protocol, history.layout.task))
    trial = Trial(protocol=protocol, protocol_hash=protocol.sha256, registered=history.clock, finding=finding)
    if not store.add(history.session, trial):
        raise (document.place / "name").error(
            f"a trial named {protocol.name} exists; change it with `trial amend`, or choose another name"
        )
    return trial, size


def status(context: JobContext, name: str) -> TrialReport:
    trial = store.named(context.session, name)
    looks.look(context, trial)
    return report_of(trial)


def amend(context: JobContext, document: Document[Protocol], reason: str) -> Amendment:
    if not reason.strip():
        raise UserError("an amendment needs its reason")
    trial = _running(context, document.value.name)
    protocol = refreeze(context, document, trial.protocol)
    changes = list(_changes(trial.protocol, protocol))
    if not changes:
        raise UserError(f"the file changes nothing in the protocol of {protocol.name}")
    amendment = Amendment(
        at=to_datetime(context.clock), reason=storable(reason), changes=changes, protocol_hash=protocol.sha256
    )
    trial.protocol, trial.protocol_hash, trial.looked = protocol, protocol.sha256, None
    trial.amendments.append(amendment)
    with context.session.transaction():
        store.save(context.session, trial)
        store.record_protocol(context.session, trial, context.clock)
    return amendment


def stop(context: JobContext, name: str, reason: str | None) -> TrialReport:
    trial = store.named(context.session, name)
    _check_running(trial)
    looks.last_look(context, trial, reason and storable(reason))
    return report_of(trial)


def _running(context: JobContext, name: str) -> Trial:
    """It looks first, so that no amendment can undo a decision that the rows already hold."""
    trial = store.named(context.session, name)
    if trial.protocol.model != context.name:
        raise UserError(f"{name} is a trial of {trial.protocol.model}, and its model cannot be amended")
    looks.look(context, trial)
    _check_running(trial)
    return trial


def _check_running(trial: Trial) -> None:
    if trial.decided is not None:
        raise UserError(
            f"{trial.protocol.name} was decided on {to_datetime(trial.decided):%Y-%m-%d} "
            f"({trial.finding.decision}), and that stands; start a trial under another name"
        )


def _changes(before: Frozen, after: Frozen) -> Iterator[str]:
    for key in Protocol.__struct_fields__:
        old, new = getattr(before, key), getattr(after, key)
        if old != new or (key == "arms" and before.versions != after.versions):
            yield f"{key}: {_shown(old)} -> {_shown(new)}"


def _shown(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value).decode(), indent=0)
