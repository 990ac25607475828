"""Checking a chain of entries, wherever it is kept."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from robust_agent.core.errors import UserError
from robust_agent.store import ledger
from robust_agent.store.chain import ERASURE, GENESIS, Entry, Erasure, Link, sha256
from robust_agent.store.database import Session


class Verification(msgspec.Struct, kw_only=True):
    problem: str | None = None
    """The first alteration that was found. None: there is none."""
    entry: int | None = None
    """The first altered entry, if the problem lies in one."""
    entries: int = 0
    erased: int = 0
    files: int = 0
    head: str = GENESIS
    kept_head: int | None = None
    """The entry whose hash was given as the head."""


@dataclass
class Walk:
    """Reads entries in order. It goes on past a fault, because an erasure explains an earlier gap."""

    is_owed: Callable[[Link], bool] = lambda _: True
    """Whether an entry's body should be there."""
    numbers: dict[str, int] = field(default_factory=dict)
    """By hash."""
    last: Link | None = None
    _faults: dict[int, str] = field(default_factory=dict)
    _empty: set[int] = field(default_factory=set)
    _erased: set[int] = field(default_factory=set)
    _ordinary: set[int] = field(default_factory=set)

    def read(self, entries: Iterable[Entry]) -> "Walk":
        for entry in entries:
            self._check_link(entry.link)
            self._check_body(entry)
            self.last = entry.link
            if entry.link.kind != ERASURE:
                self._ordinary.add(entry.link.number)
            self.numbers[entry.link.hash] = entry.link.number
        return self

    @property
    def length(self) -> int:
        return self.last.number if self.last else 0

    def fault(self, number: int, what: str) -> None:
        self._faults.setdefault(number, what)

    def result(self, kept_head: str | None) -> Verification:
        found = Verification(
            entries=self.length, erased=len(self._empty), head=self.last.hash if self.last else GENESIS
        )
        found.kept_head = self.numbers.get(kept_head or "")
        # A faulty entry that may have been an erasure is the one to name, not the gaps that it explained.
        gaps = self._empty - self._erased if self._faults.keys() <= self._ordinary else set()
        faults = self._faults | dict.fromkeys(gaps, "has lost its contents, and no erasure accounts for it")
        if faults:
            found.entry = min(faults)
            found.problem = f"entry {found.entry} {faults[found.entry]}"
        elif kept_head not in (None, GENESIS) and found.kept_head is None:
            found.problem = (
                f"none of the {self.length:,} entries has the kept head's hash: "
                f"entry {self.length + 1} and any after it were removed, or the chain was rewritten"
            )
        return found

    def _check_link(self, link: Link) -> None:
        expected = self.length + 1
        if link.number != expected:
            self.fault(expected, f"is missing or out of order: entry {link.number} stands in its place")
        elif link.hash != link.computed_hash():
            self.fault(expected, "was edited or moved: it does not match its hash")
        elif link.previous != (self.last.hash if self.last else GENESIS):
            self.fault(max(expected - 1, 1), "was rewritten: the chain is broken there")

    def _check_body(self, entry: Entry) -> None:
        link = entry.link
        if entry.text is None:
            if self.is_owed(link):
                self._empty.add(link.number)
            return
        if sha256(entry.text) != link.digest:
            self.fault(link.number, "was edited: its contents do not match their digest")
            return
        try:
            body = entry.body
            assert body is not None
            if link.kind == ERASURE:
                self._erased.update(msgspec.json.decode(body.contents, type=Erasure).entries)
        except msgspec.DecodeError:
            self.fault(link.number, "was rewritten: its contents are not an entry's")
            return
        if entry.filed_under not in (None, body.subject):
            self.fault(link.number, "was edited: it is filed under another subject")


def verify_database(session: Session, kept_head: str | None = None) -> Verification:
    """Writers may append meanwhile, so the chain must end between the heads before and after it is read."""
    number, hash_ = ledger.head(session)
    walk = Walk().read(ledger.entries(session))
    latest, _ = ledger.head(session)
    if walk.length < number:
        walk.fault(walk.length + 1, f"is missing: the ledger had {number:,} entries")
    elif walk.length > latest:
        walk.fault(latest + 1, "lies beyond the ledger's own record of its last entry")
    elif number and walk.numbers.get(hash_) != number:
        walk.fault(number, "was rewritten: it is not the last entry that the ledger appended")
    return walk.result(kept_head)


def as_hash(text: str | None) -> str | None:
    if text is not None and not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise UserError("a head hash is 64 hexadecimal digits, as `evidence export` printed it")
    return text and text.strip().lower()
