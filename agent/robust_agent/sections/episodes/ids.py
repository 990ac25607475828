"""Episodes are regrouped from their changes at every reading. An id follows the changes that it had."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from robust_agent.core.errors import UserError
from robust_agent.core.packing import unpack
from robust_agent.core.times import END
from robust_agent.digests.layout import fingerprint
from robust_agent.drift.episodes.changes import Episode, episodes
from robust_agent.drift.episodes.twins import end_of
from robust_agent.pipeline.context import ModelHistory
from robust_agent.store import drift, state
from robust_agent.store.database import Session
from robust_agent.values.problems import shown

_DOCUMENT = "episode ids"
_LETTERS = "bcdfghjkmnpqrstvwxz"
"""With no vowel an id spells no word. It starts with a letter, so nothing takes it for a number."""
_SYMBOLS = _LETTERS + "23456789"
_LENGTH = 7


class NoSuchEpisode(UserError):
    pass


class _Mark(NamedTuple):
    """A change, without the values that `forget` would have to reach."""

    kind: str
    signal: str
    onset: int
    detected: int
    ended: int | None


class _Known(msgspec.Struct, array_like=True):
    id: str
    marks: list[_Mark]
    """In the order of their detection. When an episode splits, its id goes with the first."""
    in_use: bool = True
    """Else its episode was joined to another, or undone."""


def all_episodes(history: ModelHistory) -> list[Episode]:
    """With their ids, oldest first. It writes nothing."""
    found = episodes(drift.changes(history.session, history.name))
    leading: dict[int, list[str]] = {}
    places = {_marks(episode)[0]: place for place, episode in enumerate(found)}
    known = _known(history)
    for its in sorted(known, key=lambda its: not its.in_use):
        place = places.get(its.marks[0])
        if (place := _nearest(its, found) if place is None else place) is not None:
            leading.setdefault(place, []).append(its.id)
    taken, named = {its.id for its in known}, []
    for place, episode in enumerate(found):
        id, *aliases = leading.get(place) or [_new_id(history.name, episode, taken)]
        taken.add(id)
        named.append(replace(episode, id=id, aliases=tuple(aliases)))
    return named


def find_episode(history: ModelHistory, id: str) -> Episode:
    """As it stands now. The id of an episode that was joined to another leads to that one."""
    wanted = id.strip().lower()
    for episode in all_episodes(history):
        if wanted in episode.ids:
            return episode
    if any(its.id == wanted for its in _known(history)):
        raise UserError(f"episode {wanted} was withdrawn: with more rows, or another reference, it is none")
    raise NoSuchEpisode(f"{history.name} has no episode {shown(id)}; `robust-agent episode list` shows them")


def model_of(session: Session, models: Collection[str], id: str) -> str:
    """The one that has given out this id."""
    for name, data in state.of_models(session, models, _DOCUMENT):
        if any(its.id == id.strip().lower() for its in unpack(data, list[_Known])):
            return name
    if len(models) > 1:
        raise NoSuchEpisode(f"no model has an episode {shown(id)}; `robust-agent episode list` shows them")
    return next(iter(models))


def remember_ids(history: ModelHistory, named: Sequence[Episode]) -> None:
    """Of all the model's episodes, under its lock."""
    before = _known(history)
    now = {its.id: _Known(its.id, list(map(_closed, its.marks)), False) for its in before}
    now |= {episode.id: _Known(episode.id, _marks(episode)) for episode in named}
    if list(now.values()) != before:
        with history.session.transaction():
            state.save(history.session, history.name, _DOCUMENT, list(now.values()))


def _known(history: ModelHistory) -> list[_Known]:
    """The first to be given first."""
    return state.load(history.session, history.name, _DOCUMENT, list[_Known]) or []


def _marks(episode: Episode) -> list[_Mark]:
    marks = (_Mark(it.kind, it.signal, it.onset, it.detected, it.ended) for it in episode.changes)
    return sorted(marks, key=lambda mark: (mark.detected, mark.onset, mark.kind, mark.signal))


def _closed(mark: _Mark) -> _Mark:
    """Left open, it would lay claim to every later change of its signal."""
    return mark._replace(ended=mark.ended or mark.detected)


def _nearest(known: _Known, found: Sequence[Episode]) -> int | None:
    """The episode that has one of its changes; failing that, whatever is now told of the same time."""
    for mark in known.marks:
        alike = [
            (abs(change.onset - mark.onset), place)
            for place, episode in enumerate(found)
            for change in episode.changes
            if change.signal == mark.signal and change.kind == mark.kind
            if change.onset < (mark.ended or END) and mark.onset < end_of(change)
        ]
        if alike:
            return min(alike)[1]
    first = known.marks[0]
    meanwhile = [
        (abs(episode.onset - first.onset), place)
        for place, episode in enumerate(found)
        if episode.onset <= first.detected <= (episode.ended or END)
    ]
    return min(meanwhile)[1] if meanwhile else None


def _new_id(model: str, episode: Episode, taken: set[str]) -> str:
    """Not drawn at random, so that readers agree on it before it is stored."""
    id = ""
    while not id or id in taken:
        number, first = divmod(int(fingerprint(model, _marks(episode)[0][:4], id), 16), len(_LETTERS))
        rest = (number // len(_SYMBOLS) ** place % len(_SYMBOLS) for place in range(_LENGTH - 1))
        id = _LETTERS[first] + "".join(_SYMBOLS[digit] for digit in rest)
    return id
