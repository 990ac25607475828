"""Stored audits. Each keeps its own copy of the rows that it drew, which outlives the raw ones."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.core.packing import unpack
from robust_agent.sections.audits.plan import Plan
from robust_agent.sections.audits.review import Review
from robust_agent.store.blocks import BlockStore, pack_blocks
from robust_agent.store.database import Session
from robust_agent.store.evidence import audits

# A sample has the columns of clean rows, every version's answer for each id that was drawn, and these:
PLACE = "place"
"""In the reviewers' file, from 1. Null for a row that is not in it."""
SOURCE = "source"
"""The audit whose reviewers answer the row: an earlier one, if they had done so already."""
PROBABILITY = "probability"
"""Of being drawn. Null for another version's answer, which only came along."""
BATCH = "batch"


@dataclass
class Audit:
    id: int
    model: str
    since: int
    until: int
    plan: Plan
    review: Review

    @property
    def name(self) -> str:
        return f"audit-{self.id}"


def named(session: Session, name: str) -> Audit:
    number = re.fullmatch(r"audit-([0-9]{1,9})", name.strip().lower())
    if not number or not (found := numbered(session, [int(number[1])])):
        raise UserError(f"no audit is named {name!r}; `robust-agent audit status` lists them")
    return found[0]


def numbered(session: Session, numbers: Collection[int]) -> list[Audit]:
    return _decoded(audits.numbered(session, numbers))


def overlapping(session: Session, model: str, since: int, until: int) -> list[Audit]:
    return _decoded(audits.overlapping(session, model, since, until))


def read_sample(session: Session, audit: Audit, inputs: Sequence[str] | None = None) -> pl.DataFrame:
    """It has no columns if every row was forgotten."""
    shelf = BlockStore(session, audit.model, audit.name)
    return shelf.read(shelf.find(), inputs)


def write_sample(session: Session, audit: Audit, rows: pl.DataFrame) -> None:
    shelf = BlockStore(session, audit.model, audit.name)
    shelf.remove(shelf.find())
    shelf.put(pack_blocks(rows))


def _decoded(stored: list[audits.StoredAudit]) -> list[Audit]:
    return [Audit(*row[:4], unpack(row[4], Plan), unpack(row[5], Review)) for row in stored]
