"""Whole rows, inputs included, as compressed Arrow blocks in time order."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import sqlalchemy as sa

from robust_agent.core import times
from robust_agent.records.frames import concat
from robust_agent.records.observe_inputs import stored_names
from robust_agent.store.database import Session
from robust_agent.store.schema import block_data, blocks
from robust_agent.values.columns import INPUT, PREDICTION_COLUMNS, by_time, byte_size

PREDICTIONS = "predictions"
LABELS = "labels"
"""Labelled rows that wait for the loss detector. Their `timestamp` is when the label matured."""
MEASURED_IDS = "measured"
"""The ids whose measurements have changed since the jobs last looked."""

OPTIONAL_FIELDS = ("outcome_id", "unit", "error", "latency")
"""A stored block may lack these. One that is read has them all."""

BLOCK_ROWS = 8_192
BLOCK_BYTES = 4 << 20
STEP_BYTES = 8 << 20
"""About how much a job holds in memory at a time."""
_BLOCKS_A_QUERY = 500
FOLDED = blocks.c.batch.is_(None)


class Block(NamedTuple):
    id: int
    rows: int
    size: int
    first: int
    last: int


class PackedBlock(NamedTuple):
    rows: int
    size: int
    first: int
    last: int
    core: bytes
    inputs: bytes | None


def to_arrow(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def from_arrow(data: bytes, columns: list[str] | None = None) -> pl.DataFrame:
    # The stream format: opening the file format costs a millisecond, whatever its size.
    return pl.read_ipc_stream(io.BytesIO(data), columns=columns)


def pack_blocks(rows: pl.DataFrame) -> list[PackedBlock]:
    if rows.is_empty():
        return []
    rows = by_time(rows)
    row_size = max(1, byte_size(rows) // rows.height)
    step = max(1, min(BLOCK_ROWS, BLOCK_BYTES // row_size))
    # A wrong clock must not stretch the time range of a block of good rows.
    sane = rows["timestamp"].search_sorted(times.now() + times.DAY)
    parts = (part for side in (rows[:sane], rows[sane:]) for part in side.iter_slices(step))
    return [_pack(part, row_size) for part in parts]


def _pack(rows: pl.DataFrame, row_size: int) -> PackedBlock:
    inputs = [column for column in rows if column.name.startswith(INPUT)]
    core = [column for column in rows if not column.name.startswith(INPUT)]
    return PackedBlock(
        rows=rows.height,
        size=rows.height * row_size,
        first=rows["timestamp"][0],
        last=rows["timestamp"][-1],
        core=to_arrow(pl.DataFrame(core)),
        inputs=to_arrow(pl.DataFrame(inputs)) if inputs else None,
    )


def in_steps(listed: Iterable[Block]) -> Iterator[list[Block]]:
    """Runs of blocks that fit in memory together."""
    step: list[Block] = []
    size = 0
    for block in listed:
        if step and (size + block.size > STEP_BYTES or len(step) == _BLOCKS_A_QUERY):
            yield step
            step, size = [], 0
        step.append(block)
        size += block.size
    if step:
        yield step


@dataclass(frozen=True)
class BlockStore:
    """One model's blocks of one kind: its predictions, its waiting labels or a reference."""

    session: Session
    model: str
    name: str = PREDICTIONS

    def put(self, packed: Iterable[PackedBlock], batch: int | None = None) -> None:
        for block in packed:
            head = {"model": self.model, "shelf": self.name, "batch": batch} | block._asdict()
            data = {part: head.pop(part) for part in ("core", "inputs")}
            (number,) = self.session.execute(sa.insert(blocks), [head]).inserted_primary_key
            self.session.execute(sa.insert(block_data), [{"id": number, **data}])

    def remove(self, listed: Iterable[Block]) -> None:
        for step in in_steps(listed):
            for table in (blocks, block_data):
                self.session.execute(sa.delete(table).where(table.c.id.in_([block.id for block in step])))

    def find(self, *where: sa.ColumnElement[bool]) -> list[Block]:
        """Earliest first."""
        query = sa.select(*blocks.c[Block._fields]).where(*self._mine(), *where)
        return [Block(*row) for row in self.session.execute(query.order_by(blocks.c.first, blocks.c.id))]

    def waiting(self, batches: Sequence[int] | None = None) -> list[Block]:
        """Those that are not folded yet, or those of some batches."""
        return self.find(~FOLDED if batches is None else blocks.c.batch.in_(batches))

    def small(self, since: int) -> list[Block]:
        """The folded ones that are worth merging."""
        small = blocks.c.rows < BLOCK_ROWS // 4, blocks.c.size < BLOCK_BYTES // 4
        return self.find(FOLDED, blocks.c.last >= since, *small)

    def by_arrival(self, limit: int, *, latest_first: bool) -> list[Block]:
        query = sa.select(*blocks.c[Block._fields]).where(*self._mine()).limit(limit)
        order = blocks.c.id.desc() if latest_first else blocks.c.id
        return [Block(*row) for row in self.session.execute(query.order_by(order))]

    def overlapping(self, since: int, until: int) -> list[Block]:
        """The folded blocks that may hold rows of the period."""
        return self.find(_during(since, until))

    def overlaps(self, since: int, until: int) -> bool:
        query = sa.select(blocks.c.id).where(*self._mine(), _during(since, until)).order_by(blocks.c.last)
        return self.session.execute(query.limit(1)).first() is not None

    def latest_before(self, until: int) -> int | None:
        """The timestamp of the latest folded row before a moment."""
        query = sa.select(sa.func.max(blocks.c.first)).where(*self._mine(), FOLDED, blocks.c.first < until)
        if (since := self.session.execute(query).scalar()) is None:
            return None
        return max(int(rows["timestamp"].to_numpy().max()) for rows in self.between(since, until, inputs=()))

    def at(self, timestamps: pl.Series, inputs: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """At least the folded rows with these timestamps, a step at a time."""
        if timestamps.is_empty():
            return
        wanted = np.unique(timestamps.to_numpy())
        listed = self.overlapping(int(wanted[0]), int(wanted[-1]) + 1)
        holding = (block for block in listed if wanted[np.searchsorted(wanted, block.first)] <= block.last)
        for step in in_steps(holding):
            yield self.read(step, inputs)

    def read(self, listed: Sequence[Block], inputs: Sequence[str] | None = None) -> pl.DataFrame:
        """The rows of at least one block, with the named inputs only (default: all)."""
        parts = block_data.c["id", "core"] if inputs is not None and not inputs else block_data.c
        frames = []
        for step in in_steps(listed):
            query = sa.select(*parts).where(block_data.c.id.in_([block.id for block in step]))
            stored = {number: data for number, *data in self.session.execute(query)}
            frames += [_unpack(inputs, *stored.pop(block.id)) for block in step]
        return concat(frames)

    def between(self, since: int, until: int, inputs: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The folded rows of the period, a step at a time, in no particular order."""
        for step in in_steps(self.overlapping(since, until)):
            rows = self.read(step, inputs).filter(pl.col("timestamp").is_between(since, until, "left"))
            if rows.height:
                yield rows

    def _mine(self) -> tuple[sa.ColumnElement[bool], ...]:
        return blocks.c.model == self.model, blocks.c.shelf == self.name


def stores_of(session: Session, model: str) -> list[BlockStore]:
    query = sa.select(blocks.c.shelf).filter_by(model=model).distinct().order_by(blocks.c.shelf)
    return [BlockStore(session, model, name) for name in session.execute(query).scalars()]


def newest_block(session: Session, model: str) -> int:
    return session.execute(sa.select(sa.func.max(blocks.c.id)).filter_by(model=model)).scalar() or 0


def _during(since: int, until: int) -> sa.ColumnElement[bool]:
    return sa.and_(FOLDED, blocks.c.last >= since, blocks.c.first < until)


def _unpack(wanted: Sequence[str] | None, core: bytes, inputs: bytes | None = None) -> pl.DataFrame:
    rows = from_arrow(core)
    # The detectors put waiting labels back without their empty fields.
    if absent := [name for name in OPTIONAL_FIELDS if rows.get_column(name, default=None) is None]:
        rows = rows.with_columns(pl.lit(None, PREDICTION_COLUMNS[name]).alias(name) for name in absent)
    if inputs is None:
        return rows
    if wanted is None:
        return rows.hstack(from_arrow(inputs).get_columns())
    names = [INPUT + name for name in wanted]
    try:
        columns = from_arrow(inputs, names)
    except pl.exceptions.ColumnNotFoundError:
        columns = from_arrow(inputs)
        columns = columns.select(pl.selectors.by_name(stored_names(columns.columns, wanted)))
    return rows.hstack(columns.get_columns())
