"""Noting in the ledger what has changed about a model."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from robust_agent.config.schema import Goal
from robust_agent.core.times import HOUR, MINUTE, SECOND, format_span, from_datetime, to_datetime
from robust_agent.drift.episodes.changes import Episode
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.sections.episodes.ids import remember_ids
from robust_agent.sections.report import ChangeReport, GoalResult, moments
from robust_agent.store import ledger, references
from robust_agent.values.segments import MAX_SEGMENT_VALUES

Contents = dict[str, Any]

_KINDS = ("goal", "reference", "verdict", "episode")
_WITHDRAWN = {"withdrawn": True}
_STILL_NOW = 10 * MINUTE
"""A report may wait for the model's lock after it has fixed its window."""
_SETTLING = HOUR
"""An interval that grazes a limit leaves and regains its verdict at every look: doubt is noted this often."""


class _Fact(NamedTuple):
    kind: str
    subject: str
    contents: Contents


def record_findings(
    history: JobContext,
    goals: Sequence[GoalResult],
    episodes: Sequence[Episode],
    window: tuple[int, int] | None,
) -> None:
    """Goals, references, verdicts and episodes. `window` is a report's; None if each goal had its own."""
    if "drift" not in history.failures:
        remember_ids(history, episodes)
    known = ledger.latest(history.session, history.name, _KINDS)
    facts = (
        *_goals(history.model.goals, [subject for kind, subject in known if kind == "goal"]),
        *map(_reference, references.history(history.session, history.name)),
        *_episodes(
            episodes,
            [] if "drift" in history.failures else [name for kind, name in known if kind == "episode"],
        ),
        *_verdicts(history, goals, window),
    )
    news = [fact for fact in facts if _is_news(fact, known.get(fact[:2]), history.clock)]
    if news:
        with history.session.transaction():
            for fact in news:
                ledger.record(history.session, history.name, *fact, history.clock)


def _is_news(fact: _Fact, last: bytes | None, clock: int) -> bool:
    if not last:
        return fact.kind != "reference" or bool(fact.contents["rows"])
    before, now = msgspec.json.decode(last), msgspec.json.decode(msgspec.json.encode(fact.contents))
    if fact.kind == "episode" and _WITHDRAWN not in (before, now):
        return _course(before) != _course(now)
    if fact.kind != "verdict":
        return bool(before != now)
    if before["goal"] != now["goal"]:
        return True
    if (
        now["verdict"] == "undecided"
        and 0 <= clock - from_datetime(datetime.fromisoformat(before["judged"])) < _SETTLING
    ):
        return False
    named = ("violated",) if "violated" in now else ("violated_in",)
    return any(before.get(name) != now[name] for name in ("verdict", *named, "judged_on"))


def _course(episode: Contents) -> object:
    """Descriptions and ranks move as rows come in, and are no news."""
    subjects = {(it["kind"], it["signal"], *(it.get("segment") or {}).items()) for it in episode["changes"]}
    return episode["ended"], subjects


def _goals(goals: Sequence[Goal], recorded: Sequence[str]) -> Iterator[_Fact]:
    for goal in goals:
        yield _Fact("goal", goal.name, _stated(goal) | {"window": format_span(goal.window)})
    stated = {goal.name for goal in goals}
    yield from (_Fact("goal", name, _WITHDRAWN) for name in recorded if name not in stated)


def _stated(goal: Goal) -> Contents:
    fields = {name: value for name, value in goal.stated.items() if name != "of_class"}
    return {name: value for name, value in (fields | {"class": goal.of_class}).items() if value is not None}


def _reference(record: references.Record) -> _Fact:
    contents = msgspec.structs.asdict(record) | {"set_at": to_datetime(record.set_at)}
    if record.origin == "period":
        contents["source"] = " to ".join(map(_iso, record.period))
    return _Fact("reference", str(contents.pop("id")), contents)


def _episodes(episodes: Sequence[Episode], recorded: Sequence[str]) -> Iterator[_Fact]:
    """Late rows can undo an episode, or show that it began earlier."""
    facts = list(map(_episode, episodes))
    standing = {fact.subject for fact in facts}
    yield from (_Fact("episode", name, _WITHDRAWN) for name in recorded if name not in standing)
    yield from facts


def _episode(episode: Episode) -> _Fact:
    contents = moments(episode) | {"id": episode.id, "changes": list(map(ChangeReport.of, episode.changes))}
    return _Fact("episode", to_datetime(episode.detected).isoformat(), contents)


def _verdicts(
    history: ModelHistory, results: Sequence[GoalResult], window: tuple[int, int] | None
) -> Iterator[_Fact]:
    """Each window has a history of its own, so verdicts on different windows never undo each other."""
    goals = {goal.name: goal for goal in history.model.goals}
    for result in results:
        goal = goals[result.name]
        since, until = window or (history.clock - goal.window, history.clock)
        name = _window_name(since, until, history.clock) if window else f"last {format_span(goal.window)}"
        if name is None:
            continue
        figures = ("verdict", "value", "low", "high", "labelled", "reason", "judged_on")
        contents = {"goal": _stated(goal), "window": name} | {key: getattr(result, key) for key in figures}
        violated = [key for key, found in result.segments.items() if found.verdict == "violated"]
        # The worst of very many change places at every look, which is no news.
        contents["violated_in"] = sorted(violated) if len(result.segments) == MAX_SEGMENT_VALUES else violated
        if result.segment_counts.get("violated", 0) > len(contents["violated_in"]):
            contents["violated"] = result.segment_counts["violated"]
        contents |= {"since": _iso(since), "until": _iso(until), "judged": _iso(history.clock)}
        yield _Fact("verdict", f"{goal.name}, {name}", contents)


def _window_name(since: int, until: int, clock: int) -> str | None:
    """None for a window that no later report will share. A moment that was typed is a whole second."""
    typed_since, typed_until = since % SECOND == 0, until % SECOND == 0
    if typed_since and typed_until:
        return f"{_iso(since)} to {_iso(until)}"
    if typed_until or abs(clock - until) > _STILL_NOW:
        return None
    if typed_since:
        return f"since {_iso(since)}"
    return f"last {format_span(until - since)}" if (until - since) % SECOND == 0 else None


def _iso(instant: int) -> str:
    return f"{to_datetime(instant):%Y-%m-%dT%H:%M:%SZ}"
