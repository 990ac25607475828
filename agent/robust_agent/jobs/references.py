"""Keeping a model's stored references in step with its configuration."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from robust_agent import times
from robust_agent.config.schema import Model, Period
from robust_agent.digests.digest import Digest
from robust_agent.digests.digester import profile_reference
from robust_agent.digests.layout import Monitored, Reference, drift_settings, fingerprint, segment_names
from robust_agent.digests.reference_file import read_reference
from robust_agent.errors import UserError
from robust_agent.files.reader import Source, sources
from robust_agent.intake.naming import remember_inputs
from robust_agent.intake.refusals import FORGOTTEN, Screen
from robust_agent.jobs.window import read_window
from robust_agent.jobs.workspace import Workspace
from robust_agent.packing import pack, unpack
from robust_agent.records.frames import concat
from robust_agent.store import references, state
from robust_agent.store.references import Record

MAX_PERIOD_ROWS = 1_000_000
"""A longer period is thinned to this for the detectors. Its metrics still use every row."""


def follow_configured_file(work: Workspace) -> None:
    """Store the configured file when it is new or has changed. `reference set` stands until then."""
    path, previous = work.model.reference, _last_configured(work)
    if path is None and previous and previous.origin != "none":
        withdrawn = Record(origin="none", source="none", fingerprint="", set_at=work.clock)
        references.add(work.session, work.name, withdrawn, pl.DataFrame())
    if not isinstance(path, str):
        return
    if not Path(path).exists() and previous and Path(previous.source).name == Path(path).name:
        return  # Another machine stored it, or the file was tidied away since.
    found = sources([path])
    identity = _file_fingerprint(found, work.model)
    if not previous or previous.fingerprint != identity:
        set_from_file(work, path, found, fingerprint=identity)


def set_from_file(
    work: Workspace, path: str, found: Sequence[Source], *, version: str | None = None, fingerprint: str = ""
) -> list[str]:
    """Only the configured file has a fingerprint. Gives the problems of the rows that were left out."""
    rows, problems = read_reference(found, work.model)
    if screen := Screen.of(work.session, work.name):
        forgotten = screen.forgotten(rows)
        rows, problems = rows.filter(~forgotten), problems + [f"{path}: {FORGOTTEN}"] * int(forgotten.sum())
    record = Record(
        version=version,
        origin="file" if fingerprint else "command",
        source=path,
        fingerprint=fingerprint,
        set_at=work.clock,
        rows=rows.height,
        labelled=rows["outcome"].count(),
        rejected=len(problems),
    )
    _add(work, record, rows)
    return problems


def follow_configured_period(work: Workspace) -> bool:
    """Copy the period's rows once it is over, and again if many more rows or labels come. True if it did."""
    period = work.model.reference
    if not isinstance(period, Period):
        return False
    since, until = period_bounds(period, work.model)
    if (work.progress.last_prediction or since) < until:
        return False
    if since < work.progress.frozen_until and period_is_copied(work, since, until):
        return False
    total = read_window(work, since, until).digest.total(work.layout.task)
    previous, identity = _last_configured(work), fingerprint(since, until)
    if previous and previous.fingerprint == identity:
        grown = total.predictions > 1.25 * previous.rows or total.labelled > 2 * previous.labelled
        if not grown or references.history(work.session, work.name)[-1] != previous:
            return False
    kept = min(1.0, MAX_PERIOD_ROWS / max(1, total.predictions))
    frames = [
        rows.filter(~pl.col("shadow")).sample(fraction=kept, seed=0) for rows in work.rows(since, until)
    ]
    if not any(frame.height for frame in frames):
        raise UserError(f"the reference period {period.since} to {period.until} has no stored rows")
    record = Record(
        origin="period",
        source=f"{since}/{until}",
        fingerprint=identity,
        set_at=work.clock,
        rows=total.predictions,
        labelled=total.labelled,
    )
    rows = concat(frames).drop("key", "reported").with_columns(dated=True)
    _add(work, record, rows.sort("timestamp", "id"))
    return True


def keep_period_metrics(work: Workspace, since: int, until: int) -> None:
    """Before its rows expire: the copy may lack the labels that came after it was made."""
    digest = read_window(work, since, until).digest
    with work.session.transaction():
        state.save(work.session, work.name, _metrics_name(work, since, until), digest)


def period_metrics(work: Workspace, since: int, until: int) -> Digest | None:
    """With its latest labels. None if it expired under other settings."""
    if since >= work.progress.frozen_until:
        return read_window(work, since, until).digest
    return state.load(work.session, work.name, _metrics_name(work, since, until), Digest)


def _metrics_name(work: Workspace, since: int, until: int) -> str:
    return f"period {fingerprint(since, until, work.layout.task, work.layout.segments)}"


def period_is_copied(work: Workspace, since: int, until: int) -> bool:
    previous = _last_configured(work)
    return previous is not None and previous.fingerprint == fingerprint(since, until)


def period_bounds(period: Period, model: Model) -> tuple[int, int]:
    return times.parse_instant(period.since, 0, model.timezone), times.parse_instant(
        period.until, 0, model.timezone
    )


def in_force(history: list[Record]) -> dict[str | None, Record]:
    """By version; under None, the one for all other versions."""
    return {version: record for version, record in {r.version: r for r in history}.items() if record.rows}


def profile_key(model: Model) -> str:
    return fingerprint(
        model.as_task(), model.features, segment_names(model), model.domain, drift_settings(model)
    )


def load(work: Workspace, record: Record) -> Reference:
    key = profile_key(work.model)
    if data := references.load_profile(work.session, record.id, key):
        return unpack(data, Reference)
    shelf = references.shelf(work.session, work.name, record.id)
    reference = profile_reference(record.id, work.model, shelf.read(shelf.find()))
    with work.session.transaction():
        references.save_profile(work.session, record.id, key, pack(reference))
    return reference


def _add(work: Workspace, record: Record, rows: pl.DataFrame) -> None:
    if record.version is None:
        with work.session.transaction():
            remember_inputs(work.session, work.name, Monitored.of(work.model, rows).features)
    references.add(work.session, work.name, record, rows)


def _last_configured(work: Workspace) -> Record | None:
    history = references.history(work.session, work.name)
    return next((record for record in reversed(history) if record.origin != "command"), None)


def _file_fingerprint(found: Sequence[Source], model: Model) -> str:
    digests = [_digest(source.name, source.size, Path(source.name).stat().st_mtime_ns) for source in found]
    reading = model.as_task(), model.threshold, model.columns, model.timezone, model.time_format
    return fingerprint(digests, reading)


@lru_cache(maxsize=1024)
def _digest(path: str, size: int, modified: int) -> str:
    """Size and time are the cache's key: the sidecar asks at every run."""
    return sources([path])[0].digest()
