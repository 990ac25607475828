"""The links of the ledger, and how they are hashed. Packs already handed out depend on these recipes."""

import hashlib
from datetime import datetime

import msgspec

GENESIS = "0" * 64
ERASURE = "erasure"
ACKNOWLEDGEMENT, ACCEPTANCE = "acknowledgement", "acceptance"
"""Kinds of entry. Their subject is the episode's id."""


class Link(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    number: int
    recorded: str
    """ISO 8601, kept as the text that was hashed."""
    model: str
    kind: str
    digest: str
    """Of the entry's body."""
    previous: str
    hash: str = ""

    def computed_hash(self) -> str:
        return sha256(f"{self.previous} {self.number} {self.recorded} {self.model} {self.kind} {self.digest}")


class Body(msgspec.Struct, frozen=True, kw_only=True):
    """What an entry says. Without its salt, a digest cannot be tested against a guess at erased contents."""

    number: int
    subject: str
    contents: msgspec.Raw
    salt: str


class Erasure(msgspec.Struct, frozen=True):
    entries: list[int]


class Entry(msgspec.Struct, frozen=True):
    link: Link
    text: str | None
    """The body as it was hashed: one line of JSON. None once erased."""
    filed_under: str | None = None
    """In a database: the copy of the body's subject by which it is found."""

    @property
    def body(self) -> Body | None:
        return None if self.text is None else msgspec.json.decode(self.text, type=Body)

    @property
    def recorded(self) -> datetime:
        return datetime.fromisoformat(self.link.recorded)


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
