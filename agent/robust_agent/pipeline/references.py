"""Keeping a model's stored references in step with its configuration."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model, Period
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.core.packing import pack, unpack
from robust_agent.digests.digest import Digest
from robust_agent.digests.digester import profile_reference
from robust_agent.digests.layout import Monitored, Reference, drift_settings, fingerprint, segment_names
from robust_agent.digests.reference_file import read_reference
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.intake.naming import remember_inputs
from robust_agent.pipeline.intake.refusals import FORGOTTEN, Screen
from robust_agent.pipeline.window import read_window
from robust_agent.readers.files.reader import Source, sources
from robust_agent.records.frames import concat
from robust_agent.records.meanings import meaning_key
from robust_agent.records.spellings import Spellings
from robust_agent.store import references, state
from robust_agent.store.references import Record

MAX_PERIOD_ROWS = 1_000_000
"""A longer period is thinned to this for the detectors. Its metrics still use every row."""
PERIOD_METRICS = "period "
_CHOICE = "configured reference"


class _Choice(msgspec.Struct):
    """Which reference the configuration names, whatever the settings that it is read by."""

    fingerprint: str
    """Of the file's contents, or of the period as it is written."""
    after: int
    """The id of the latest reference when this one was chosen."""


def follow_configured_file(history: ModelHistory) -> None:
    """Store the configured file when it is new or has changed. `reference set` stands until then."""
    model, path, previous = history.model, history.model.reference, _last_configured(history)
    if path is None and previous and previous.origin != "none":
        withdrawn = Record(origin="none", source="none", fingerprint="", set_at=history.clock)
        references.add(history.session, history.name, withdrawn, pl.DataFrame())
    if not isinstance(path, str):
        _note_choice(history, fingerprint(path), likely_stored=bool(previous and previous.origin == "period"))
        return
    same_name = previous is not None and Path(previous.source).name == Path(path).name
    if same_name and not Path(path).exists():
        return  # Another machine stored it, or the file was tidied away since.
    digests = file_digests(path)
    _note_choice(history, fingerprint(digests), likely_stored=same_name)
    reading = model.as_task(), model.threshold, model.columns, model.timezone, model.time_format
    identity = fingerprint(digests, reading)
    if not _is_stored(history, identity) and not _is_overruled(history):
        set_from_file(history, path, sources([path]), fingerprint=identity)


def _note_choice(stored: ModelHistory, chosen: str, *, likely_stored: bool) -> None:
    """`likely_stored` tells, where there is no note yet, whether it is the last one configured."""
    noted = state.load(stored.session, stored.name, _CHOICE, _Choice)
    if noted is None or noted.fingerprint != chosen:
        history, previous = references.history(stored.session, stored.name), _last_configured(stored)
        latest = previous if likely_stored and noted is None else history[-1] if history else None
        with stored.session.transaction():
            state.save(stored.session, stored.name, _CHOICE, _Choice(chosen, latest.id if latest else 0))


def _is_overruled(history: ModelHistory) -> bool:
    """Whether `reference set` has come since the configured reference was chosen."""
    noted = state.load(history.session, history.name, _CHOICE, _Choice)
    latest = in_force(references.history(history.session, history.name)).get(None)
    return bool(noted and latest and latest.origin == "command" and latest.id > noted.after)


def _is_stored(history: ModelHistory, identity: str) -> bool:
    """Whether the latest reference for all versions is this configured one."""
    general = [
        record for record in references.history(history.session, history.name) if record.version is None
    ]
    return bool(general) and general[-1].fingerprint == identity


def set_from_file(
    history: ModelHistory,
    path: str,
    found: Sequence[Source],
    *,
    version: str | None = None,
    fingerprint: str = "",
) -> list[str]:
    """Only the configured file has a fingerprint. Gives the problems of the rows that were left out."""
    rows, problems = read_reference(found, history.model)
    if screen := Screen.of(history.session, history.name):
        forgotten = screen.forgotten(rows)
        rows, problems = rows.filter(~forgotten), problems + [f"{path}: {FORGOTTEN}"] * int(forgotten.sum())
    record = Record(
        version=version,
        origin="file" if fingerprint else "command",
        source=path,
        fingerprint=fingerprint,
        set_at=history.clock,
        rows=rows.height,
        labelled=rows["outcome"].count(),
        rejected=len(problems),
    )
    _add(history, record, rows)
    return problems


def follow_configured_period(history: ModelHistory) -> bool:
    """Copy the period's rows once it is over, and again if many more rows or labels come. True if it did."""
    period = history.model.reference
    if not isinstance(period, Period):
        return False
    since, until = period_bounds(period, history.model)
    if (history.progress.last_prediction or since) < until or not period_needs_its_rows(history, since):
        return False
    total = read_window(history, since, until).digest.total(history.layout.task)
    if period_is_copied(history, since, until) and (copy := _last_configured(history)):
        grown = total.predictions > 1.25 * copy.rows or total.labelled > 2 * copy.labelled
        if not grown:
            return False
    kept = min(1.0, MAX_PERIOD_ROWS / max(1, total.predictions))
    frames = [
        rows.filter(~pl.col("shadow")).sample(fraction=kept, seed=0) for rows in history.rows(since, until)
    ]
    if not any(frame.height for frame in frames):
        raise UserError(f"the reference period {period.since} to {period.until} has no stored rows")
    record = Record(
        origin="period",
        source=f"{since}/{until}",
        fingerprint=fingerprint(since, until),
        set_at=history.clock,
        rows=total.predictions,
        labelled=total.labelled,
    )
    rows = concat(frames).drop("key", "reported").with_columns(dated=True)
    _add(history, record, rows.sort("timestamp", "id"))
    return True


def period_needs_its_rows(history: ModelHistory, since: int) -> bool:
    """Not once it is replaced, nor once its copy is all that is left of it."""
    if _is_overruled(history):
        return False
    copy = period_in_force(history)
    # Another time zone moves a period's edges by less than a day, and leaves it the same period.
    is_copied = copy is not None and abs(copy.period[0] - since) <= times.DAY
    return not (is_copied and since < history.progress.frozen_until)


def period_in_force(history: ModelHistory) -> Record | None:
    record = in_force(references.history(history.session, history.name)).get(None)
    return record if record and record.origin == "period" else None


def keep_period_metrics(history: ModelHistory, since: int, until: int) -> None:
    """Before its rows expire: the copy may lack the labels that came after it was made."""
    digest = read_window(history, since, until).digest
    with history.session.transaction():
        state.save(history.session, history.name, _metrics_name(history, since, until), digest)


def period_metrics(history: ModelHistory, since: int, until: int) -> Digest | None:
    """With its latest labels. None if it expired under other settings."""
    if since >= history.progress.frozen_until:
        return read_window(history, since, until).digest
    return state.load(history.session, history.name, _metrics_name(history, since, until), Digest)


def _metrics_name(history: ModelHistory, since: int, until: int) -> str:
    return PERIOD_METRICS + fingerprint(since, until, history.layout.task, history.layout.segments)


def period_is_copied(history: ModelHistory, since: int, until: int) -> bool:
    return _is_stored(history, fingerprint(since, until))


def period_bounds(period: Period, model: Model) -> tuple[int, int]:
    return times.parse_instant(period.since, 0, model.timezone), times.parse_instant(
        period.until, 0, model.timezone
    )


def in_force(history: list[Record]) -> dict[str | None, Record]:
    """By version; under None, the one for all other versions."""
    return {version: record for version, record in {r.version: r for r in history}.items() if record.rows}


def profile_key(model: Model) -> str:
    return fingerprint(
        model.as_task(),
        model.features,
        segment_names(model),
        model.domain,
        drift_settings(model),
        *meaning_key(model),
    )


def load(history: ModelHistory, record: Record) -> Reference:
    key = profile_key(history.model)
    data = references.load_profile(history.session, record.id, key)
    if (reference := unpack(data, Reference) if data else None) and reference.monitored.spellings:
        return reference
    shelf = references.shelf(history.session, history.name, record.id)
    rows = shelf.read(shelf.find())
    if reference:  # A profile that was stored without its spellings keeps its bins and its baseline.
        spellings = Spellings.of(reference.monitored.observe(rows, history.model), rows)
        reference = replace(reference, monitored=replace(reference.monitored, spellings=spellings))
    else:
        reference = profile_reference(record.id, history.model, rows)
    with history.session.transaction():
        references.save_profile(history.session, record.id, key, pack(reference))
    return reference


def _add(history: ModelHistory, record: Record, rows: pl.DataFrame) -> None:
    if record.version is None:
        with history.session.transaction():
            remember_inputs(history.session, history.name, Monitored.of(history.model, rows).features)
    references.add(history.session, history.name, record, rows)


def _last_configured(stored: ModelHistory) -> Record | None:
    history = references.history(stored.session, stored.name)
    return next((record for record in reversed(history) if record.origin != "command"), None)


def file_digests(path: str) -> list[str]:
    return [_digest(file.name, file.size, Path(file.name).stat().st_mtime_ns) for file in sources([path])]


@lru_cache(maxsize=1024)
def _digest(path: str, size: int, modified: int) -> str:
    """Size and time are the cache's key: the sidecar asks at every run."""
    return sources([path])[0].digest()
