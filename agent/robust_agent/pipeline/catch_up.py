"""The one way in which the sidecar, `report` and `Agent` bring a model up to date."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sa

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.digests.layout import Layout, Monitored, fingerprint
from robust_agent.pipeline import learning, references
from robust_agent.pipeline.clock import follow_clock, latest_time
from robust_agent.pipeline.context import BEGINNING, END, JobContext, Stopped
from robust_agent.pipeline.fold import fold, mature
from robust_agent.pipeline.intake.learning import with_learned_scores
from robust_agent.pipeline.kserve import pair_halves
from robust_agent.pipeline.pull import pull_outcomes
from robust_agent.pipeline.tidy import tidy
from robust_agent.pipeline.tree import SPANS, rebuild_stale
from robust_agent.pipeline.watch import watch
from robust_agent.records.meanings import meaning_key
from robust_agent.store import batches, drift, summaries
from robust_agent.store import references as stored_references
from robust_agent.store.blocks import LABELS, BlockStore
from robust_agent.store.database import Database

log = logging.getLogger(__name__)
T = TypeVar("T")


@contextmanager
def job_context(
    database: Database, name: str, model: Model, stop: threading.Event | None = None
) -> Iterator[JobContext]:
    """Wait for the model's lock. While it is held, nothing but new batches can change."""
    with database.session() as session, session.lock(model_lock(name)):
        model = with_learned_scores(session, name, model)
        yield JobContext(session, name, model, times.now(), stop or threading.Event())


def model_lock(name: str) -> str:
    return f"jobs {name}"


def catch_up(work: JobContext, *, detect: bool = True) -> None:
    """If the summaries cannot be brought up to date, raise. Other failures go to `work.failures`."""
    follow_clock(work)
    attempt(work, "reference", references.follow_configured_file)
    attempt(work, "kserve", pair_halves)
    attempt(work, "pull", pull_outcomes)
    _summarise(work)
    if attempt(work, "reference", references.follow_configured_period):
        _summarise(work)
    if detect and "reference" not in work.failures:
        attempt(work, "drift", watch)
    attempt(work, "tidy", tidy)


def attempt(work: JobContext, job: str, run: Callable[[JobContext], T]) -> T | None:
    """Run a job that the others can do without. None if it failed."""
    try:
        return run(work)
    except (Stopped, sa.exc.OperationalError):
        raise
    except Exception as error:
        work.failures[job] = describe_failure(work.name, job, error)
        work.load_progress()
        work.layout.segment_values = work.progress.segment_values
        return None


def describe_failure(model: str, job: str, error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    log.error("%s: the %s job failed", model, job, exc_info=error)
    return f"{type(error).__name__}: {error}"


def _summarise(work: JobContext) -> None:
    _lay_out(work)
    fold(work)
    mature(work)
    rebuild_stale(work)


def _lay_out(work: JobContext) -> None:
    """Work out what the summaries are made of, and start them again if that has changed."""
    records = references.in_force(stored_references.history(work.session, work.name))
    loaded = {version: references.load(work, record) for version, record in records.items()}
    monitored = loaded[None].monitored if None in loaded else learning.first_inputs(work)
    model = work.model
    work.layout = Layout(model, monitored, loaded, work.progress.segment_values)
    binned = sorted(
        (its.id, Monitored(its.monitored.features, its.monitored.widths)) for its in loaded.values()
    )
    key = fingerprint(
        work.layout.task,
        work.layout.segments,
        model.domain,
        work.wait,
        work.default_outcome,
        binned,
        *meaning_key(model),
    )
    if key != work.progress.layout:
        _start_again(work, key, {})
    elif admitted := learning.readmitted_segments(work):
        work.progress.readmitted = work.clock
        _start_again(work, key, admitted)


def _start_again(work: JobContext, key: str, segment_values: dict[str, list[str]]) -> None:
    session, progress = work.session, work.progress
    # Only a model's first reference rewinds the detectors: after that, their alarms are history.
    replay = bool(work.layout.references) and not progress.has_reference
    progress.layout = key
    progress.has_reference |= replay
    progress.segment_values = work.layout.segment_values = segment_values
    mature_until = BEGINNING if work.wait is None else latest_time(work) - work.wait
    # Labels that have matured since the last run are still to be handed to the loss detector.
    behind = BEGINNING < progress.mature_until < mature_until
    progress.mature_until = progress.mature_until if behind else mature_until
    with session.transaction():
        for span in SPANS:
            summaries.clear(session, work.name, span, progress.frozen_until, END)
        batches.queue_again(
            session, work.name, "replay" if replay else "refold", progress.frozen_until, work.clock
        )
        if replay:
            drift.forget_all(session, work.name)
            labels = BlockStore(session, work.name, LABELS)
            labels.remove(labels.find())
            progress.watched_until = progress.labels_watched_until = BEGINNING
        work.save_progress()
