"""A trial as it is stored, and as its report."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict, replace

from robust_agent.config.source import nearest
from robust_agent.config.wording import in_words
from robust_agent.core.errors import UserError
from robust_agent.core.times import to_datetime
from robust_agent.sections.trials.protocol import Frozen
from robust_agent.sections.trials.report import Amendment, Finding, TrialReport
from robust_agent.store import ledger
from robust_agent.store.database import Session
from robust_agent.store.evidence.trials import add_trial, find_trials, save_trial, trial_names

_ABOUT_THE_ANALYSIS = ("primary", "alpha", "planned_units", "population", "goals", "outcome_wait", "labels")
_OPEN_TO_REVIEW = (
    "It rests on the answers so far, and is withdrawn if further reviewers of these audits overturn it."
)


class Mark(msgspec.Struct, frozen=True):
    """How much had been stored when a look was taken."""

    clock: int
    rows: int
    outcomes: int
    others: str
    """Changes with every new measurement or audit label."""


class Trial(msgspec.Struct, kw_only=True):
    protocol: Frozen
    protocol_hash: str
    registered: int
    amendments: list[Amendment] = []
    finding: Finding
    data_until: int | None = None
    decided: int | None = None
    looked: Mark | None = None
    rests_on: dict[int, int] = {}
    """For a decision on audits: each one's number, and its revision. Another may overturn it."""


def of_model(session: Session, model: str) -> list[Trial]:
    """In the order of their registration."""
    return sorted(find_trials(session, Trial, model=model), key=lambda trial: trial.registered)


def named(session: Session, name: str) -> Trial:
    if found := find_trials(session, Trial, name=name):
        return found[0]
    names = trial_names(session)
    raise UserError(f"no trial is named {name!r}; {nearest(name, names) if names else 'none was started'}")


def add(session: Session, trial: Trial) -> bool:
    """False if the name is taken."""
    with session.transaction():
        if added := add_trial(session, trial.protocol.model, trial.protocol.name, trial):
            record_protocol(session, trial, trial.registered)
    return added


def save(session: Session, trial: Trial) -> None:
    save_trial(session, trial.protocol.name, trial)


def record_decision(session: Session, trial: Trial, clock: int) -> None:
    ledger.record(session, trial.protocol.model, "trial", trial.protocol.name, report_of(trial), clock)


def record_protocol(session: Session, trial: Trial, clock: int) -> None:
    amendment = trial.amendments[-1] if trial.amendments else None
    contents = {"protocol": trial.protocol, "protocol_hash": trial.protocol_hash, "amendment": amendment}
    ledger.record(session, trial.protocol.model, "protocol", trial.protocol.name, contents, clock)


def report_of(trial: Trial) -> TrialReport:
    protocol, primary = trial.protocol, trial.protocol.primary
    notes = [*trial.finding.notes, *_amendment_notes(trial), *[_OPEN_TO_REVIEW] * bool(trial.rests_on)]
    finding = replace(trial.finding, notes=notes)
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
