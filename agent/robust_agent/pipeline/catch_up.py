"""The one way in which the sidecar, `report` and `Agent` bring a model up to date."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.errors import describe_failure
from robust_agent.core.times import BEGINNING, END
from robust_agent.digests.layout import Layout, Monitored, fingerprint
from robust_agent.metrics.summary import accumulator_keys
from robust_agent.metrics.time.slots import followed
from robust_agent.pipeline import learning, references
from robust_agent.pipeline.clock import follow_clock, latest_time
from robust_agent.pipeline.context import JobContext, Stopped
from robust_agent.pipeline.fold import fold, follow_measurements, mature
from robust_agent.pipeline.intake.learning import with_learned_scores
from robust_agent.pipeline.kserve import pair_halves
from robust_agent.pipeline.pull import pull_outcomes
from robust_agent.pipeline.recovery import recover_outcomes
from robust_agent.pipeline.tidy import tidy
from robust_agent.pipeline.tree import SPANS, rebuild_stale
from robust_agent.pipeline.watch import watch
from robust_agent.records.meanings import meaning_key
from robust_agent.store import batches, drift, summaries
from robust_agent.store import references as stored_references
from robust_agent.store.blocks import LABELS, BlockStore
from robust_agent.store.database import Database, DatabaseFailure
from robust_agent.values.segments import MAX_SEGMENT_VALUES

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


def catch_up(context: JobContext, *, detect: bool = True) -> None:
    """If the summaries cannot be brought up to date, raise. Other failures go to `context.failures`."""
    follow_clock(context)
    attempt(context, "reference", references.follow_configured_file)
    attempt(context, "rejects", recover_outcomes)
    attempt(context, "kserve", pair_halves)
    attempt(context, "pull", pull_outcomes)
    _summarise(context)
    if attempt(context, "reference", references.follow_configured_period):
        _summarise(context)
    if detect and "reference" not in context.failures:
        attempt(context, "drift", watch)
    attempt(context, "tidy", tidy)


def attempt(context: JobContext, job: str, run: Callable[[JobContext], T]) -> T | None:
    """Run a job that the others can do without. None if it failed."""
    try:
        return run(context)
    except (Stopped, DatabaseFailure):
        raise
    except Exception as error:
        context.failures[job] = describe_failure(context.name, job, error)
        context.load_progress()
        context.layout.segment_values = context.progress.segment_values
        return None


def _summarise(context: JobContext) -> None:
    _lay_out(context)
    follow_measurements(context)
    fold(context)
    mature(context)
    rebuild_stale(context)


def _lay_out(context: JobContext) -> None:
    """Work out what the summaries are made of, and start them again if that has changed."""
    records = references.in_force(stored_references.history(context.session, context.name))
    loaded = {version: references.load(context, record) for version, record in records.items()}
    monitored = loaded[None].monitored if None in loaded else learning.first_inputs(context)
    model = context.model
    context.layout = Layout(model, monitored, loaded, context.progress.segment_values)
    binned = sorted(
        (its.id, Monitored(its.monitored.features, its.monitored.widths)) for its in loaded.values()
    )
    key = fingerprint(
        context.layout.task.lasting,
        context.layout.segments,
        model.domain,
        context.wait,
        context.default_outcome,
        binned,
        accumulator_keys(context.layout.task),
        *sorted(its.key for its in followed(context.layout.task)),
        *meaning_key(model),
        *model.bands.items(),
        *model.outcomes.out_of_scope,
        *sorted((its.id, name) for its in loaded.values() for name in its.neighbours or ()),
    )
    values, added = context.progress.segment_values, set(context.layout.judged_apart)
    added, context.progress.judged_apart = (
        added - set(context.progress.judged_apart),
        context.layout.judged_apart,
    )
    if key != context.progress.layout:
        _start_again(context, key, {})
    elif any(len(values.get(name, ())) >= MAX_SEGMENT_VALUES for name in added):  # Some were only pooled.
        _start_again(context, key, values)
    elif admitted := learning.readmitted_segments(context):
        context.progress.readmitted = context.clock
        _start_again(context, key, admitted)


def _start_again(context: JobContext, key: str, segment_values: dict[str, list[str]]) -> None:
    session, progress = context.session, context.progress
    # Only a model's first reference rewinds the detectors: after that, their alarms are history.
    replay = bool(context.layout.references) and not progress.has_reference
    progress.layout = key
    progress.has_reference |= replay
    progress.segment_values = context.layout.segment_values = segment_values
    mature_until = BEGINNING if context.wait is None else latest_time(context) - context.wait
    # Labels that have matured since the last run are still to be handed to the loss detector.
    behind = BEGINNING < progress.mature_until < mature_until
    progress.mature_until = progress.mature_until if behind else mature_until
    with session.transaction():
        for span in SPANS:
            summaries.clear(session, context.name, span, progress.frozen_until, END)
        batches.queue_again(
            session, context.name, "replay" if replay else "refold", progress.frozen_until, context.clock
        )
        if replay:
            drift.start_again(session, context.name, context.clock)
            labels = BlockStore(session, context.name, LABELS)
            labels.remove(labels.find())
            progress.read_again_from(BEGINNING)
            progress.labels_watched_until = BEGINNING
        context.save_progress()
