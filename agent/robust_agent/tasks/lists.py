"""Lists of items as arrays, and how well one list ranks the items of another."""

from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.values.cells import as_text, decoded
from robust_agent.values.items import inner_items

LIST = np.dtype([("keys", object), ("grades", object), ("first", object), ("length", np.int64)])
"""As bytes, a hash of each of a row's items, and any grades; then its first item, and how many it has.

Bytes let rows of any lengths be selected as numpy selects them, and be joined again in one call. The hashes
are never stored, so they may differ between releases of polars.
"""
MEASURES = ("ndcg", "mrr", "hit_rate", "precision", "recall")
NDCG = 0
_ROW_BITS = 11
"""So many rows are matched at once, within the processor's cache."""
_ROW_SHIFT = np.uint64(64 - _ROW_BITS)


def to_lists(stored: pl.Series, most: int | None = None) -> tuple[NDArray[Any], Flags]:
    """Of predictions, only the first `most` items get keys. With None they are outcomes, and get grades."""
    text = as_text(stored).fill_null("")
    listed, graded = (text.str.starts_with(start).to_numpy() for start in ('["', '{"'))
    keys, grades, first = (np.full(len(text), empty, object) for empty in (b"", b"", ""))
    length = np.zeros(len(text), np.int64)
    if listed.any():
        items = inner_items(text.filter(listed))
        length[listed] = items.list.len().to_numpy()
        if most is not None:
            first[listed] = _firsts(items)
            items = items.list.head(most) if length.max() > most else items
        sizes = length[listed].clip(max=most)
        keys[listed] = _by_row(items.explode().hash().to_numpy(), sizes)
        if most is None:
            ones = {size: np.ones(size).tobytes() for size in np.unique(sizes).tolist()}
            grades[listed] = np.fromiter(map(ones.__getitem__, sizes.tolist()), object, len(sizes))
    if graded.any():
        parts = text.filter(graded).str.strip_prefix('{"').str.split('"')
        flat, sizes = parts.explode(), parts.list.len().to_numpy().astype(np.int64) // 2
        given = flat.gather_every(2, 1).str.slice(1).str.head(-1).cast(pl.Float64, strict=False)
        keys[graded], length[graded] = _by_row(flat.gather_every(2).hash().to_numpy(), sizes), sizes
        grades[graded] = _by_row(given.fill_null(0).to_numpy(), sizes)
    lists = np.zeros(len(text), LIST)
    lists["keys"], lists["grades"], lists["first"], lists["length"] = keys, grades, first, length
    return lists, listed | graded | (text == "[]").to_numpy()


def _by_row(values: NDArray[Any], sizes: Ints) -> NDArray[np.object_]:
    packed, starts = np.empty(len(sizes), object), sizes.cumsum() - sizes
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        rows = np.flatnonzero(sizes == size)
        alike = values if len(rows) == len(sizes) else sliding_window_view(values, size)[starts[rows]]
        packed[rows] = np.ascontiguousarray(alike).view(f"V{8 * size}").ravel().astype(object)
    return packed


def _firsts(items: pl.Series) -> NDArray[np.object_]:
    first = items.list.first()
    escaped = first.filter(first.str.contains("\\", literal=True)).unique().to_list()
    return (first.replace({its: decoded(f'"{its}"') for its in escaped}) if escaped else first).to_numpy()


def measures(shown: NDArray[Any], relevant: NDArray[Any], k: int) -> Floats:
    """MEASURES by rows, as trec_eval has them. `shown` has no more than `k` keys to a row."""
    step = 1 << _ROW_BITS
    parts = (slice(at, at + step) for at in range(0, len(shown) or 1, step))
    return np.hstack([_measures(shown[part], relevant[part], k) for part in parts])


def _measures(shown: NDArray[Any], relevant: NDArray[Any], k: int) -> Floats:
    size, rank_mask = len(shown), np.uint64((1 << k.bit_length()) - 1)
    sizes = shown["length"].clip(max=k)
    places = _places(sizes)
    # One number holds a row, an item and its rank, so that a search finds the item's best rank.
    ranked = np.sort((_in_rows(shown, sizes) & ~rank_mask) | places.view(np.uint64))
    sought, grades = _relevant(relevant, rank_mask)
    found = np.append(ranked, ~np.uint64(0))[np.searchsorted(ranked, sought)] - sought
    owner, hit = (sought >> _ROW_SHIFT).view(np.int64), np.flatnonzero(found < k)
    row, rank = owner[hit], found[hit].view(np.int64)
    counts, hits = np.bincount(owner, minlength=size), np.bincount(row, minlength=size)
    discount = np.append(1 / np.log2(np.arange(k) + 2), 0)
    gain = np.bincount(row, grades[hit] * discount[rank], size)
    ideal = np.bincount(owner, _best_first(grades, owner) * discount[_places(counts).clip(max=k)], size)
    ndcg = gain / np.where(ideal > 0, ideal, 1)
    ndcg[ndcg > 1 - 1e-13] = 1  # The two were summed in different orders.
    first = np.full(size, np.inf)
    np.minimum.at(first, row, rank + 1.0)
    return np.array([ndcg, 1 / first, hits > 0, hits / k, hits / counts.clip(1)])


def _in_rows(lists: NDArray[Any], sizes: Ints) -> NDArray[np.uint64]:
    """Each key, with its row's number in its highest bits."""
    keys = np.frombuffer(b"".join(lists["keys"].tolist()), np.uint64)
    rows = np.repeat(np.arange(len(lists), dtype=np.uint64) << _ROW_SHIFT, sizes)
    return np.asarray(rows | (keys >> np.uint64(_ROW_BITS)))


def _places(sizes: Ints) -> Ints:
    return np.asarray(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes))


def _relevant(lists: NDArray[Any], rank_mask: np.uint64) -> tuple[NDArray[np.uint64], Floats]:
    """Each item once, in the order of the keys, and its highest grade, if that is above 0."""
    keys = _in_rows(lists, lists["length"]) & ~rank_mask
    grades, order = np.frombuffer(b"".join(lists["grades"].tolist())), np.argsort(keys)
    keys, grades = keys[order], grades[order]
    if (keys[1:] == keys[:-1]).any():
        keys, starts = np.unique(keys, return_index=True)
        grades = np.maximum.reduceat(grades, starts)
    return (keys, grades) if (positive := grades > 0).all() else (keys[positive], grades[positive])


def _best_first(grades: Floats, owner: Ints) -> Floats:
    if (grades == 1).all():
        return grades
    # Positive floats are in the order of their bits.
    falling = ~grades.view(np.uint64) >> np.uint64(_ROW_BITS)
    return grades[np.argsort((owner.view(np.uint64) << _ROW_SHIFT) | falling)]
