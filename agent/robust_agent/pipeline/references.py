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
from robust_agent.digests.digester import (
    digested,
    profile_reference,
    sampled_vectors,
    with_calendar,
    with_loss_model,
)
from robust_agent.digests.layout import (
    Layout,
    Monitored,
    Reference,
    drift_settings,
    fingerprint,
    segment_names,
)
from robust_agent.digests.reference_file import read_reference
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.naming import remember_inputs
from robust_agent.pipeline.intake.refusals import FORGOTTEN, Screen
from robust_agent.pipeline.window import read_window
from robust_agent.readers.files.reader import Source, sources
from robust_agent.records.frames import concat
from robust_agent.records.meanings import meaning_key
from robust_agent.records.spellings import Spellings
from robust_agent.store import references, state
from robust_agent.store.database import Session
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


class Lineage:
    """The references that a model has had, as they stand now."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._general = [record for record in references.history(session, name) if record.version is None]
        self._noted = state.load(session, name, _CHOICE, _Choice)
        self.latest = self._general[-1] if self._general else None
        """For all versions."""
        self.configured = next((its for its in reversed(self._general) if its.origin != "command"), None)
        self.period = self.latest if self.latest and self.latest.origin == "period" else None

    @property
    def chosen(self) -> str:
        """The same for one reference, under any settings."""
        if self.latest is not None and self.latest.origin == "command":
            return str(self.latest.id)
        return f"{self._noted.fingerprint} {self._noted.after}" if self._noted else ""

    def is_new(self, chosen: str) -> bool:
        return self._noted is None or self._noted.fingerprint != chosen

    def note_choice(self, chosen: str, *, likely_stored: bool, as_before: bool = False) -> None:
        """`likely_stored` tells, where there is no note yet, whether it is the last one configured."""
        if self.is_new(chosen):
            latest = self.configured if as_before or (likely_stored and self._noted is None) else self.latest
            self._noted = _Choice(chosen, latest.id if latest else 0)
            with self._session.transaction():
                state.save(self._session, self._name, _CHOICE, self._noted)

    @property
    def overruled(self) -> bool:
        """`reference set` has come since the configured reference was chosen."""
        latest, noted = self.latest, self._noted
        return bool(noted and latest and latest.origin == "command" and latest.id > noted.after)

    def holds(self, *identity: object) -> bool:
        return self.latest is not None and self.latest.fingerprint == fingerprint(*identity)

    def needs_rows(self, since: int, frozen_until: int) -> bool:
        """A configured period does not once it is replaced, nor once its copy is all that is left of it."""
        # Another time zone moves a period's edges by less than a day, and leaves it the same period.
        is_copied = self.period is not None and abs(self.period.period[0] - since) <= times.DAY
        return not self.overruled and not (is_copied and since < frozen_until)


def follow_configured_file(context: JobContext) -> None:
    """Store the configured file when it is new or has changed. `reference set` stands until then."""
    model, lineage = context.model, Lineage(context.session, context.name)
    path, previous = model.reference, lineage.configured
    if path is None and previous and previous.origin != "none" and previous is lineage.latest:
        withdrawn = Record(origin="none", source="none", fingerprint="", set_at=context.clock)
        references.add(context.session, context.name, withdrawn, pl.DataFrame())
    if not isinstance(path, str):
        lineage.note_choice(fingerprint(path), likely_stored=bool(previous and previous.origin == "period"))
        return
    same_name = previous is not None and Path(previous.source).name == Path(path).name
    if same_name and not Path(path).exists():
        return  # Another machine stored it, or the file was tidied away since.
    digests = file_digests(path)
    chosen = fingerprint(digests)
    saved_again = lineage.overruled and lineage.is_new(chosen) and _has_the_rows_of(context, path, previous)
    lineage.note_choice(chosen, likely_stored=same_name, as_before=saved_again)
    reading = model.as_task().lasting, model.threshold, model.columns, model.timezone, model.time_format
    if not lineage.holds(digests, reading) and not lineage.overruled:
        set_from_file(context, path, sources([path]), fingerprint=fingerprint(digests, reading))


def read_again(context: JobContext) -> None:
    """Store the configured file anew if more of its rows can be read than were."""
    path, latest = context.model.reference, Lineage(context.session, context.name).latest
    if not (latest and latest.origin == "file" and latest.rejected):
        return
    if isinstance(path, str) and Path(path).exists():
        found = sources([path])
        if len(read_reference(found, context.model).problems) < latest.rejected:
            set_from_file(context, path, found, fingerprint=latest.fingerprint)


def _has_the_rows_of(history: ModelHistory, path: str, record: Record | None) -> bool:
    """A file that was only saved again, or has lost some rows, is no other reference."""
    if record is None or not record.rows:
        return False
    shelf = references.shelf(history.session, history.name, record.id)
    before, now = shelf.read(shelf.find()), read_reference(sources([path]), history.model).rows
    if screen := Screen.of(history.session, history.name):
        now = now.filter(~screen.forgotten(now))
    # Ids and times may have been made up when the file was read.
    before, now = (rows.drop("id", "timestamp") for rows in (before, now))
    return before.schema == now.schema and set(now.hash_rows()) <= set(before.hash_rows())


def set_from_file(
    context: JobContext,
    path: str,
    found: Sequence[Source],
    *,
    version: str | None = None,
    fingerprint: str = "",
) -> list[str]:
    """Only the configured file has a fingerprint. Gives the problems of the rows that were left out."""
    rows, problems = read_reference(found, context.model)
    if screen := Screen.of(context.session, context.name):
        forgotten = screen.forgotten(rows)
        rows, problems = rows.filter(~forgotten), problems + [f"{path}: {FORGOTTEN}"] * int(forgotten.sum())
    record = Record(
        version=version,
        origin="file" if fingerprint else "command",
        source=path,
        fingerprint=fingerprint,
        set_at=context.clock,
        rows=rows.height,
        labelled=rows["outcome"].count(),
        rejected=len(problems),
    )
    _add(context, record, rows)
    return problems


def follow_configured_period(context: JobContext) -> bool:
    """Copy the period's rows once it is over, and again if many more rows or labels come. True if it did."""
    period = context.model.reference
    if not isinstance(period, Period):
        return False
    since, until = period_bounds(period, context.model)
    progress, lineage = context.progress, Lineage(context.session, context.name)
    if (progress.last_prediction or since) < until or not lineage.needs_rows(since, progress.frozen_until):
        return False
    total = read_window(context, since, until).digest.total(context.layout.task)
    if (copy := lineage.period) and lineage.holds(since, until):
        grown = total.predictions > 1.25 * copy.rows or total.labelled > 2 * copy.labelled
        if not grown:
            return False
    kept = min(1.0, MAX_PERIOD_ROWS / max(1, total.predictions))
    frames = [
        rows.filter(~pl.col("shadow")).sample(fraction=kept, seed=0) for rows in context.rows(since, until)
    ]
    if not any(frame.height for frame in frames):
        raise UserError(f"the reference period {period.since} to {period.until} has no stored rows")
    record = Record(
        origin="period",
        source=f"{since}/{until}",
        fingerprint=fingerprint(since, until),
        set_at=context.clock,
        rows=total.predictions,
        labelled=total.labelled,
    )
    rows = concat(frames).drop("key", "reported").with_columns(dated=True)
    _add(context, record, rows.sort("timestamp", "id"))
    return True


def keep_period_metrics(context: JobContext, since: int, until: int) -> None:
    """Before its rows expire: the copy may lack the labels that came after it was made."""
    digest = context.layout.lasting(read_window(context, since, until).digest.compacted(context.layout.task))
    with context.session.transaction():
        state.save(context.session, context.name, _metrics_name(context, since, until), digest)


def period_metrics(history: ModelHistory, since: int, until: int) -> Digest | None:
    """With its latest labels. None if it expired under other settings."""
    if since >= history.progress.frozen_until:
        return read_window(history, since, until).digest
    return state.load(history.session, history.name, _metrics_name(history, since, until), Digest)


def _metrics_name(history: ModelHistory, since: int, until: int) -> str:
    layout = history.layout
    return PERIOD_METRICS + fingerprint(
        since, until, layout.task.lasting, layout.segments, *layout.bands.items()
    )


def period_bounds(period: Period, model: Model) -> tuple[int, int]:
    return times.parse_instant(period.since, 0, model.timezone), times.parse_instant(
        period.until, 0, model.timezone
    )


def in_force(history: list[Record]) -> dict[str | None, Record]:
    """By version; under None, the one for all other versions."""
    return {version: record for version, record in {r.version: r for r in history}.items() if record.rows}


def profile_key(model: Model) -> str:
    return fingerprint(
        model.as_task().lasting,
        model.features,
        segment_names(model),
        model.domain,
        drift_settings(model).lasting,
        *model.bands.items(),
        *meaning_key(model),
        *model.outcomes.out_of_scope,
        *model.quantile_fields,
        *sorted(model.measurements),
    )


def load(history: ModelHistory, record: Record) -> Reference:
    key = profile_key(history.model)
    data = references.load_profile(history.session, record.id, key)
    reference, task = unpack(data, Reference) if data else None, history.model.as_task()
    outdated = reference and (
        reference.digest.lacks_an_accumulator(task)
        or reference.lacks_neighbours
        or reference.lacks_groups(Layout(history.model, reference.monitored))
        or not (reference.dates and reference.calendar)
    )
    unfitted = reference and task.numeric and reference.losses is msgspec.UNSET
    if reference and reference.monitored.spellings and not (outdated or unfitted):
        return reference
    shelf = references.shelf(history.session, history.name, record.id)
    rows = shelf.read(shelf.find())
    if reference:  # One that lacks what was added since keeps its bins and its baseline.
        observations = reference.monitored.observe(rows, history.model)
        spellings = Spellings.of(observations, rows)
        reference = replace(reference, monitored=replace(reference.monitored, spellings=spellings))
        if reference.lacks_neighbours:
            reference = replace(reference, neighbours=sampled_vectors(observations))
        if reference.calendar is None:
            reference = with_calendar(reference, history.model, rows)
        if unfitted:
            reference = with_loss_model(reference, history.model, rows)
        if outdated:
            reference = digested(reference, history.model, rows)
    else:
        reference = profile_reference(record.id, history.model, rows)
    with history.session.transaction():
        references.save_profile(history.session, record.id, key, pack(reference))
    return reference


def _add(context: JobContext, record: Record, rows: pl.DataFrame) -> None:
    if record.version is None:
        with context.session.transaction():
            remember_inputs(context.session, context.name, Monitored.of(context.model, rows).features)
    references.add(context.session, context.name, record, rows)


def file_digests(path: str) -> list[str]:
    return [_digest(file.name, file.size, Path(file.name).stat().st_mtime_ns) for file in sources([path])]


@lru_cache(maxsize=1024)
def _digest(path: str, size: int, modified: int) -> str:
    """Size and time are the cache's key: the sidecar asks at every run."""
    return sources([path])[0].digest()
