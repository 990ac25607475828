"""The ledger: an append-only hash chain of salted digests, with the contents beside it."""

import secrets
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from robust_agent.core.times import now, to_datetime
from robust_agent.store.chain import ERASURE, GENESIS, Body, Entry, Erasure, Link, sha256
from robust_agent.store.database import Session
from robust_agent.store.mentions import Mentions
from robust_agent.store.schema import KEY, key, metadata, required

ledger = sa.Table(
    "ledger",
    metadata,
    key("number", sa.BigInteger),
    required("recorded", sa.Text),
    required("model", KEY),
    required("kind", KEY),
    required("digest", sa.Text),
    required("previous", sa.Text),
    required("hash", sa.Text),
    sa.Column("subject", KEY),  # a copy of the body's, to find it by
    sa.Column("body", sa.Text),
    sa.Index("ledger_by_subject", "model", "kind", "subject", "number"),
)

# One row. Writers queue for its lock, so replicas cannot fork the chain.
ledger_head = sa.Table(
    "ledger_head",
    metadata,
    key("id", sa.Integer),
    required("number", sa.BigInteger),
    required("hash", sa.Text),
)

_PAGE = 500


def record(session: Session, model: str, kind: str, subject: str, contents: object, clock: int) -> None:
    """Inside the caller's transaction. Appends only if `contents` differ from the subject's last entry.

    Call it after the transaction's other writes: the head stays locked until the commit, and a writer that
    waited for another lock meanwhile could deadlock.
    """
    encoded = msgspec.json.encode(contents)
    if _last_contents(session, model, kind, subject) == encoded:
        return
    head = _lock_head(session)
    # Another writer may have recorded the same change while this one waited.
    if _last_contents(session, model, kind, subject) != encoded:
        _append(session, head, model, kind, subject, encoded, clock)


def append(session: Session, model: str, kind: str, subject: str, contents: object, clock: int) -> Link:
    """As `record`, for an event: it is appended even if it is like the last."""
    return _append(session, _lock_head(session), model, kind, subject, msgspec.json.encode(contents), clock)


def erase(session: Session, model: str, identifiers: Collection[str], segments: Collection[str] = ()) -> int:
    """Inside the caller's transaction, erase the bodies that mention any of these ids, units or segments.

    The chain still verifies. The erasure is itself an entry, which tells it from a cover-up. A decision that
    still stands is recorded again without them.
    """
    _lock_head(session)
    mentions = Mentions(identifiers, segments)
    numbers, standing = [], dict[tuple[str, str], object]()
    for entry in entries(session, model):
        standing.pop(about := (entry.link.kind, entry.filed_under or ""), None)
        if mentions.found_in(entry):
            numbers.append(entry.link.number)
            if (contents := mentions.taken_out_of(entry)) is not None:
                standing[about] = contents
    for start in range(0, len(numbers), _PAGE):
        chosen = ledger.c.number.in_(numbers[start : start + _PAGE])
        session.execute(sa.update(ledger).where(chosen).values(subject=None, body=None))
    if numbers:
        append(session, model, ERASURE, "", Erasure(numbers), now())
    for (kind, subject), contents in standing.items():
        append(session, model, kind, subject, contents, now())
    return len(numbers)


def latest(session: Session, model: str, kinds: Collection[str]) -> dict[tuple[str, str], bytes]:
    """The last contents of every subject, by kind and subject."""
    last = (
        sa.select(sa.func.max(ledger.c.number))
        .where(ledger.c.model == model, ledger.c.kind.in_(kinds), ledger.c.subject.is_not(None))
        .group_by(ledger.c.kind, ledger.c.subject)
    )
    rows = session.execute(sa.select(*ledger.c["kind", "subject", "body"]).where(ledger.c.number.in_(last)))
    return {(kind, subject): _contents(body) for kind, subject, body in rows}


def entries(session: Session, model: str | None = None) -> Iterator[Entry]:
    """In order, a page at a time."""
    query = sa.select(*ledger.c[*Link.__struct_fields__, "body", "subject"]).order_by("number").limit(_PAGE)
    if model is not None:
        query = query.where(ledger.c.model == model)
    page = session.execute(query).all()
    while page:
        yield from map(_entry, page)
        page = session.execute(query.where(ledger.c.number > page[-1].number)).all()


def head(session: Session) -> tuple[int, str]:
    """The number and hash of the last entry that was appended."""
    row = session.execute(sa.select(*ledger_head.c["number", "hash"])).first()
    return (row.number, row.hash) if row else (0, GENESIS)


def _entry(row: Any) -> Entry:
    *link, body, subject = row
    return Entry(Link(**dict(zip(Link.__struct_fields__, link, strict=True))), body, subject)


def _last_contents(session: Session, model: str, kind: str, subject: str) -> bytes:
    same = (ledger.c.model == model, ledger.c.kind == kind, ledger.c.subject == subject)
    query = sa.select(ledger.c.body).where(*same).order_by(ledger.c.number.desc()).limit(1)
    return _contents(session.execute(query).scalar())


def _contents(body: str | None) -> bytes:
    """Empty for a missing or damaged body, which is for verification to report."""
    try:
        return bytes(msgspec.json.decode(body or "", type=Body).contents)
    except msgspec.DecodeError:
        return b""


def _lock_head(session: Session) -> tuple[int, str]:
    insert = session.backend.insert(ledger_head).values(id=1, number=0, hash=GENESIS)
    touch = insert.on_conflict_do_update(index_elements=["id"], set_={"number": ledger_head.c.number})
    session.execute(touch)
    return head(session)


def _append(
    session: Session, last: tuple[int, str], model: str, kind: str, subject: str, contents: bytes, clock: int
) -> Link:
    number = last[0] + 1
    body = Body(number=number, subject=subject, contents=msgspec.Raw(contents), salt=secrets.token_hex(16))
    text = msgspec.json.encode(body).decode()
    recorded = f"{to_datetime(clock):%Y-%m-%dT%H:%M:%SZ}"
    link = Link(
        number=number, recorded=recorded, model=model, kind=kind, digest=sha256(text), previous=last[1]
    )
    link = msgspec.structs.replace(link, hash=link.computed_hash())
    session.execute(sa.insert(ledger), [msgspec.structs.asdict(link) | {"subject": subject, "body": text}])
    session.execute(sa.update(ledger_head).values(number=number, hash=link.hash))
    return link
