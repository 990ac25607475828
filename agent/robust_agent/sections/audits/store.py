"""Stored audits. Each keeps its own copy of the rows that it drew, which outlives the raw ones."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.core.packing import unpack
from robust_agent.digests.layout import Layout
from robust_agent.metrics.sampling.weighted import is_selective
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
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
LABELLED = pl.col("outcome").is_not_null()
TIED = pl.col("tied").is_not_null()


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


def unreported(session: Session, model: str, since: int, until: int) -> list[Audit]:
    """Those with answers from the page that are in no report yet."""
    return _decoded(audits.unreported(session, model, since, until))


def read_sample(session: Session, audit: Audit, inputs: Sequence[str] | None = None) -> pl.DataFrame:
    """It has no columns if every row was forgotten."""
    shelf = BlockStore(session, audit.model, audit.name)
    return shelf.read(shelf.find(), inputs)


def read_around(session: Session, audit: Audit, timestamps: pl.Series) -> pl.DataFrame:
    """At least the rows with these timestamps, in full."""
    return concat(list(BlockStore(session, audit.model, audit.name).at(timestamps)))


def write_sample(session: Session, audit: Audit, rows: pl.DataFrame) -> None:
    shelf = BlockStore(session, audit.model, audit.name)
    shelf.remove(shelf.find())
    shelf.put(pack_blocks(rows))


def _decoded(stored: list[audits.StoredAudit]) -> list[Audit]:
    return [Audit(*row[:4], unpack(row[4], Plan), unpack(row[5], Review)) for row in stored]


@dataclass(frozen=True)
class Sample:
    layout: Layout
    audit: Audit
    rows: pl.DataFrame
    """With `outcome` and `tied`."""

    @cached_property
    def asked(self) -> pl.DataFrame:
        """The rows of the reviewers' file, in its order."""
        return self.rows.filter(pl.col(PLACE).is_not_null()).sort(PLACE)

    def share(self, answered: pl.Expr) -> float:
        return self.asked.filter(answered).height / max(self.asked.height, 1)

    @cached_property
    def selective(self) -> bool:
        """The reviewers chose which rows to answer, by something that goes with the model's answer."""
        answered = self.asked.select(LABELLED | TIED).to_series().to_numpy()
        if not (answered[1:] & ~answered[:-1]).any():  # they worked down from the top
            return False
        rows = to_rows(self.asked, self.layout.model)
        _, controls = self.audit.plan.design.appraise(rows)
        traits = self.layout.task.traits(rows.predicted)
        return is_selective(answered, np.column_stack([controls, traits]).astype(float))


def load_samples(
    session: Session, layout: Layout, audits: Sequence[Audit], inputs: Sequence[str] = ()
) -> list[Sample]:
    """With these inputs and the segments. An audit of other classes than today's is left out."""
    audits = [audit for audit in audits if audit.plan.fits(layout.task)]
    inputs = list({*inputs, *layout.judged_with, *(a.plan.each for a in audits if a.plan.each)})
    frames = [(a, rows) for a in audits if (rows := read_sample(session, a, inputs)).height]
    if not frames:
        return []
    reviews = {audit.id: audit.review for audit in audits}
    if others := {source for _, rows in frames for source in rows[SOURCE].unique()} - reviews.keys():
        reviews |= {audit.id: audit.review for audit in numbered(session, others)}
    standings = pl.concat(
        review.standings(layout.task).with_columns(pl.lit(number, pl.Int64).alias(SOURCE))
        for number, review in reviews.items()
    )
    return [
        Sample(layout, audit, rows.join(standings, on=[SOURCE, "id"], how="left", maintain_order="left"))
        for audit, rows in frames
    ]
