"""New topics in a vector: a cumulative sum of the evidence in each row's distance from its neighbours.

The other signals are judged by their mean, which a few rows far out in one tail hardly move.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.episodes.one_cause import topics_key
from robust_agent.drift.reference.tail import CELLS, NEW_TOPICS, Tail, far_rise, far_share, tally
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import BLOCK_ROWS, Run, split_runs
from robust_agent.drift.streams.evidence import FIRST_REWORDING, RECOVERY_ROWS, RECOVERY_SHARE
from robust_agent.drift.wording import percent
from robust_agent.features.neighbours import Neighbours, Vectors, as_points, long_run_variance, of_points

FIRST_ROWS = 2_000
"""Without a reference, so many vectors stand in for it."""
_NEW_NORMAL_ROWS = 1_000
_SHARE_OF_BUDGET = 1 / 4
_MOST_OF_A_BLOCK = 0.4
"""Of the evidence needed, so that one person's burst of odd questions raises no alarm."""
_MEMORY = 0.99
_PRIOR_SQUARES, _CHANCE_DISPERSION = 30.0, 1.2


class _Sum(msgspec.Struct, array_like=True):
    """Evidence, and the rows that gave it since it was last zero."""

    evidence: float = 0.0
    since: int = 0
    counts: list[int] = []

    def add(self, evidence: float, first: int, counts: Ints) -> None:
        if not self.evidence:
            self.since, self.counts = first, [0] * CELLS
        self.evidence = max(0.0, self.evidence + evidence)
        self.counts = (counts + self.counts).tolist()


class _FirstRows(msgspec.Struct):
    """Vectors of production, in place of a reference."""

    since: int
    until: int
    points: Vectors | None = None
    neighbours: Neighbours | None = None


class _Input(msgspec.Struct):
    rows: int = 0
    block: list[int] = []
    """The unfinished block's rows in each cell, and its earliest and latest timestamp."""
    first: int = 0
    last: int = 0
    run: Run | None = None
    sums: list[_Sum] = msgspec.field(default_factory=lambda: [_Sum() for _ in NEW_TOPICS])
    previous: float = 0.0
    steps: float = _PRIOR_SQUARES
    squares: float = _PRIOR_SQUARES
    """Half the squared steps between blocks' evidence, and what independent rows would make that."""
    trace: list[float] = []
    block_moves: float = 0.0
    moves: float = 0.0
    moved: float = 0.0
    """The last row's trace; the squared steps between traces, in this block and lately; and their number."""
    change: Change | None = None
    since_onset: list[int] = []
    since_alarm: int = 0
    reword_at: int = 0
    recovery: _Sum = msgspec.field(default_factory=_Sum)
    stand_in: _FirstRows | None = None

    def start_again(self) -> None:
        """From the next rows, which have another grid."""
        self.stand_in, self.block, self.trace = None, [], []
        self.block_moves = self.moves = self.moved = 0.0


class Topics(msgspec.Struct):
    inputs: dict[str, _Input] = {}

    @property
    def open(self) -> list[Change]:
        return [its.change for its in self.inputs.values() if its.change]

    def inherit(self, change: Change) -> None:
        """Keep another watcher's change open, with its words, until the rows show that it is over."""
        its = self.inputs.setdefault(change.signal, _Input())
        its.change, its.since_onset, its.reword_at = change, [0] * CELLS, _NEW_NORMAL_ROWS

    def forget(self, times: Ints) -> bool:
        """Drop the first rows if one of them may have one of these timestamps. True if it did."""
        held = [
            its
            for its in self.inputs.values()
            if its.stand_in and ((times >= its.stand_in.since) & (times <= its.stand_in.until)).any()
        ]
        for its in held:
            its.start_again()
        return bool(held)


class TopicWatcher:
    """`references` lacks the inputs that have no reference, or too small a one."""

    def __init__(self, references: dict[str, Neighbours], settings: Settings, state: Topics) -> None:
        self._references, self._settings = references, settings
        self._inputs = {name: _copy(its) for name, its in state.inputs.items()}
        self._tests: dict[str, _Test] = {}

    @property
    def state(self) -> Topics:
        return Topics({name: _copy(its) for name, its in self._inputs.items()})

    def observe(self, times: Ints, vectors: dict[str, Vectors]) -> Iterator[Change]:
        for name in vectors:
            self._inputs.setdefault(name, _Input())
        for name, values in vectors.items():
            its, start = self._inputs[name], 0
            while start < len(times):
                if test := self._test(name):
                    start += test.read(times[start:], values[start:])
                    yield from test.found()
                else:
                    start += _learn(its, times[start:], values[start:])

    def settle(self) -> Iterator[Change]:
        """For a batch model: the run in progress is complete."""
        for name, its in self._inputs.items():
            if its.run and (test := self._test(name)):
                its.run = None
                test.end_block()
                yield from test.found()

    def _test(self, name: str) -> "_Test | None":
        its = self._inputs[name]
        neighbours = self._references.get(name) or (its.stand_in and its.stand_in.neighbours)
        if not neighbours:
            return None
        if name not in self._tests or self._tests[name].neighbours is not neighbours:
            self._tests[name] = _Test(name, its, neighbours, self._settings, len(self._inputs))
        return self._tests[name]


def _copy(its: _Input) -> _Input:
    """Lists and arrays are replaced, and never changed in place."""
    return replace(its, sums=[replace(one) for one in its.sums], recovery=replace(its.recovery))


def _learn(its: _Input, times: Ints, vectors: Vectors) -> int:
    """Gives the rows that it took."""
    held = its.stand_in or _FirstRows(int(times[0]), int(times[0]))
    taken = min(len(times), FIRST_ROWS - (0 if held.points is None else len(held.points)))
    points = as_points(vectors[:taken])[0]
    if not len(points):
        return taken
    # Half precision holds any coordinate of an embedding, but not of a short vector.
    points = points.astype(np.float16 if points.shape[1] >= 128 else np.float32)
    points = points if held.points is None else np.concatenate([held.points, points])
    since, until = min(held.since, int(times[:taken].min())), max(held.until, int(times[:taken].max()))
    if len(points) < FIRST_ROWS:
        its.stand_in = _FirstRows(since, until, points)
    else:
        neighbours = of_points(points.astype(np.float32), vectors.shape[1])
        its.stand_in = _FirstRows(since, until, None, neighbours) if neighbours else None
    return taken


class _Test:
    def __init__(
        self, name: str, its: _Input, neighbours: Neighbours, settings: Settings, inputs: int
    ) -> None:
        self._name, self._its, self.neighbours, self._cadence = name, its, neighbours, settings.cadence
        self._tail = Tail(neighbours)
        # By simulation, the sums rise together, and one reaches h about once in 100 exp(h) rows.
        self._threshold = math.log(max(settings.false_alarm_rows / 100, 5) * inputs / _SHARE_OF_BUDGET)
        self._swing = 1.0 if self._cadence else _swing(self._tail, neighbours, self._threshold)
        self._found: list[Change] = []

    def found(self) -> list[Change]:
        found, self._found = self._found, []
        return found

    def read(self, times: Ints, vectors: Vectors) -> int:
        """Gives the rows that it took: fewer than all if the rest are to be the new normal."""
        its, floating = self._its, self._its.stand_in
        cells = self._tail.cells(self.neighbours.novelty(vectors))
        moves = self._moves(vectors, cells)
        if self._cadence:
            starts, run = split_runs(times, self._cadence, its.run)
        else:
            starts, run = np.arange(-its.rows % BLOCK_ROWS, len(times), BLOCK_ROWS), None
        for start, stop in pairwise([0, *starts.tolist(), len(times)]):
            if stop > start:
                self._add(times[start:stop], cells[start:stop])
                its.block_moves += float(moves[start:stop].sum())
            if stop < len(times) or (not self._cadence and its.rows % BLOCK_ROWS == 0):
                self.end_block()
                if its.stand_in is not floating:
                    its.run = None
                    return stop
        its.run = run
        return len(times)

    def _moves(self, vectors: Vectors, cells: Ints) -> Floats:
        """Each row's squared step from the one before. They are whole numbers, so their sums are exact."""
        its, moves, known = self._its, np.zeros(len(cells)), cells < CELLS
        if not self._cadence and known.any():
            traces = self.neighbours.traces(vectors).astype(np.float64)
            moves[known] = np.square(np.diff(traces, axis=0, prepend=[its.trace or traces[0]])).sum(axis=1)
            its.trace = traces[-1].tolist()
        return moves

    def _add(self, times: Ints, cells: Ints) -> None:
        its, first, last = self._its, int(times.min()), int(times.max())
        its.first, its.last = (min(its.first, first), max(its.last, last)) if its.block else (first, last)
        its.block = (tally(cells) + (its.block or 0)).tolist()
        its.rows += len(cells)

    def end_block(self) -> None:
        its = self._its
        counts, its.block = np.array(its.block), []
        if not counts.any():
            return
        evidence = self._weighed(counts)
        if its.change:
            self._follow(its.change, counts, max(evidence))
            return
        for total, step in zip(its.sums, evidence, strict=True):
            total.add(step, its.first, counts)
        if (best := max(its.sums, key=lambda total: total.evidence)).evidence > self._threshold:
            key = topics_key(max(0, its.rows - sum(best.counts)), self._name)
            its.since_onset, its.since_alarm, its.sums = best.counts, 0, [_Sum() for _ in NEW_TOPICS]
            self._word(Change(key, self._name, "input", min(best.since, its.last), its.last, None, "", 0))

    def _weighed(self, counts: Ints) -> list[float]:
        """Rows count for less if each is like the last, or strangers come in clumps.

        A lasting change makes one step, and so is no clump.
        """
        its, evidence = self._its, counts @ self._tail.evidence
        if self._cadence:
            return [float(step) for step in evidence]
        most = _MOST_OF_A_BLOCK * self._threshold
        its.moves, its.block_moves = _MEMORY * its.moves + its.block_moves, 0.0
        its.moved = _MEMORY * its.moved + int(counts.sum()) * len(its.trace)
        gliding = long_run_variance(its.moves / its.moved, self.neighbours.trace_variance)
        dispersion = max(self._swing, gliding, its.steps / its.squares / _CHANCE_DISPERSION)
        latest = min(float(evidence[0]), most)
        its.steps += (latest - its.previous) ** 2 / 2
        its.squares += float(counts @ self._tail.evidence[:, 0] ** 2)
        its.previous = latest
        return [min(float(step) / dispersion, most) for step in evidence]

    def _follow(self, change: Change, counts: Ints, evidence: float) -> None:
        its = self._its
        its.since_onset, its.since_alarm = (
            (counts + its.since_onset).tolist(),
            its.since_alarm + int(counts.sum()),
        )
        its.recovery.add(-evidence, its.first, counts)
        back = its.recovery
        if back.evidence > RECOVERY_SHARE * self._threshold and sum(back.counts) >= RECOVERY_ROWS:
            self._end(change, back.since)
        elif its.stand_in and its.since_alarm >= _NEW_NORMAL_ROWS:
            its.start_again()
            self._end(change, its.last)
        elif its.since_alarm >= its.reword_at and not back.evidence:
            self._word(change)

    def _word(self, change: Change) -> None:
        its = self._its
        usual, counts = self._tail.usual, np.array(its.since_onset)
        among = "earlier rows" if its.stand_in else "the reference"
        before, after = percent(far_share(usual)), percent(far_share(counts))
        text = f"unlike anything in {among} in {after} of rows (was {before})"
        its.change = change.saying(Told(text, Facts(of_rows=True)), abs(far_rise(usual, counts)))
        its.reword_at = its.since_alarm + max(FIRST_REWORDING, its.since_alarm)
        self._found.append(its.change)

    def _end(self, change: Change, ended: int) -> None:
        self._its.change, self._its.recovery = None, _Sum()
        self._found.append(replace(change, ended=max(ended, change.detected)))


def _swing(tail: Tail, neighbours: Neighbours, threshold: float) -> float:
    """Where the reference has odd hours, an alarm takes twice the evidence that it gave against itself."""
    if not neighbours.dated:
        return 1.0
    path: Floats = tail.evidence[tail.cells(neighbours.usual.astype(np.float64))].cumsum(axis=0)
    record = float((path - np.minimum.accumulate(path).clip(max=0)).max())
    by_chance = math.log(len(path))
    return max(1.0, 2 * record * neighbours.thinning / threshold) if record > by_chance else 1.0
