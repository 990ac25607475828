"""The mergeable summary from which every metric is computed.

Most time buckets hold few rows, and for those the records themselves are smaller and far quicker than their
totals. So a summary keeps records loose until they outgrow LOOSE_BYTES.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from robust_agent.core.arrays import Rows
from robust_agent.metrics.accumulators import loose
from robust_agent.metrics.accumulators.totals import Batch, Totals, accumulators_for, merge_totals, total
from robust_agent.tasks import Task

LOOSE_BYTES = 8192
_BLOCK_ROWS = 32_768
_BLOCK_CELLS = 2_097_152
_MERGED_AT_ONCE = 64


class Summary(Struct, frozen=True, array_like=True):
    """The counts are of rows, whatever they weigh."""

    predictions: int = 0
    answered: int = 0
    labelled: int = 0
    censored: int = 0
    failed: int = 0
    loose_records: bytes = b""
    loose_scores: bytes = b""
    loose_columns: dict[str, bytes] = {}
    totals: dict[str, Any] | None = None


def summarise(task: Task, rows: Rows, *, labels_only: bool = False, design_effect: float = 1.0) -> Summary:
    """With `labels_only`, the rows were summarised before, unlabelled, and only their labels are added.

    `design_effect` is for a caller that knows how the rows were drawn. It multiplies every variance, on top
    of what their weights and units do.
    """
    labelled = int(np.count_nonzero(rows.labelled))
    counts = (0, 0, labelled, 0, 0)
    if not labels_only:
        flags = (rows.answered, rows.censored, rows.failed)
        answered, censored, failed = (0 if flag is None else int(np.count_nonzero(flag)) for flag in flags)
        counts = (len(rows), answered, labelled, censored, failed)
    if rows.weight is not None and not rows.weight.all():
        rows = rows[rows.weight > 0]
    record = loose.record_type(task)
    if record and len(rows) * record.itemsize <= LOOSE_BYTES and design_effect == 1:
        kept = loose.encode(task, rows, served=not labels_only)
        if _fits(*kept):
            return Summary(*counts, *kept)
    step = _block_rows(task, scored=rows.scores is not None)
    blocks = [rows] if len(rows) <= step else (rows[at : at + step] for at in range(0, len(rows), step))
    batches = (Batch(task, block, np.full(len(block), not labels_only), design_effect) for block in blocks)
    return Summary(*counts, totals=_merge_in_turn(task, map(total, batches)))


def summarise_each(task: Task, rows: Rows, ends: Sequence[int], *, labels_only: bool) -> Iterator[Summary]:
    """As `summarise`, for the runs of rows that end at these places. Many short ones take far less time."""
    edges, record = [0, *ends], loose.record_type(task)
    if record is None or (rows.weight is not None and not rows.weight.all()):
        yield from (summarise(task, rows[a:b], labels_only=labels_only) for a, b in pairwise(edges))
        return
    records, scores, columns = loose.encode(task, rows, served=not labels_only)
    table = np.frombuffer(records, record)
    fields = ("served", "answered", "labelled", "censored", "failed", "scored")
    counts = np.add.reduceat(np.array([table[name] for name in fields], np.int64), edges[:-1], 1)
    counts[[1, 3, 4]] *= not labels_only
    score_edges = [0, *(counts[-1].cumsum() * (len(scores) // max(counts[-1].sum(), 1))).tolist()]
    for (a, b), (c, d), its in zip(
        pairwise(edges), pairwise(score_edges), counts[:-1].T.tolist(), strict=True
    ):
        further = {name: column[8 * a : 8 * b] for name, column in columns.items()}
        kept = records[a * record.itemsize : b * record.itemsize], scores[c:d], further
        if _fits(*kept):
            yield Summary(its[0], its[1], its[2], its[3], its[4], *kept)
        else:
            yield summarise(task, rows[a:b], labels_only=labels_only)


def merge(task: Task, summaries: Sequence[Summary]) -> Summary:
    counts = (
        sum(summary.predictions for summary in summaries),
        sum(summary.answered for summary in summaries),
        sum(summary.labelled for summary in summaries),
        sum(summary.censored for summary in summaries),
        sum(summary.failed for summary in summaries),
    )
    records = b"".join([summary.loose_records for summary in summaries])
    scores = b"".join([summary.loose_scores for summary in summaries])
    names = {name for summary in summaries for name in summary.loose_columns}
    columns = {name: b"".join([_column(task, summary, name) for summary in summaries]) for name in names}
    parts = [summary.totals for summary in summaries if summary.totals is not None]
    if not parts and _fits(records, scores, columns):
        return Summary(*counts, records, scores, columns)
    return Summary(*counts, totals=_merge_in_turn(task, chain(parts, _fold(task, records, scores, columns))))


def totals_of(task: Task, summary: Summary) -> Totals:
    if summary.totals is not None:
        return Totals(summary.totals)
    kept = summary.loose_records, summary.loose_scores, summary.loose_columns
    return Totals(_merge_in_turn(task, _fold(task, *kept)))


def folded(task: Task, summary: Summary) -> Summary:
    """The same summary, quicker to read many times."""
    totals = merge_totals(task, [totals_of(task, summary).states])
    return replace(summary, loose_records=b"", loose_scores=b"", loose_columns={}, totals=totals)


def without_scores(summary: Summary) -> Summary:
    """Scores are most of the work of reading loose rows."""
    return replace(summary, loose_scores=b"")


def accumulator_keys(task: Task) -> list[str]:
    """The names and versions of what summaries are made of. When they change, build summaries again."""
    return sorted(its.key for its in accumulators_for(task))


def _fits(records: bytes, scores: bytes, columns: dict[str, bytes]) -> bool:
    return len(records) + len(scores) + loose.size(columns) <= LOOSE_BYTES


def _column(task: Task, summary: Summary, name: str) -> bytes:
    rows = len(np.frombuffer(summary.loose_records, loose.record_type(task)))
    return loose.column(summary.loose_columns, name, rows)


def _block_rows(task: Task, *, scored: bool) -> int:
    """Working in blocks bounds the memory, however many rows and classes there are."""
    wide = scored or not task.exclusive
    return min(_BLOCK_ROWS, max(1, _BLOCK_CELLS // task.columns)) if wide else _BLOCK_ROWS


def _fold(task: Task, records: bytes, scores: bytes, columns: dict[str, bytes]) -> Iterator[dict[str, Any]]:
    return map(total, loose.decode(task, records, scores, columns, _block_rows(task, scored=bool(scores))))


def _merge_in_turn(task: Task, parts: Iterator[dict[str, Any]]) -> dict[str, Any]:
    if (merged := next(parts, None)) is None:
        return dict.fromkeys(accumulator_keys(task))
    while some := list(islice(parts, _MERGED_AT_ONCE)):
        merged = merge_totals(task, [merged, *some])
    return merged
