"""What is stored of notifications. Each message is a document, so no job ever waits for a sender."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from robust_agent.core.redaction import redacted
from robust_agent.store import state
from robust_agent.store.database import Session

Tone = Literal["failure", "warning", "info", "success"]

_MESSAGE, _NOTICED, _NO_MODEL = "message ", "noticed", ""


class Message(msgspec.Struct, frozen=True):
    """Its text is as users wrote it, and is made harmless when it is sent."""

    tone: Tone
    title: str
    lines: list[str]
    link: str | None = None
    subject: str = ""
    """The same for the messages that open and end one thing."""


class Waiting(NamedTuple):
    """Sorts by age."""

    created: int
    number: int
    model: str
    receiver: str

    @property
    def name(self) -> str:
        return f"{_MESSAGE}{self.created} {self.number} {self.receiver}"


class Failure(msgspec.Struct):
    """Of a receiver, since its last success."""

    since: int
    tries: int
    retry_at: int
    cause: str


class Subject(msgspec.Struct):
    since: int
    told: list[str] = []
    """The keys of the receivers that have been sent its opening."""
    quiet_since: int | None = None
    last_paged: int | None = None
    lapsed: datetime | None = None
    """When the acknowledgement was made whose lapse has been told."""


class Noticed(msgspec.Struct):
    """Of one model. It holds no text of any row."""

    looked: int | None = None
    rows_until: int | None = None
    receivers: dict[str, str] = {}
    """What people are shown for each key."""
    subjects: dict[str, Subject] = {}
    episodes: list[str] = []
    """The ids of the recent ones at the last look."""
    messages: int = 0


def load_noticed(session: Session, model: str) -> Noticed:
    return state.load(session, model, _NOTICED, Noticed) or Noticed()


def save_noticed(session: Session, model: str, noticed: Noticed) -> None:
    state.save(session, model, _NOTICED, noticed)


def waiting(session: Session, model: str | None = None) -> list[Waiting]:
    """Oldest first."""
    found = ((of, *name.split()[1:]) for of, name in state.owners(session, _MESSAGE))
    return sorted(Waiting(int(at), int(n), of, key) for of, at, n, key in found if model in (None, of))


def put(session: Session, place: Waiting, message: Message) -> None:
    state.save(session, place.model, place.name, message)


def read(session: Session, place: Waiting) -> Message | None:
    return state.load(session, place.model, place.name, Message)


def remove(session: Session, place: Waiting) -> None:
    state.delete(session, place.model, place.name)


def failure(session: Session, receiver: str) -> Failure | None:
    return state.load(session, _NO_MODEL, f"receiver {receiver}", Failure)


def note_failure(session: Session, receiver: str, failed: Failure | None) -> None:
    if failed:
        state.save(session, _NO_MODEL, f"receiver {receiver}", failed)
    else:
        state.delete(session, _NO_MODEL, f"receiver {receiver}")


def forget(session: Session, model: str, names: Collection[str]) -> None:
    """Inside the caller's transaction."""
    for place in waiting(session, model):
        if message := read(session, place):
            title, *lines = (redacted(text, names) for text in (message.title, *message.lines))
            if (title, lines) != (message.title, message.lines):
                put(session, place, replace(message, title=title, lines=lines))
