"""Taking reviewers' answers in."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.digests.layout import Layout
from robust_agent.readers.files.reader import Source
from robust_agent.sections.audits import results, store
from robust_agent.sections.audits.filled import Entry, Ids, read_entries
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.audits.review import Review, Ruling
from robust_agent.sections.audits.store import PLACE, Audit
from robust_agent.store.database import Session
from robust_agent.store.evidence import audits
from robust_agent.tasks import Task
from robust_agent.values.cells import only, shortened
from robust_agent.values.columns import STILL_COUNTS
from robust_agent.values.problems import Problems, shown
from robust_agent.values.spelling import storable


@dataclass
class Filled:
    """One file's answers, and what became of them."""

    name: str
    mark: str
    by_audit: dict[str, list[Entry]] = field(default_factory=dict)
    problems: list[tuple[int, str]] = field(default_factory=list)
    """Each with its line."""
    named_after_file: bool = False
    new: int = 0
    corrected: int = 0
    repeated: int = 0
    outdated: int = 0
    """Corrected since this very file was first recorded."""


class _Answer(NamedTuple):
    id: str
    reviewer: str
    outcome: str


def read_filled(source: Source, reviewer: str | None = None) -> Filled:
    """A line that names nobody goes to `reviewer`, or to the file's only one, or to the file's name."""
    filled = Filled(source.name, f"{source.digest()} {reviewer}")
    entries = [
        entry._replace(reviewer=tidied(entry.reviewer)) for entry in read_entries(source, filled.problems)
    ]
    named = {entry.audit.lower() for entry in entries} - {""}
    names = {entry.reviewer.casefold(): entry.reviewer for entry in entries if entry.reviewer}
    default = tidied(reviewer or "") or (next(iter(names.values())) if len(names) == 1 else "")
    if not names and not default:
        default, filled.named_after_file = tidied(PurePath(source.name).stem), True
    for entry in entries:
        audit = entry.audit.lower() or (next(iter(named)) if len(named) == 1 else "")
        answers = filled.by_audit.setdefault(audit, []) if audit else []
        if entry.outcome and not (audit and (entry.reviewer or default)):
            filled.problems.append((entry.line, f"the {'reviewer' if audit else 'audit'} is missing"))
        elif entry.outcome:
            answers.append(entry._replace(reviewer=entry.reviewer or default))
    if not filled.by_audit:
        raise UserError(f"{source.name}: it has no row of an audit")
    return filled


def record(
    session: Session,
    layout: Layout,
    name: str,
    files: Sequence[Filled],
    clock: int,
    *,
    adjudicate: bool = False,
) -> AuditReport:
    """Record what the files hold for one audit. An adjudicator's answer stands whatever the others are."""
    audit = store.named(session, name)
    check_fits(audit, layout.task)
    rows = store.read_sample(session, audit, ())
    ids = Ids(dict(rows[PLACE, "id"].drop_nulls().iter_rows()) if rows.height else {})
    for filled in files:
        if entries := filled.by_audit.get(name):
            _take(audit.review, filled, _answers(layout.model, audit, ids, entries, filled), adjudicate)
    return report_anew(session, layout, audit, clock)


def check_fits(audit: Audit, task: Task) -> None:
    if not audit.plan.fits(task):
        raise UserError(f"the task or the classes of {audit.model} have changed since {audit.name} was drawn")


def report_anew(session: Session, layout: Layout, audit: Audit, clock: int) -> AuditReport:
    """Store its answers, and enter what follows from them in the ledger."""
    report, later = results.describe(session, layout, audit), _resting_on(session, audit)
    with session.transaction():
        audits.save(session, audit.id, audit.plan, audit.review, report)  # the later ones read its answers
        renewed = [(other, results.describe(session, layout, other)) for other in later]
        results.save(session, [(audit, report), *renewed], clock)
    return report


def tidied(name: str) -> str:
    """Two spellings of one name would count as two reviewers who agree."""
    return shortened(storable(unicodedata.normalize("NFKC", " ".join(name.split()))))


def _resting_on(session: Session, audit: Audit) -> list[Audit]:
    """The later audits that drew a row which this one had answered."""
    others = store.overlapping(session, audit.model, audit.since, audit.until)
    later = ((other, store.read_sample(session, other, ())) for other in others if other.id > audit.id)
    return [other for other, rows in later if rows.height and audit.id in rows[store.SOURCE]]


def read_outcomes(model: Model, written: Sequence[str]) -> tuple[list[str | None], Problems]:
    """What reviewers wrote, as it is stored; None where it cannot be used."""
    problems, task = Problems(len(written)), model.as_task()
    outcomes = task.read_reviews(
        pl.Series("outcome", written, pl.String), model.outcomes.out_of_scope, problems
    )
    # Left out, an answer that is no class would flatter the model. One that is no number cannot be judged.
    return only(problems.good | bool(task.classes), outcomes).to_list(), problems


def _answers(model: Model, audit: Audit, ids: Ids, entries: list[Entry], filled: Filled) -> list[_Answer]:
    outcomes, problems = read_outcomes(model, [entry.outcome for entry in entries])
    ending = STILL_COUNTS if model.classes else ""
    filled.problems += [(entries[reject.row].line, reject.reason + ending) for reject in problems.rejects()]
    spellings = audit.review.spellings()
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for entry, outcome in zip(entries, outcomes, strict=True):
        if outcome is None:
            continue
        if (id := ids.find(entry)) is None:
            problem = f"the id {shown(entry.id)} matches no single row of {audit.name}"
            filled.problems.append((entry.line, f"{problem}; it was changed, or has been forgotten"))
            continue
        found[id, spellings.setdefault(entry.reviewer.casefold(), entry.reviewer)][outcome] = entry.line
    for (id, reviewer), lines in found.items():
        if len(lines) > 1:
            filled.problems.append(
                (max(lines.values()), f"{reviewer} gives the id {shown(id)} different answers")
            )
    return [_Answer(*key, *lines) for key, lines in found.items() if len(lines) == 1]


def _take(review: Review, filled: Filled, answers: list[_Answer], adjudicate: bool) -> None:
    mark = f"{filled.mark} {adjudicate}"
    seen = mark in review.files
    for id, reviewer, outcome in answers:
        ruling = review.rulings.get(id)
        before = (ruling and ruling.outcome) if adjudicate else review.answers.get(id, {}).get(reviewer)
        if before == outcome:
            filled.repeated += 1
        elif before is not None and seen:
            filled.outdated += 1
        else:
            filled.new += before is None
            filled.corrected += before is not None
            if adjudicate:
                review.rulings[id] = Ruling(reviewer, outcome)
            else:
                review.answers.setdefault(id, {})[reviewer] = outcome
    if not seen:
        review.files.append(mark)
