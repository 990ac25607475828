"""Writing a pack: the report, its account by the standard's steps, and the ledger that vouches for both."""

import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from robust_agent.api import Agent
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.core.times import Moment
from robust_agent.evidence import pack
from robust_agent.evidence.page import clauses, index_page
from robust_agent.evidence.verify import verify_database
from robust_agent.sections.report import Report
from robust_agent.store import ledger


class AlteredLedger(Exception):
    """No pack is made from a ledger that fails verification."""


class Exported(msgspec.Struct, kw_only=True):
    path: str
    head: str
    entries: int
    without_evidence: dict[str, list[str]]
    """Clauses, by model."""


def export_pack(
    agent: Agent, path: str | os.PathLike[str], since: Moment = "90d", model: str | None = None
) -> Exported:
    """A path that ends in .zip becomes an archive, and any other a folder."""
    output = Path(path)
    _check_free(output)
    # Staged beside its place: an unwritable place is found first, and no half of a pack is left.
    with tempfile.TemporaryDirectory(prefix=".robust-agent-", dir=output.parent) as stage:
        report = agent.report(since, model=model)
        _drop_examples(report)
        with agent.database.session() as session:
            if problem := verify_database(session).problem:
                raise AlteredLedger(problem)
            history = {name: list(ledger.entries(session, name)) for name in report.models}
            documents = {
                "index.html": index_page(report, agent.config, history).encode(),
                "report.html": report.render("html").encode(),
                "report.json": report.render("json").encode(),
            }
            seal = pack.Seal(
                models=list(report.models),
                since=report.since,
                until=report.until,
                files=pack.digests(documents),
            )
            # Read under the head's lock: a later erasure would leave a gap that the pack could not explain.
            with session.transaction():
                link = ledger.append(session, pack.NO_MODEL, pack.SEAL, "", seal, times.now())
                entries = list(ledger.entries(session))
        _write(documents | pack.ledger_files(entries, seal), Path(stage, "pack"), output)
    missing = {
        name: [c.number for c in clauses(found) if not c.evidence] for name, found in report.models.items()
    }
    return Exported(path=str(output), head=link.hash, entries=link.number, without_evidence=missing)


def _drop_examples(report: Report) -> None:
    """They are rows' ids, and `forget` cannot reach a pack."""
    for model in report.models.values():
        for change in (change for episode in model.drift.episodes for change in episode.changes):
            change.examples = []


def _check_free(output: Path) -> None:
    if output.exists() or output.is_symlink():
        raise UserError(f"{output} exists already, and a pack is never overwritten; choose another name")
    if not output.parent.is_dir():
        raise UserError(f"there is no folder {output.parent}")


def _write(files: Mapping[str, bytes], staged: Path, output: Path) -> None:
    """For its owner alone, like the database: a pack can name people."""
    if output.suffix.lower() == ".zip":
        staged.touch(mode=0o600)
        with zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        staged.mkdir(mode=0o700)
        for name, data in files.items():
            (staged / name).write_bytes(data)
    _check_free(output)
    staged.rename(output)
