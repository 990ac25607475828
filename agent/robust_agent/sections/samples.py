"""What needs raw rows, on a bounded sample of them: weak segments, paired versions and the latest calls."""

import math
from collections.abc import Sequence

import polars as pl

from robust_agent.core.estimates import WeakSegment
from robust_agent.metrics.contrasts.paired import compare_paired
from robust_agent.metrics.segments.weak import weak_segments
from robust_agent.pipeline.context import ModelHistory
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import field_column
from robust_agent.records.own_columns import own_inputs
from robust_agent.sections.performance import Measured, version_label
from robust_agent.sections.report import Counts, Pair
from robust_agent.store.blocks import Block
from robust_agent.values.cells import present
from robust_agent.values.columns import INPUT

_LATEST_CALLS = (20, 200)
_ROWS_SEARCHED = 20_000
_BYTES_SEARCHED = 12 << 20
_ROWS_PAIRED = 200_000
_MOST_PAIRED_VERSIONS = 5


def find_weak_segments(
    history: ModelHistory, measured: Measured, since: int, until: int
) -> list[WeakSegment]:
    total = measured.total
    monitored = measured.reference.monitored if measured.reference else history.layout.monitored
    if not total.labelled or not monitored.features.names:
        return []
    listed = history.predictions.overlapping(since, until)
    if not (chosen := spread(listed, sum(block.size for block in listed) / _BYTES_SEARCHED)):
        return []
    rows = history.predictions.read(chosen).filter(
        pl.col("timestamp").is_between(since, until, "left") & ~pl.col("shadow")
    )
    rows = history.with_outcomes(_some(rows, _ROWS_SEARCHED * total.predictions // total.labelled))
    observations = monitored.observe(_some(rows.drop_nulls("outcome"), _ROWS_SEARCHED), history.model)
    return weak_segments(measured.task, observations.rows, observations.inputs, observations.timestamps)


def latest_calls(history: ModelHistory, since: int, until: int) -> list[Counts]:
    """Ever more of the period's last served rows, and how many of them failed."""
    latest = pl.DataFrame(schema={"timestamp": pl.Int64, "failed": pl.Boolean})
    for block in sorted(history.predictions.overlapping(since, until), key=lambda block: -block.last):
        if latest.height == _LATEST_CALLS[-1] and latest["timestamp"][-1] >= block.last:
            break
        rows = history.predictions.read([block], inputs=())
        rows = rows.filter(pl.col("timestamp").is_between(since, until, "left") & ~pl.col("shadow"))
        found = rows.select("timestamp", failed=pl.Series(present(field_column(rows, "error"))))
        latest = pl.concat([latest, found]).sort("timestamp", descending=True).head(_LATEST_CALLS[-1])
    stretches = (latest["failed"].head(count) for count in _LATEST_CALLS if latest.height)
    return [Counts(predictions=len(its), failed=int(its.sum())) for its in stretches]


def pair_versions(history: ModelHistory, measured: Measured, since: int, until: int) -> list[Pair]:
    """Each of the largest versions beside the one that served most rows."""
    summaries, served = measured.digest.versions(measured.task), measured.digest.served
    versions = sorted(
        summaries,
        key=lambda name: (
            -(served[name].predictions if name in served else 0),
            -summaries[name].predictions,
            name,
        ),
    )
    if len(versions) < 2 or (rows := _stretches(history, since, until)) is None:
        return []
    control, *candidates = versions[:_MOST_PAIRED_VERSIONS]
    control_rows = rows.filter(version=control)
    pairs = []
    for candidate in candidates:
        theirs = rows.filter(version=candidate).join(control_rows, on="id", how="semi").sort("id")
        if theirs.height:
            ours = control_rows.join(theirs, on="id", how="semi").sort("id")
            theirs = theirs.with_columns(
                ours.select(pl.selectors.starts_with(INPUT))
            )  # A shadow may log none.
            sides = (to_rows(history.with_outcomes(side), history.model) for side in (ours, theirs))
            comparison = compare_paired(measured.task, next(sides), next(sides), ours["timestamp"].to_numpy())
            pairs.append(
                Pair(
                    control=version_label(control), candidate=version_label(candidate), comparison=comparison
                )
            )
    return pairs


def _stretches(history: ModelHistory, since: int, until: int) -> pl.DataFrame | None:
    """Whole stretches of time, so that both answers to an id are in the sample."""
    listed = history.predictions.overlapping(since, until)
    excess = sum(block.rows for block in listed) / _ROWS_PAIRED
    periods = (
        [(block.first, block.last + 1) for block in spread(listed, 3 * excess)]
        if excess > 1
        else [(since, until)]
    )
    frames: list[pl.DataFrame] = []
    for begin, end in periods:
        for rows in history.predictions.between(
            max(begin, since), min(end, until), own_inputs(history.model)
        ):
            frames.append(rows)
            since = end
            if sum(frame.height for frame in frames) > 2 * _ROWS_PAIRED:
                return concat(frames)
    return concat(frames) if frames else None


def spread(listed: Sequence[Block], every: float) -> Sequence[Block]:
    step = max(1, math.ceil(every))
    return listed[(len(listed) - 1) % step // 2 :: step]


def _some(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    """The same rows in the same order however they came: the choice is by a hash of the id."""
    if rows.height > most:
        rows = rows.bottom_k(most, by=pl.col("id").hash(seed=0))
    return rows.sort("timestamp", "id", "version")
