"""From the stored rows of a period to a batch for each arm."""

from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from robust_agent.digests.novelty import Novelty, vector_domain
from robust_agent.pipeline.context import JobContext
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import segment_values
from robust_agent.records.own_columns import own_inputs
from robust_agent.sections.trials.tallies import Batch, Tallies
from robust_agent.store import measurements
from robust_agent.store.evidence.answers import locate
from robust_agent.values.cells import distinct
from robust_agent.values.columns import INPUT, WEIGHT
from robust_agent.values.segments import MISSING

_OF_THE_CALL = ("timestamp", "unit", "outcome_id", WEIGHT)


class Reader:
    """Feeds a trial's tallies in time order, each call going on from where the last one stopped."""

    def __init__(self, context: JobContext, tallies: Tallies) -> None:
        self._context, self._tallies, self._protocol = context, tallies, tallies.protocol
        self._bands = self._protocol.bands_beside(context.layout.bands)
        self._segments: dict[str, list[str]] = {}
        for goal in self._protocol.fixed_goals:
            if goal.each:
                self._segments.setdefault(goal.each, []).extend(
                    [*goal.required_values, *goal.limits_by_value]
                )
        for name in context.layout.segments:  # The labels may be uneven among these.
            self._segments.setdefault(name, [])
        judged = {
            it.metric
            for it in (self._protocol.primary, *self._protocol.guardrails, *self._protocol.fixed_goals)
            if it
        }
        self._vectors = vector_domain(context.layout) if "domain_coverage" in judged else {}
        domain = *context.layout.without_vector_domain.domain, *self._vectors
        self._inputs = list(
            {*self._protocol.population, *self._segments, *domain, *own_inputs(context.model)}
        )
        self._arrived_until = self._matured_until = self._protocol.since

    def advance(self, moment: int) -> None:
        """Add the rows that had arrived by then, and those whose `outcome_wait` had passed."""
        protocol = self._protocol
        arrived = max(min(moment, protocol.until), self._arrived_until)
        matured = max(min(moment - protocol.wait, protocol.until), self._matured_until)
        if protocol.labels == "audit":
            matured = self._matured_until
        # Rows that do both are read once.
        both_since = min(self._arrived_until, matured)
        self._add(self._matured_until, both_since, arrive=False, mature=True)
        self._add(both_since, matured, arrive=True, mature=True)
        self._add(max(self._arrived_until, matured), arrived, arrive=True, mature=False)
        self._arrived_until, self._matured_until = arrived, matured

    def _add(self, since: int, until: int, *, arrive: bool, mature: bool) -> None:
        if since >= until:
            return
        for rows in self._context.predictions.between(since, until, self._inputs):
            self._context.check_stop()
            arms, outside, unpaired = self._by_arm(rows)
            batches = [self._batch(own) for own in (self._with_outcomes(arms) if mature else arms)]
            if arrive:
                self._tallies.arrive(batches)
                self._tallies.outside += outside
                self._tallies.unpaired += unpaired
            if mature:
                self._tallies.mature(batches)

    def _by_arm(self, rows: pl.DataFrame) -> tuple[list[pl.DataFrame], int, int]:
        """Each arm's rows; how many were left out as not of the population, and how many as unpaired."""
        versions, design = self._protocol.versions, self._protocol.design
        if design == "shadow":
            # The control's row says when it happened, to whom and at what weight: a shadow's log may not.
            controls = rows.filter(pl.col("version") == versions[0])
            inside = self._in_population(controls)
            pair = self._paired(inside, rows.filter(pl.col("version") == versions[1]))
            return pair, controls.height - inside.height, inside.height - pair[0].height
        rows = rows.filter(pl.col("version").is_in(versions), ~pl.col("shadow") | (design == "single"))
        inside = self._in_population(rows)
        return [inside.filter(pl.col("version") == v) for v in versions], rows.height - inside.height, 0

    def _in_population(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._protocol.population or rows.is_empty():
            return rows
        inside = to_rows(rows, replace(self._context.model, domain=self._protocol.population)).in_domain
        return rows.filter(pl.Series(inside))

    def _paired(self, controls: pl.DataFrame, near: pl.DataFrame) -> list[pl.DataFrame]:
        missing = controls.join(near, on="id", how="anti")["id"]
        candidates = concat([near, *self._candidates_elsewhere(missing)])
        shared = [name for name in controls.columns if name.startswith(INPUT) or name in _OF_THE_CALL]
        candidates = controls.select("id", *shared, control_censored="censored").join(
            candidates.drop(*shared, WEIGHT, strict=False), on="id", maintain_order="left"
        )
        candidates = candidates.with_columns(censored=pl.col("censored") | pl.col("control_censored"))
        controls = controls.join(candidates, on="id", how="semi", maintain_order="left")
        return [controls.with_columns(censored=candidates["censored"]), candidates]

    def _candidates_elsewhere(self, ids: pl.Series) -> Iterator[pl.DataFrame]:
        context, version = self._context, self._protocol.versions[1]
        timestamps = locate(context.session, context.name, ids).filter(version=version)["timestamp"]
        for rows in context.predictions.at(timestamps, inputs=()):
            yield rows.filter(pl.col("version") == version, pl.col("id").is_in(ids.implode()))

    def _with_outcomes(self, arms: list[pl.DataFrame]) -> list[pl.DataFrame]:
        if self._protocol.design != "shadow":
            return [self._context.with_outcomes(rows) for rows in arms]
        controls = self._context.with_outcomes(arms[0])
        return [controls, arms[1].with_columns(controls["outcome"])]

    def _batch(self, rows: pl.DataFrame) -> Batch:
        # Predictions that await one outcome are as alike as those of one user.
        rows = rows.with_columns(unit=pl.coalesce("unit", "outcome_id"))
        measured = None
        if (name := self._protocol.measurement) and "outcome" in rows.columns:
            values = measurements.standing(self._context.session, self._context.name, name, rows["id"])
            measured = rows.select("id").join(values, on="id", how="left", maintain_order="left")["value"]
        return Batch(
            Novelty(self._context.layout, rows).rows()
            if self._vectors
            else to_rows(rows, self._context.model),
            rows["unit"].fill_null(rows["id"]),
            rows["timestamp"].to_numpy(),
            None if measured is None else measured.to_numpy(),
            {
                name: distinct(segment_values(rows, name, known, self._bands).fill_null(MISSING))
                for name, known in self._segments.items()
            },
        )
