"""An audit's rows beside the answers that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from robust_agent.digests.layout import Layout
from robust_agent.metrics.sampling.weighted import is_selective
from robust_agent.records.observe import to_rows
from robust_agent.sections.audits import store
from robust_agent.sections.audits.store import PLACE, SOURCE, Audit
from robust_agent.store.database import Session

LABELLED = pl.col("outcome").is_not_null()
TIED = pl.col("tied").is_not_null()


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
        return is_selective(answered, np.column_stack([controls, rows.predicted]).astype(float))


def load_samples(
    session: Session, layout: Layout, audits: Sequence[Audit], inputs: Sequence[str] = ()
) -> list[Sample]:
    """With these inputs and the segments. An audit of other classes than today's is left out."""
    audits = [audit for audit in audits if audit.plan.fits(layout.task)]
    inputs = list({*inputs, *layout.segments, *(a.plan.each for a in audits if a.plan.each)})
    frames = [(a, rows) for a in audits if (rows := store.read_sample(session, a, inputs)).height]
    if not frames:
        return []
    reviews = {audit.id: audit.review for audit in audits}
    if others := {source for _, rows in frames for source in rows[SOURCE].unique()} - reviews.keys():
        reviews |= {audit.id: audit.review for audit in store.numbered(session, others)}
    standings = pl.concat(
        review.standings(layout.task).with_columns(pl.lit(number, pl.Int64).alias(SOURCE))
        for number, review in reviews.items()
    )
    return [
        Sample(layout, audit, rows.join(standings, on=[SOURCE, "id"], how="left", maintain_order="left"))
        for audit, rows in frames
    ]
