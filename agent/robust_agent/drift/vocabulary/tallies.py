"""How many rows have each word. Tallies merge in any order, and have a bounded size."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Ints, Selection
from robust_agent.features.words import Keys, Sources, look_up, may_name

MOST_WORDS = 4_096
_MOST_NAMES = 100
_SPELL_ROWS = 10
WHOLE = 64
"""A row's parts. They are whole numbers, so that their sums are exact."""


class Tally(msgspec.Struct, frozen=True, array_like=True):
    rows: int
    """That have a text."""
    keys: Keys
    """Rising."""
    counts: NDArray[np.uint32]
    spells: NDArray[np.uint32]
    """The same, but that rows which come together may count as one."""
    parts: NDArray[np.float32]
    """Each row shares `WHOLE` among its rare words."""
    sources: Sources
    names: dict[int, str] = {}

    def of(self, keys: Keys, values: NDArray[np.generic] | None = None) -> NDArray[np.float64]:
        """The counts of these words, or other `values` of theirs; 0 for those that it lacks."""
        places, found = look_up(self.keys, keys)
        picked = np.zeros(len(keys))
        picked[found] = (self.counts if values is None else values)[places[found]]
        return picked

    def nameable(self) -> Flags:
        return may_name(self.counts.astype(np.int64), self.sources)

    def only(self, kept: Flags) -> "Tally":
        keys = self.keys[kept]
        names = (
            {key: self.names[key] for key in sorted(self.names.keys() & keys.tolist())} if self.names else {}
        )
        columns = self.counts[kept], self.spells[kept], self.parts[kept], self.sources[kept]
        return Tally(self.rows, keys, *columns, names)

    def bounded(self, most: int = MOST_WORDS, names: int = _MOST_NAMES) -> "Tally":
        """Without its rarest words. Later sums of those are lower bounds."""
        tally = self
        if len(self.keys) > most:
            kept = np.zeros(len(self.keys), bool)
            kept[np.argsort(~self.counts, kind="stable")[:most]] = True
            tally = self.only(kept)
        if len(tally.names) > names:
            keys = np.array(sorted(tally.names), np.uint32)
            commonest = keys[np.argsort(-tally.of(keys), kind="stable")[:names]].tolist()
            tally = msgspec.structs.replace(tally, names={key: tally.names[key] for key in sorted(commonest)})
        return tally


def merged(tallies: Sequence[Tally]) -> Tally:
    if len(tallies) == 1:
        return tallies[0]
    keys = np.concatenate([it.keys for it in tallies])
    order, starts = _runs(keys)
    return Tally(
        sum(it.rows for it in tallies),
        keys[order[starts]],
        np.add.reduceat(np.concatenate([it.counts for it in tallies])[order], starts, dtype=np.uint32),
        np.add.reduceat(np.concatenate([it.spells for it in tallies])[order], starts, dtype=np.uint32),
        np.add.reduceat(np.concatenate([it.parts for it in tallies])[order], starts),
        np.bitwise_or.reduceat(np.concatenate([it.sources for it in tallies])[order], starts),
        dict(sorted(pair for it in tallies for pair in it.names.items())),
    )


def _runs(keys: Keys) -> tuple[Ints, Ints]:
    """The keys' stable order, and where each starts in it. Sorting with the place is quicker than argsort."""
    ordered = np.sort(keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64))
    keys, first = (ordered >> np.uint64(32)).astype(np.uint32), np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return (ordered & np.uint64(0xFFFFFFFF)).astype(np.int64), first.nonzero()[0]


class Marked(msgspec.Struct, frozen=True, array_like=True):
    """Rows' words, ready to be tallied by any selection."""

    sources: Sources
    starts: Ints
    """Of each row in `keys` and `parts`, and then their end."""
    keys: Keys
    parts: NDArray[np.uint8]
    names: dict[int, str]
    """Of words that the reference does not name, and that these rows may."""

    def __getitem__(self, rows: Selection) -> "Marked":
        if isinstance(rows, slice):
            first, last, _ = rows.indices(len(self.sources))
            starts = self.starts[first : last + 1]
            own: Selection = slice(starts[0], starts[-1])
            starts = starts - starts[0]
        else:
            sizes = np.diff(self.starts)[rows]
            starts = np.append(0, sizes.cumsum())
            own = np.arange(starts[-1]) + np.repeat(self.starts[:-1][rows] - starts[:-1], sizes)
        return Marked(self.sources[rows], starts, self.keys[own], self.parts[own], self.names)

    @property
    def rows(self) -> Ints:
        """Each key's."""
        return np.repeat(np.arange(len(self.sources)), np.diff(self.starts))

    def tally(self, *, named: bool = True, in_order: bool = False) -> Tally:
        """`in_order`: of time, so that neighbours may be one conversation."""
        order, starts = _runs(self.keys)
        rows, keys = self.rows[order], self.keys[order[starts]]
        spells = counts = np.diff(starts, append=len(order)).astype(np.uint32)
        if in_order:
            fresh = np.diff(rows, prepend=0) > _SPELL_ROWS
            fresh[starts] = True
            spells = np.add.reduceat(fresh, starts, dtype=np.uint32)
        shown = sorted(self.names.keys() & keys.tolist()) if named and self.names else ()
        return Tally(
            int(np.count_nonzero(self.sources)),
            keys,
            counts,
            spells,
            np.add.reduceat(self.parts[order], starts, dtype=np.float32),
            np.bitwise_or.reduceat(self.sources[rows], starts),
            {key: self.names[key] for key in shown},
        )


def in_a_row(parts: Sequence[Marked]) -> Marked:
    sizes = np.concatenate([[0], *(np.diff(it.starts) for it in parts)])
    sources, keys, shares = (
        np.concatenate(its) for its in zip(*((it.sources, it.keys, it.parts) for it in parts), strict=True)
    )
    return Marked(
        sources, sizes.cumsum(), keys, shares, {key: word for it in parts for key, word in it.names.items()}
    )
