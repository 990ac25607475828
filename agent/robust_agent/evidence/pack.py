"""A pack's files. Its last ledger entry, the seal, lists the documents' digests: one hash covers them all."""

import hashlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from robust_agent.core.errors import LimitError, UserError
from robust_agent.evidence.verify import Verification, Walk
from robust_agent.store.chain import Body, Entry, Link

CHAIN, ENTRIES = "chain.jsonl", "entries.jsonl"
SEAL, NO_MODEL = "pack", "*"
MAX_BYTES = 1 << 30


class Seal(msgspec.Struct, frozen=True, kw_only=True):
    models: list[str]
    """Every entry of these is disclosed. Of the others, a pack holds only the links."""
    since: datetime | None
    until: datetime | None
    files: dict[str, str]
    """SHA-256, by name."""


class _Folder(NamedTuple):
    sizes: list[tuple[str, int]]
    open: Callable[[str], IO[bytes]]


def digests(documents: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}


def ledger_files(entries: list[Entry], seal: Seal) -> dict[str, bytes]:
    """`entries` end with the seal."""
    disclosed = [entry for entry in entries[:-1] if entry.link.model in seal.models] + entries[-1:]
    return {
        CHAIN: b"".join(_line(entry.link) for entry in entries),
        ENTRIES: "".join(f"{entry.text}\n" for entry in disclosed if entry.text).encode(),
    }


def verify_pack(path: Path, kept_head: str | None = None) -> Verification:
    with _opened(path) as folder:
        names = Counter(name for name, _ in folder.sizes)
        if not names.keys() & {CHAIN, ENTRIES}:
            raise UserError(f"{path} is not an evidence pack: it holds no {CHAIN}")
        if sum(size for _, size in folder.sizes) > MAX_BYTES:
            raise LimitError(f"{path} holds over {MAX_BYTES >> 30} GB, the limit for a pack")
        try:
            return _verified(folder, names, kept_head)
        except _Altered as altered:
            return Verification(problem=str(altered))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            return Verification(problem=f"the archive is damaged ({error})")


class _Altered(Exception):
    """A fault of a whole file."""


def _verified(folder: _Folder, names: Counter[str], kept_head: str | None) -> Verification:
    for name in (CHAIN, ENTRIES):
        if name not in names:
            raise _Altered(f"{name} is missing")
    walk = Walk()
    with folder.open(CHAIN) as chain, folder.open(ENTRIES) as bodies:
        entries = _entries(chain, bodies, walk)
    seal = _seal(entries[-1]) if entries else None
    walk.is_owed = lambda link: seal is not None and link.model in seal.models
    walk.read(entries)
    if seal is None:
        walk.fault(walk.length + 1, "is missing, or the one before is altered: the pack ends in no seal")
    found = walk.result(kept_head)
    if seal is None or found.problem:
        return found
    found.files = len(names)
    found.problem = next(_file_faults(folder, names, seal), None)
    if not found.problem and kept_head not in (None, found.head):
        # Anyone can append a new seal to an old chain, so an earlier head says nothing of the documents.
        found.problem = (
            f"the kept head is entry {found.kept_head or 0}, up to which the chain is intact; but the pack "
            f"was sealed later, by entry {found.entries}, so that head does not vouch for its files"
        )
    return found


def _entries(chain: Iterable[bytes], bodies: Iterable[bytes], walk: Walk) -> list[Entry]:
    links = [link for place, line in enumerate(chain, 1) if (link := _link(line, place, walk))]
    texts: dict[int, str] = {}
    last = 0
    for line in bodies:
        try:
            number, text = msgspec.json.decode(line, type=Body).number, line.decode()
        except ValueError:
            walk.fault(last + 1, f"or the next that {ENTRIES} holds was edited: its line cannot be read")
            continue
        if not last < number <= len(links) or not text.endswith("\n"):
            walk.fault(min(number, len(links) + 1), f"is out of place in {ENTRIES}, or missing from {CHAIN}")
        last, texts[number] = number, text.removesuffix("\n")
    return [Entry(link, texts.get(link.number)) for link in links]


def _link(line: bytes, place: int, walk: Walk) -> Link | None:
    """A line must be just as it was written: with a key given twice, two readers could see two things."""
    try:
        link = msgspec.json.decode(line, type=Link)
    except ValueError:
        link = None
    if link is None or _line(link) != line:
        walk.fault(place, f"was edited: its line of {CHAIN} is not as it was written")
    return link


def _line(link: Link) -> bytes:
    return msgspec.json.encode(link) + b"\n"


def _seal(last: Entry) -> Seal | None:
    try:
        body = last.body if last.link.kind == SEAL else None
        return msgspec.json.decode(body.contents, type=Seal) if body else None
    except msgspec.DecodeError:
        return None


def _file_faults(folder: _Folder, names: Counter[str], seal: Seal) -> Iterator[str]:
    for name, digest in seal.files.items():
        if name not in names:
            yield f"{name} is missing"
            continue
        with folder.open(name) as stream:
            if hashlib.sha256(stream.read()).hexdigest() != digest:
                yield f"{name} was edited"
    for name, count in names.items():
        if count > 1 or name not in (*seal.files, CHAIN, ENTRIES):
            yield f"{name} was added"


@contextmanager
def _opened(path: Path) -> Iterator[_Folder]:
    """An archive is read in place, and nothing is unpacked."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        sizes = [(file.relative_to(path).as_posix(), file.stat().st_size) for file in files]
        yield _Folder(sizes, lambda name: (path / name).open("rb"))
        return
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not an evidence pack: it is neither a folder nor a zip archive") from None
    with archive:
        yield _Folder([(member.filename, member.file_size) for member in archive.infolist()], archive.open)
