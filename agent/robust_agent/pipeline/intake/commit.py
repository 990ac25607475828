"""Storing deliveries: all the work that needs no database first, then one short transaction."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.pipeline.intake import refusals
from robust_agent.pipeline.intake.delivery import Delivery, Tally
from robust_agent.pipeline.intake.refusals import Screen
from robust_agent.records.frames import concat
from robust_agent.store import batches, outcomes, predictions, rejects
from robust_agent.store.blocks import BlockStore, pack_blocks
from robust_agent.store.database import Session
from robust_agent.store.rejects import SetAside
from robust_agent.values.cells import is_empty
from robust_agent.values.columns import Reject

log = logging.getLogger(__name__)

_NOT_KEPT_IN_BLOCKS = ("row", "dated", "outcome")
# An outcome is small, but folding it brings its prediction into memory.
_BYTES_AN_OUTCOME = 100
_NO_OUTCOMES = pl.DataFrame(schema={"dated": pl.Boolean})


class Intake:
    """Deliveries of one kind for one model, ready to be committed together."""

    def __init__(self, name: str, model: Model, deliveries: Sequence[Delivery], clock: int) -> None:
        self._name = name
        self._model = model
        self._clock = clock
        self._of_predictions = deliveries[0].kind == "predictions"
        self.deliveries = deliveries
        self._offsets = [0, *accumulate(delivery.frame.height for delivery in deliveries)]
        self.rejects: list[Reject] = []
        self.strays: list[Reject] = []
        """These are stored, and set aside as well, so that their sender is told and they can be listed."""
        frames = []
        for delivery, offset in zip(deliveries, self._offsets, strict=False):
            cleaned = delivery.clean(model, clock)
            for note in () if delivery.source_digest else cleaned.notes:
                _say_once(name, note)
            frames.append(cleaned.rows.with_columns(pl.col("row") + offset) if offset else cleaned.rows)
            self.rejects += [Reject(reject.row + offset, reject.reason) for reject in cleaned.rejects]
            self.strays += [Reject(stray.row + offset, stray.reason) for stray in cleaned.strays]
        self._prepare(concat(frames))

    def _prepare(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        if self._of_predictions:
            self._narrow = predictions.narrow(self.rows)
            self._blocks = pack_blocks(self.rows.drop(_NOT_KEPT_IN_BLOCKS))
            self._outcomes = _NO_OUTCOMES if is_empty(rows["outcome"]) else _inline_outcomes(rows)
        else:
            self._blocks, self._outcomes = [], outcomes.narrow(self.rows)

    def write(self, session: Session, origin: batches.Origin) -> list[Tally]:
        """Inside the caller's transaction. Gives a tally for each delivery."""
        duplicates: list[int] = []
        conflicts: list[Reject] = []
        screen = Screen.of(session, self._name)
        refused = self._leave_out_refused(screen) if screen else []
        if (rows := self.rows).height:
            size = sum(block.size for block in self._blocks) or rows.height * _BYTES_AN_OUTCOME
            batch = batches.open_batch(session, self._name, origin, self._clock, size)
            if self._of_predictions:
                duplicates, conflicts = self._write_predictions(session, batch)
            else:
                duplicates = self._write_outcomes(session, batch)
        left_out = {reject.row for reject in (*conflicts, *refused)}
        if strays := [stray for stray in self.strays if stray.row not in left_out]:
            duplicates = list(set(duplicates) - {stray.row for stray in strays})
        tallies, kept = self._tally(duplicates, self.rejects + conflicts + strays, refused)
        rejects.set_aside(session, self._name, screen.blanked(kept, self._model) if screen else kept)
        return tallies

    def _leave_out_refused(self, screen: Screen) -> list[Reject]:
        refused = screen.predictions(self.rows) if self._of_predictions else screen.outcomes(self.rows)
        if refused:
            self._prepare(self.rows.filter(~_rows_in(pl.Series([reject.row for reject in refused]))))
        return refused

    def _write_predictions(self, session: Session, batch: int) -> tuple[list[int], list[Reject]]:
        narrow, reported = self._narrow, outcomes.not_seen_before(session, self._name, self._outcomes)
        if reported.height < self._outcomes.height:
            seen = _rows_in(self._outcomes["position"]) & ~_rows_in(reported["position"])
            narrow = narrow.with_columns(outcome=pl.when(~seen).then("outcome"))
        duplicates, conflicts = predictions.insert(session, self._name, batch, narrow)
        refused = [conflict.row for conflict in conflicts]
        blocks = self._blocks
        if duplicates or refused:
            new = ~_rows_in(pl.Series(duplicates + refused))
            narrow, blocks = narrow.filter(new), pack_blocks(self.rows.filter(new).drop(_NOT_KEPT_IN_BLOCKS))
        BlockStore(session, self._name).put(blocks, batch)
        if reported.height:
            self._write_their_outcomes(
                session, batch, narrow, reported.filter(~pl.col("position").is_in(refused))
            )
        return duplicates, conflicts

    def _write_their_outcomes(
        self, session: Session, batch: int, new: pl.DataFrame, reported: pl.DataFrame
    ) -> None:
        """Most are in the new rows already. A repeated prediction may be the first to bring its outcome."""
        inline = new.drop_nulls("outcome")
        if inline.height:
            outcomes.note_inline(session, self._name)
        others = reported.filter(~pl.col("position").is_in(inline["row"].implode()))
        inline = inline.select(
            "id", "timestamp", "outcome", position=pl.lit(outcomes.INLINE_POSITION, pl.Int64)
        )
        apart = outcomes.insert(session, self._name, batch, others)
        outcomes.announce(session, batch, pl.concat([inline, apart.drop("dated")]))

    def _write_outcomes(self, session: Session, batch: int) -> list[int]:
        new = outcomes.insert(
            session, self._name, batch, outcomes.not_seen_before(session, self._name, self._outcomes)
        )
        outcomes.announce(session, batch, new)
        return self.rows.filter(~_rows_in(new["position"]))["row"].to_list()

    def _tally(
        self, duplicates: list[int], rejects: list[Reject], refused: list[Reject]
    ) -> tuple[list[Tally], list[SetAside]]:
        tallies = [Tally(delivery.frame.height + len(delivery.broken)) for delivery in self.deliveries]
        for owner, row in map(self._locate, sorted(duplicates)):
            tallies[owner].duplicates.append(row)
        own_rejects, own_refused = self._by_delivery(rejects), self._by_delivery(refused)
        kept = []
        for owner, delivery in enumerate(self.deliveries):
            entries = delivery.set_aside(own_rejects[owner], self._clock)
            told, counted = refusals.count(delivery, own_refused[owner], self._clock)
            tallies[owner].rejected = sorted([*(entry[0] for entry in entries), *told], key=lambda r: r.row)
            kept += [record for _, record in entries] + counted
        return tallies, kept

    def _by_delivery(self, rejects: list[Reject]) -> list[list[Reject]]:
        own: list[list[Reject]] = [[] for _ in self.deliveries]
        for reject in rejects:
            owner, row = self._locate(reject.row)
            own[owner].append(Reject(row, reject.reason))
        return own

    def _locate(self, row: int) -> tuple[int, int]:
        """Which delivery a row came from, and its row there."""
        owner = bisect_right(self._offsets, row) - 1
        return owner, row - self._offsets[owner]


@lru_cache(maxsize=256)
def _say_once(name: str, note: str) -> None:
    """A server has only its log to say it in."""
    log.warning("%s: %s", name, note)


def _rows_in(rows: pl.Series) -> pl.Expr:
    return pl.col("row").is_in(rows.implode())


def _inline_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    return outcomes.narrow(rows.select("row", "outcome", "timestamp", "dated", id=predictions.OUTCOME_KEY))
