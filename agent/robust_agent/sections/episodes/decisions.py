"""Acknowledging and accepting an episode. The caller holds the model's lock, and has caught up."""

from datetime import datetime
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import asdict, replace

from robust_agent.core.errors import UserError
from robust_agent.core.times import to_datetime
from robust_agent.drift.episodes.changes import GROWTH, Change, Episode, has_grown
from robust_agent.drift.episodes.twins import aspect_of, blur
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.watching.norms import accept_level, level_rows
from robust_agent.sections.episodes.ids import all_episodes, find_episode, remember_ids
from robust_agent.sections.report import Decision, EpisodeReport
from robust_agent.store import ledger
from robust_agent.store.chain import ACCEPTANCE, ACKNOWLEDGEMENT
from robust_agent.values.spelling import storable

if TYPE_CHECKING:
    from robust_agent.sections.stored import Assessor

LONGEST_NOTE, _LONGEST_NAME = 2000, 200


class _Known(msgspec.Struct, kw_only=True):
    """A change, as it was when someone looked."""

    kind: str
    signal: str
    aspect: str
    segment: dict[str, str] | None
    strength: float

    @classmethod
    def of(cls, change: Change) -> "_Known":
        aspect, segment = aspect_of(change), change.segment
        return cls(
            kind=change.kind, signal=change.signal, aspect=aspect, segment=segment, strength=change.strength
        )

    def is_about(self, change: Change) -> bool:
        """What was known of the whole is no news of a segment."""
        now = replace(self.of(change), strength=self.strength)
        return self in (now, replace(now, segment=None))


class _Acknowledgement(Decision, kw_only=True):
    performance: str
    rows_until: datetime
    changes: list[_Known]
    worse: str | None = None
    """Once noted it stands, so that a figure on the edge does not alert again and again."""


def acknowledge(stored: "Assessor", id: str, by: str, note: str | None = None) -> EpisodeReport:
    """It raises no alert until it gets worse."""
    context, decision = stored.context, _decision(stored.context, by, note)
    episode = _open_episode(context, id)
    entry = _Acknowledgement(
        **asdict(decision),
        performance=stored.described(episode, context.clock).performance,
        rows_until=to_datetime(max(context.progress.watched_until, *(it.detected for it in episode.changes))),
        changes=list(map(_Known.of, episode.changes)),
    )
    with context.session.transaction():
        ledger.append(context.session, context.name, ACKNOWLEDGEMENT, episode.id, entry, context.clock)
    return as_it_stands(stored, episode.id)


def accept(stored: "Assessor", id: str, by: str, note: str | None = None) -> EpisodeReport:
    """It ends, and its signals are held to their present level. Goals keep their reference."""
    context, decision = stored.context, _decision(stored.context, by, note)
    episode = _open_episode(context, id)
    rows = level_rows(context, episode)
    others = [its for its in all_episodes(context) if its.id != episode.id]
    entry = asdict(decision) | {
        "changes": [_Known.of(change) for change in episode.changes if change.ended is None],
        "rows": rows.height,
        "rows_since": to_datetime(rows["timestamp"][0]),
        "rows_until": to_datetime(rows["timestamp"][-1]),
    }
    with context.session.transaction():
        accept_level(context, episode, others, rows)
        ledger.append(context.session, context.name, ACCEPTANCE, episode.id, entry, context.clock)
    stored.forget_episodes()
    return as_it_stands(stored, episode.id)


def as_it_stands(stored: "Assessor", id: str) -> EpisodeReport:
    episode = find_episode(stored.context, id)
    shown = stored.described(episode, stored.context.clock)
    add_decisions(stored.context, [episode], [shown], current=True)
    return shown


def _decision(history: ModelHistory, by: str, note: str | None) -> Decision:
    by, note = storable(by).strip(), storable(note or "").strip()
    if not 0 < len(by) <= _LONGEST_NAME:
        raise UserError(f"say who decides this, in at most {_LONGEST_NAME} characters")
    if len(note) > LONGEST_NOTE:
        raise UserError(f"the note has {len(note):,} characters, and may have {LONGEST_NOTE:,}")
    return Decision(by=by, at=to_datetime(history.clock), note=note or None)


def _open_episode(history: ModelHistory, id: str) -> Episode:
    episode = find_episode(history, id)
    if episode.accepted:
        raise UserError(f"episode {episode.id} has been accepted already")
    if episode.ended is not None:
        raise UserError(f"episode {episode.id} is over: it ended on {to_datetime(episode.ended):%Y-%m-%d}")
    remember_ids(history, all_episodes(history))
    return episode


def add_decisions(
    history: ModelHistory,
    found: list[Episode],
    shown: list[EpisodeReport],
    *,
    current: bool,
    record: bool = False,
) -> None:
    """`current`: they are as they stand now, and not as they stood in some earlier window."""
    if not found:
        return
    entries = ledger.latest(history.session, history.name, (ACKNOWLEDGEMENT, ACCEPTANCE))
    for episode, report in zip(found, shown, strict=True):
        if episode.accepted and (data := entries.get((ACCEPTANCE, episode.accepted))):
            report.accepted = msgspec.json.decode(data, type=Decision)
        made = (
            (msgspec.json.decode(data, type=_Acknowledgement), id)
            for id in episode.ids
            if (data := entries.get((ACKNOWLEDGEMENT, id)))
        )
        if not (latest := max(made, key=lambda its: its[0].at, default=None)):
            continue
        entry, id = latest
        report.acknowledgement = Decision(by=entry.by, at=entry.at, note=entry.note)
        report.worse = entry.worse or (_worse(entry, episode, report) if current else None)
        report.acknowledged = report.worse is None
        if record and report.worse != entry.worse:
            lapsed = replace(entry, worse=report.worse)
            with history.session.transaction():
                ledger.record(history.session, history.name, ACKNOWLEDGEMENT, id, lapsed, history.clock)


def _worse(known: _Acknowledgement, episode: Episode, report: EpisodeReport) -> str | None:
    if episode.ended is not None:
        return None
    if report.performance == "fell" != known.performance:
        return "performance fell"
    for change in (it for it in episode.changes if it.ended is None):
        sizes = [its.strength for its in known.changes if its.is_about(change)]
        if not sizes:
            return f"a change of {change.signal} has joined it"
        if has_grown(change.strength, max(sizes)):
            return f"the change of {change.signal} has grown"
        # Far from the reference a size saturates, so a further step may show as none.
        is_later = to_datetime(change.onset + blur(change)) > known.rows_until
        if is_later and change.strength * GROWTH > max(sizes):
            return f"{change.signal} has changed again"
    return None
