"""Accepted levels. Each keeps the rows that show it, which only the detectors are ever held to."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Features
from robust_agent.core.arrays import Floats
from robust_agent.core.errors import UserError
from robust_agent.core.times import DAY
from robust_agent.digests.layout import Monitored, Reference
from robust_agent.drift.episodes.accepted import Acceptance, Signal, cut_short
from robust_agent.drift.episodes.changes import Episode
from robust_agent.drift.reference.baseline import FEWEST_ROWS
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.watching.rows import Past
from robust_agent.records.frames import concat
from robust_agent.store import drift
from robust_agent.store import references as stored_references
from robust_agent.store.blocks import pack_blocks
from robust_agent.store.references import Record

_ENOUGH_ROWS, _MOST_ROWS = 200, 50_000
_FEWEST_SETTLED = 100
_LONGEST = 28 * DAY
_OUTPUTS = {("output", "prediction"), ("output", "score")}


def level_rows(history: ModelHistory, episode: Episode) -> pl.DataFrame:
    """The rows since its latest step."""
    past, lasting = Past(history, labels=False), [it for it in episode.changes if it.ended is None]
    onset, detected = max(it.onset for it in lasting), max(it.detected for it in lasting)
    # An onset may be dated a little early, so the rows before the alarm serve only if they are needed.
    since = min(max(detected, past.end - _LONGEST), past.back(past.end, _ENOUGH_ROWS, onset))
    kept = min(1.0, _MOST_ROWS / max(1, past.about(since, past.end)))
    frames = [
        rows.filter(~pl.col("shadow")).sample(fraction=kept, seed=0) for rows in history.rows(since, past.end)
    ]
    if (count := sum(frame.height for frame in frames)) < FEWEST_ROWS:
        raise UserError(
            f"only {count} stored rows show the level of episode {episode.id}, and it takes {FEWEST_ROWS} to "
            "know it; acknowledge the episode until more have come"
        )
    # The first labels to come are seldom like the rest.
    mature = pl.col("timestamp") < (past.end if history.wait is None else history.progress.mature_until)
    rows = concat(frames).drop("key", "reported").sort("timestamp", "id")
    return _settled(history, episode, rows).with_columns(pl.when(mature).then("outcome"), dated=True)


def _settled(history: ModelHistory, episode: Episode, rows: pl.DataFrame) -> pl.DataFrame:
    """Without the way there, where a number that is calm in the reference has crept to its level."""
    from robust_agent.drift.accepted import restless_in

    reference = history.layout.references.get(None)
    if not (reference and reference.baseline and (stats := reference.baseline.served) and stats.dated):
        return rows
    calm = {it.signal for it in episode.changes} - {line.signal for line in restless_in(stats)}
    numbers, start = reference.monitored.observe(rows, history.model).inputs.numeric, 0
    while rows.height - start >= 2 * _FEWEST_SETTLED and any(
        _halves_differ(numbers[name][start:]) for name in calm & numbers.keys()
    ):
        start += (rows.height - start) // 2
    return rows[start:]


def _halves_differ(values: Floats) -> bool:
    values = values[np.isfinite(values)]
    if (half := len(values) // 2) < 2:
        return False
    above = values > np.median(values)
    return bool(abs(above[:half].mean() - above[half:].mean()) > max(0.05, 2 * (0.5 / half) ** 0.5))


def accept_level(
    context: JobContext, episode: Episode, others: Sequence[Episode], rows: pl.DataFrame
) -> None:
    """Inside the caller's transaction."""
    session, name = context.session, context.name
    record = Record(
        origin="accepted",
        source=f"{rows['timestamp'][0]}/{rows['timestamp'][-1]}",
        fingerprint=episode.id,
        set_at=context.clock,
        rows=rows.height,
        labelled=rows["outcome"].count(),
    )
    last_alarm = max(change.detected for change in episode.changes)
    acceptance = Acceptance(
        episode=episode.id,
        onset=episode.onset,
        last_alarm=last_alarm,
        at=max(context.progress.watched_until, last_alarm),
        signals=_signals(context, episode, others),
        norm=stored_references.insert(session, name, record),
        references=tuple(_in_force(context)),
        lineage=references.Lineage(session, name).chosen,
    )
    stored_references.shelf(session, name, acceptance.norm).put(pack_blocks(rows))
    drift.save_acceptances(session, name, [*drift.acceptances(session, name), acceptance])
    for watcher, change in drift.lasting(session, name, acceptance.at):
        drift.save_changes(session, name, watcher, [cut_short(change, [acceptance])])


def _signals(history: ModelHistory, episode: Episode, others: Sequence[Episode]) -> frozenset[Signal]:
    """With what an input's new level brings about, though no alarm has told of it yet. Never a loss.

    A restless output is better held to the reference, which knows its swings.
    """
    from robust_agent.drift.accepted import restless_in

    baselines = (its.baseline for its in history.layout.references.values())
    restless = {
        (it.kind, it.signal) for its in baselines if its and its.served for it in restless_in(its.served)
    }

    def lasting(*found: Episode) -> set[Signal]:
        return {(it.kind, it.signal) for one in found for it in one.changes if it.ended is None}

    own = lasting(episode)
    following = {("dependence", name) for kind, name in own if kind == "input"}
    return frozenset(own | (following and (following | _OUTPUTS - restless) - lasting(*others)))


def _in_force(history: ModelHistory) -> list[int]:
    found = history.layout.references
    return [its.id for its in found.values()] + [0] * (None not in found)


def follow_reference(context: JobContext) -> None:
    """A new time zone or threshold stores the configured reference again, and undoes no acceptance."""
    known, general = drift.acceptances(context.session, context.name), context.layout.references.get(None)
    if not known or general is None:
        return
    lineage = references.Lineage(context.session, context.name)
    now = [
        replace(its, references=(*its.references, general.id))
        if its.lineage == lineage.chosen and {0, general.id}.isdisjoint(its.references)
        else its
        for its in known
    ]
    if now != known:
        with context.session.transaction():
            drift.save_acceptances(context.session, context.name, now)


def amending(history: ModelHistory, number: int) -> list[Acceptance]:
    """Those that hold for the rows of one reference, oldest first."""
    return [its for its in drift.acceptances(history.session, history.name) if number in its.references]


def accepted_by(history: ModelHistory, moment: int) -> set[Signal]:
    standing = (its for number in _in_force(history) for its in amending(history, number))
    return {signal for its in standing if its.at <= moment for signal in its.signals}


def load_norm(history: ModelHistory, acceptance: Acceptance, monitored: Monitored) -> Reference | None:
    """Of the inputs that it needs. None if all its rows were forgotten."""
    records = stored_references.history(history.session, history.name, accepted=True)
    record = next(its for its in records if its.id == acceptance.norm)
    needed = {name for kind, name in acceptance.signals if kind in ("input", "dependence")}
    kinds = {
        name: kind.name
        for name, kind in monitored.features.kinds.items()
        if name in needed or (needed and kind.name == "numeric")  # as partners
    }
    narrowed = copy(history)
    narrowed.model = replace(history.model, features=Features.of(kinds))
    return references.load(narrowed, record) if record.rows else None
