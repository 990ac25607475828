"""The mergeable summary from which every metric is computed.

Most time buckets hold few rows, and for those the records themselves are smaller and far quicker than their
totals. So a summary keeps records loose until they outgrow LOOSE_BYTES.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from robust_agent.core.arrays import Rows
from robust_agent.metrics.accumulators.entries import Entries, entries_of, record_type
from robust_agent.metrics.accumulators.totals import Totals, merge_totals, total
from robust_agent.tasks import Task

LOOSE_BYTES = 8192
_BLOCK_ROWS = 32_768
_BLOCK_CELLS = 2_097_152
_MERGED_AT_ONCE = 64


class Summary(Struct, frozen=True, array_like=True):
    predictions: int = 0
    answered: int = 0
    labelled: int = 0
    censored: int = 0
    failed: int = 0
    loose_records: bytes = b""
    loose_scores: bytes = b""
    totals: Totals | None = None


def summarise(task: Task, rows: Rows, *, labels_only: bool = False) -> Summary:
    """With `labels_only`, the rows were summarised before, unlabelled, and only their labels are added."""
    labelled = int(np.count_nonzero(rows.labelled))
    counts = (0, 0, labelled, 0, 0)
    if not labels_only:
        flags = (rows.answered, rows.censored, rows.failed)
        answered, censored, failed = (0 if flag is None else int(np.count_nonzero(flag)) for flag in flags)
        counts = (len(rows), answered, labelled, censored, failed)
    step = _block_rows(task, scored=rows.scores is not None)
    if len(rows) > step:
        blocks = (rows[start : start + step] for start in range(0, len(rows), step))
        parts = (total(task, entries_of(task, block, served=not labels_only)) for block in blocks)
        return Summary(*counts, totals=_merge_in_turn(parts))
    entries = entries_of(task, rows, served=not labels_only)
    if entries.records.nbytes + entries.scores.nbytes > LOOSE_BYTES:
        return Summary(*counts, totals=total(task, entries))
    return Summary(*counts, entries.records.tobytes(), entries.scores.tobytes())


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
    parts = [summary.totals for summary in summaries if summary.totals is not None]
    if not parts and len(records) + len(scores) <= LOOSE_BYTES:
        return Summary(*counts, records, scores)
    if records:
        parts.append(_merge_in_turn(_fold(task, records, scores)))
    return Summary(*counts, totals=_merge_in_turn(iter(parts)))


def totals_of(task: Task, summary: Summary) -> Totals:
    return summary.totals or _merge_in_turn(_fold(task, summary.loose_records, summary.loose_scores))


def folded(task: Task, summary: Summary) -> Summary:
    """The same summary, quicker to read many times."""
    return replace(summary, loose_records=b"", loose_scores=b"", totals=totals_of(task, summary))


def _block_rows(task: Task, *, scored: bool) -> int:
    """Working in blocks bounds the memory, however many rows and classes there are."""
    wide = scored or task.kind == "multilabel"
    return min(_BLOCK_ROWS, max(1, _BLOCK_CELLS // task.columns)) if wide else _BLOCK_ROWS


def _fold(task: Task, packed_records: bytes, packed_scores: bytes) -> Iterator[Totals]:
    records = np.frombuffer(packed_records, record_type(task))
    scores = np.frombuffer(packed_scores).reshape(-1, task.columns)
    step = _block_rows(task, scored=bool(packed_scores))
    for start in range(0, len(records), step):
        block = records[start : start + step]
        scored = np.count_nonzero(block["scored"])
        yield total(task, Entries(block, scores[:scored]))
        scores = scores[scored:]


def _merge_in_turn(parts: Iterator[Totals]) -> Totals:
    merged = next(parts, None) or Totals()
    while some := list(islice(parts, _MERGED_AT_ONCE)):
        merged = merge_totals([merged, *some])
    return merged
