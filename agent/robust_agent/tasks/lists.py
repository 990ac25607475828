"""Lists of items as arrays, and how well one list ranks the items of another."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.values.cells import as_text, decoded
from robust_agent.values.items import inner_items

LIST = np.dtype([("entries", object), ("first", object), ("length", np.int64)])
"""A row's entries as bytes, its first item, and how many items it has.

Bytes let rows of any lengths be selected as numpy selects them, and be joined again in one call.
"""
_ENTRY = np.dtype([("key", np.uint64), ("grade", np.float64)])
"""The key is a hash of the item. It is never stored, so it may differ between releases of polars."""
MEASURES = ("ndcg", "mrr", "hit_rate", "precision", "recall")
NDCG = 0
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AT_ONCE = 4096
"""Their entries are sorted within the processor's cache."""


def to_lists(stored: pl.Series, most: int | None = None) -> tuple[NDArray[Any], Flags]:
    """Only the first `most` of a row's items become entries."""
    text = as_text(stored)
    graded = text.str.starts_with('{"').fill_null(False).to_numpy()
    known = graded | text.str.contains(r'^\[(?:"|\]$)').fill_null(False).to_numpy()
    lists = np.empty(len(text), LIST)
    lists[:] = b"", "", 0
    if (listed := known & ~graded & (text != "[]").fill_null(False).to_numpy()).any():
        items = inner_items(text.filter(listed))
        lists["length"][listed], lists["first"][listed] = items.list.len(), _firsts(items)
        lists["entries"][listed] = _packed(items if most is None else items.list.head(most), 1.0)
    if graded.any():
        parts = text.filter(graded).str.split('"')
        items = parts.list.gather_every(2, 1)
        grades = parts.list.gather_every(2, 2).explode().str.strip_chars(":,}").cast(pl.Float64, strict=False)
        lists["length"][graded] = items.list.len()
        lists["entries"][graded] = _packed(items, grades.fill_null(0).to_numpy())
    return lists, known


def _packed(items: pl.Series, grades: Floats | float) -> NDArray[np.object_]:
    sizes = items.list.len().to_numpy().astype(np.int64)
    entries = np.empty(sizes.sum(), _ENTRY)
    entries["key"], entries["grade"] = items.explode().hash().to_numpy(), grades
    data, ends = entries.tobytes(), (sizes.cumsum() * _ENTRY.itemsize).tolist()
    return np.fromiter(map(data.__getitem__, map(slice, [0, *ends], ends)), object, len(ends))


def _unpacked(lists: NDArray[Any]) -> tuple[NDArray[Any], Ints, Ints]:
    """The entries, and the row of each and its place there."""
    packed = lists["entries"].tolist()
    sizes = np.fromiter(map(len, packed), np.int64, len(packed)) // _ENTRY.itemsize
    row = np.repeat(np.arange(len(packed)), sizes)
    return np.frombuffer(b"".join(packed), _ENTRY), row, np.arange(len(row)) - (sizes.cumsum() - sizes)[row]


def measures(shown: NDArray[Any], relevant: NDArray[Any], k: int) -> Floats:
    """MEASURES by rows, as trec_eval has them. `shown` has no more than `k` entries to a row."""
    parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(shown) or 1, _ROWS_AT_ONCE))
    return np.hstack([_measures(shown[part], relevant[part], k) for part in parts])


def _measures(shown: NDArray[Any], relevant: NDArray[Any], k: int) -> Floats:
    size, (items, row, rank), (wanted, owner, place) = len(shown), _unpacked(shown), _unpacked(relevant)
    keys, sought = (
        its["key"] + rows.astype(np.uint64) * _MIXER for its, rows in ((items, row), (wanted, owner))
    )
    # Each relevant item's best rank, so that one which is shown again earns nothing more.
    best, order = np.full(len(sought), k), np.argsort(sought)
    if len(sought):
        match = order[np.searchsorted(sought[order], keys).clip(max=len(sought) - 1)]
        hit = np.flatnonzero(sought[match] == keys)
        np.minimum.at(best, match[hit], rank[hit])
    grades, found = wanted["grade"], np.flatnonzero(best < k)
    found = found[np.lexsort((best[found], owner[found]))]  # summed as the ideal is, to equal it exactly
    gain = np.bincount(owner[found], grades[found] / np.log2(best[found] + 2), size)
    best_first = grades if (grades == 1).all() else grades[np.lexsort((-grades, owner))]
    ideal = np.bincount(owner, best_first / np.log2(place + 2) * (place < k), size)
    hits, first = np.bincount(owner[found], minlength=size), np.full(size, np.inf)
    np.minimum.at(first, owner[found], best[found] + 1.0)
    ndcg = np.minimum(gain / np.where(ideal > 0, ideal, 1), 1)
    return np.array([ndcg, 1 / first, hits > 0, hits / k, hits / np.bincount(owner, minlength=size).clip(1)])


def _firsts(items: pl.Series) -> NDArray[np.object_]:
    first = items.list.first()
    escaped = first.filter(first.str.contains("\\", literal=True)).unique().to_list()
    return (first.replace({its: decoded(f'"{its}"') for its in escaped}) if escaped else first).to_numpy()
