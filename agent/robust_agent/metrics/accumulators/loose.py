"""A few rows as bytes, cut down to what accumulators read. One that is added later can still read them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Ints, Rows
from robust_agent.metrics.accumulators.latency import as_kept
from robust_agent.metrics.accumulators.moments import GROUPS
from robust_agent.metrics.accumulators.totals import UNRECORDED, Batch, groups_of
from robust_agent.tasks import Task

FURTHER_COLUMNS = {
    "confidence": np.nan,
    "weight": 1.0,
    "presumed_wrong": 0.0,
    "shares_outcome": 0.0,
    "outside": 0.0,
}
"""Fields of `Rows` that are kept by name beside the records, and the value of a row that was kept without."""
_OWN = "own "
"""Starts the name under which one of `Rows.own` is kept."""
_NO_DOMAIN = -1


@cache
def record_type(task: Task) -> np.dtype[Any] | None:
    """Stored days hold it, so it never changes: a new field goes in FURTHER_COLUMNS.

    None if answers are neither numbers nor classes, and so have no fixed width.
    """
    if not (task.numeric or task.exclusive or task.per_class):
        return None
    answer: Any = ("?", (len(task.classes),))
    if task.numeric or task.exclusive:
        answer = "<f8" if task.numeric else np.min_scalar_type(len(task.classes))
    flags = [(name, "?") for name in ("served", "answered", "labelled", "censored", "failed", "scored")]
    numbers = [("in_domain", "i1"), ("group", "u1"), ("latency", "<f4")]
    return np.dtype([*flags, *numbers, ("predicted", answer), ("outcome", answer)])


def has_scores(rows: Rows) -> Flags:
    if rows.scores is None:
        return np.zeros(len(rows), bool)
    missing = np.isnan(rows.scores)
    return np.asarray(rows.answered & ~(missing if missing.ndim == 1 else missing.any(1)))


def encode(task: Task, rows: Rows, *, served: bool) -> tuple[bytes, bytes, dict[str, bytes]]:
    """The records, the scores of those that have them, and the further columns."""
    records: NDArray[Any] = np.zeros(len(rows), record_type(task))
    scores = b""
    records["served"] = served
    for name in ("answered", "labelled", "censored", "failed", "predicted", "outcome"):
        if (column := getattr(rows, name)) is not None:
            records[name] = column
    records["in_domain"] = _NO_DOMAIN if rows.in_domain is None else rows.in_domain
    records["group"] = GROUPS if rows.unit is None else groups_of(rows)
    records["latency"] = np.nan if rows.latency is None else as_kept(rows.latency)
    if rows.scores is not None and not task.numeric:
        records["scored"] = scored = has_scores(rows)
        scores = np.asarray(rows.scores if scored.all() else rows.scores[scored], float).tobytes()
    further = {name: its for name in FURTHER_COLUMNS if (its := getattr(rows, name)) is not None}
    further |= {_OWN + tag: its for tag, its in rows.own.items()}
    return records.tobytes(), scores, {name: its.astype(float).tobytes() for name, its in further.items()}


def answers(task: Task, kept: Sequence[tuple[bytes, dict[str, bytes]]]) -> tuple[Ints, Rows]:
    """The rows of several sets of records and further columns, without scores, and the set of each row."""
    sets = [np.frombuffer(packed, record_type(task)) for packed, _ in kept]
    records: NDArray[Any] = np.frombuffer(b"".join(packed for packed, _ in kept), record_type(task))
    further: dict[str, Any] = {
        name: np.frombuffer(
            b"".join(column(its, name, len(rows)) for rows, (_, its) in zip(sets, kept, strict=True))
        )
        for name in {name for _, its in kept for name in its if name in FURTHER_COLUMNS}
    }
    further |= {name: records[name] for name in ("predicted", "answered", "outcome", "labelled")}
    return np.repeat(np.arange(len(sets)), list(map(len, sets))), Rows(**further)


def size(further: dict[str, bytes]) -> int:
    """Without the columns of own metrics, whose totals would grow too."""
    return sum(len(its) for name, its in further.items() if name in FURTHER_COLUMNS)


def column(further: dict[str, bytes], name: str, rows: int) -> bytes:
    return further.get(name) or np.full(rows, FURTHER_COLUMNS.get(name, UNRECORDED)).tobytes()


def decode(
    task: Task, packed: bytes, packed_scores: bytes, further: dict[str, bytes], step: int
) -> Iterator[Batch]:
    records: NDArray[Any] = np.frombuffer(packed, record_type(task))
    scores = np.frombuffer(packed_scores)
    for start in range(0, len(records), step):
        block = records[start : start + step]
        columns: dict[str, Any] = {
            name: np.ascontiguousarray(block[name]) for name in block.dtype.fields or ()
        }
        columns |= {name: np.frombuffer(its)[start : start + step] for name, its in further.items()}
        columns["own"] = {n.removeprefix(_OWN): columns.pop(n) for n in further if n.startswith(_OWN)}
        served, scored, group, domain = map(columns.pop, ("served", "scored", "group", "in_domain"))
        if (group < GROUPS).any():
            columns["unit"] = np.where(group == GROUPS, -1, group.astype(np.int64))
        if packed_scores and (count := np.count_nonzero(scored) * task.columns):
            shape = (task.columns,) if task.per_class else ()
            columns["scores"] = np.full((len(block), *shape), np.nan)
            columns["scores"][scored], scores = scores[:count].reshape(-1, *shape), scores[count:]
        if (checked := domain != _NO_DOMAIN).any():
            yield Batch(task, Rows(**columns, in_domain=domain > 0), served).where(checked)
        if not checked.all():
            yield Batch(task, Rows(**columns), served).where(~checked)
