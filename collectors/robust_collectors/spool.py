"""Batches that wait on disk. Processes that log one model to one address share a folder.

A file is a series of checksummed batches of one kind from one process. Whoever appends to a file or
delivers it holds its lock, which the system releases if that process dies.
"""

import errno
import fcntl
import hashlib
import os
import struct
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from robust_collectors.wire import BATCH_BYTES, KINDS, Batch, EncodedBatch, Kind, pack

_HEADER = struct.Struct("<III")  # records, bytes, CRC-32
_KIND_OF_SUFFIX = {f".{kind}": kind for kind in KINDS}
_TALLY_ROOM = 1 << 16


class Claim(NamedTuple):
    parcel: EncodedBatch | None
    damaged: int
    """Records that could not be read back."""


class Spool:
    def __init__(self, parent: str | os.PathLike[str] | None, address: str, limit: int) -> None:
        digest = hashlib.sha256(address.encode()).hexdigest()[:16]
        self._parent = parent and Path(parent).expanduser().absolute()
        self._name = f"robust-collector-{os.geteuid()}-{digest}"
        self._limit = limit
        self._growing: dict[tuple[int, Kind], str] = {}

    def names(self) -> list[str]:
        """The files that wait, oldest first."""
        try:
            with self._folder() as folder:
                names = [entry.name for entry in os.scandir(folder)]
        except OSError:  # nothing was ever spooled, or `append` will report the cause
            return []
        return sorted(name for name in names if name.endswith(tuple(_KIND_OF_SUFFIX)))

    def append(self, parcel: EncodedBatch, *, alone: bool = False) -> None:
        self._path().mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._folder() as folder:
            # Counts of dropped records matter most when the spool is full, so they have room of their own.
            limit = self._limit + (0 if parcel.records else _TALLY_ROOM)
            if _used(folder) + _HEADER.size + len(parcel.body) > limit:
                raise OSError(errno.ENOSPC, f"{self._path()} holds its limit of {self._limit:,} bytes")
            frame = _HEADER.pack(parcel.records, len(parcel.body), zlib.crc32(parcel.body)) + parcel.body
            key = (os.getpid(), parcel.kind)
            if not alone and (name := self._growing.get(key)) and _extend(folder, name, frame):
                return
            while True:  # another process may find the new file empty, and remove it
                name = f"{time.time_ns():020}-{os.urandom(6).hex()}.{parcel.kind}"
                if _extend(folder, name, frame, os.O_CREAT | os.O_EXCL):
                    if not alone:
                        self._growing[key] = name
                    return

    @contextmanager
    def claim(self, name: str) -> Iterator[Claim]:
        """The file's records, unless someone else has them. Leaving without an error removes the file."""
        # If something in it cannot be stored, new records should not wait with it.
        self._growing = {key: other for key, other in self._growing.copy().items() if other != name}
        with self._folder() as folder, _locked(folder, name) as file:
            if file is None:
                yield Claim(None, 0)
                return
            yield _read(_KIND_OF_SUFFIX[Path(name).suffix], file.read())
            os.unlink(name, dir_fd=folder)

    def _path(self) -> Path:
        return Path(self._parent or tempfile.gettempdir(), self._name)

    @contextmanager
    def _folder(self) -> Iterator[int]:
        """Anyone can make this name in /tmp first. Checking it once open leaves no time to swap it."""
        folder = os.open(self._path(), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            status = os.fstat(folder)
            if status.st_uid != os.geteuid() or status.st_mode & 0o007:
                raise PermissionError(f"{self._path()} is open to other users")
            yield folder
        finally:
            os.close(folder)


def _used(folder: int) -> int:
    used = 0
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            used += entry.stat().st_size
    return used


@contextmanager
def _locked(folder: int, name: str, flags: int = 0) -> Iterator[BinaryIO | None]:
    """The file, or None if it is gone or in use."""
    try:
        descriptor = os.open(name, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600, dir_fd=folder)
    except FileNotFoundError:
        if flags:
            raise
        yield None
        return
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        try:
            yield file if os.fstat(descriptor).st_nlink else None
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the file too


def _extend(folder: int, name: str, frame: bytes, flags: int = 0) -> bool:
    with _locked(folder, name, flags) as file:
        if file is None:
            return False
        size = file.seek(0, os.SEEK_END)
        if size and size + len(frame) > BATCH_BYTES:
            return False
        if file.write(frame) != len(frame):
            file.truncate(size)
            raise OSError(errno.ENOSPC, "the disk is full")
        return True


def _read(kind: Kind, data: bytes) -> Claim:
    """One batch of all the file's sound frames."""
    batches, damaged, start = [], 0, 0
    while start < len(data):
        header = data[start : start + _HEADER.size].ljust(_HEADER.size, b"\0")
        records, size, checksum = _HEADER.unpack(header)
        if not records < size <= 2 * BATCH_BYTES:  # not a header, so how much follows is unknown
            damaged += 1
            break
        start += _HEADER.size + size
        body = memoryview(data)[start - size : start]
        if len(body) == size and zlib.crc32(body) == checksum:
            batches.append(msgspec.msgpack.decode(body, type=Batch))
        else:
            damaged += records
    if not batches:
        return Claim(None, damaged)
    whole = msgspec.structs.replace(batches[-1], records=[raw for batch in batches for raw in batch.records])
    return Claim(pack(kind, whole), damaged)
