"""Watching each text input's words: the latest blocks of rows, against the usual ones."""

import math
from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Ints, Observations
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import words_key
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import Run, split_runs
from robust_agent.drift.streams.evidence import RECOVERY_ROWS, RECOVERY_SHARE
from robust_agent.drift.vocabulary.lexicon import (
    BLOCK_ROWS,
    MOST_NAMED,
    WINDOW_ROWS,
    Lexicon,
    fit_lexicon,
)
from robust_agent.drift.vocabulary.shift import Shift, clumping, contrast_words, dispersion
from robust_agent.drift.vocabulary.tallies import Marked, Tally, in_a_row, merged
from robust_agent.drift.vocabulary.telling import changed_words, sentence, subject
from robust_agent.features.known_words import MOST_KNOWN
from robust_agent.features.words import Bag, Keys, bag_of, batches, joined

FIRST_ROWS = 2_000
"""Without a reference, so many texts stand in for it."""
_GROWS_TO = 10_000
_NEW_NORMAL_ROWS = 1_000
_WINDOWS = (1, 400, WINDOW_ROWS, 3 * WINDOW_ROWS)
"""In rows. The longest is tested at every fifth block."""
_BLOCK_WORDS = 2_048
_MOST_BLOCKS = 30
_ROWS_AT_ONCE = 8_192
_FURTHER = 2
"""A shift that grows so many times as strong is another change."""


class _Block(msgspec.Struct, frozen=True, array_like=True):
    first: int
    last: int
    tally: Tally


class _Open(msgspec.Struct):
    change: Change
    keys: Keys
    before: float
    after: float
    """The words that show it, and how many of them a text had then and has now."""
    rows: int = 0
    reword_at: int = 0
    recovery: float = 0.0
    back_since: int = 0
    back_rows: int = 0


class _StandIn(msgspec.Struct, frozen=True):
    """Texts of production, in place of a reference."""

    since: int
    until: int
    bag: Bag | None = None
    lexicon: Lexicon | None = None


class _Input(msgspec.Struct):
    """Lists, tables and arrays are replaced, and never changed in place."""

    rows: int = 0
    blocks: int = 0
    waiting: Marked | None = None
    span: tuple[int, int] | None = None
    """The rows that are in no tally yet; and the earliest and latest time of the unfinished block."""
    run: Run | None = None
    of_run: Tally | None = None
    recent: list[_Block] = []
    steps: list[float] = []
    names: dict[int, str] = {}
    open: _Open | None = None
    stand_in: _StandIn | None = None

    def drop_recent(self) -> None:
        self.waiting, self.span, self.of_run, self.recent, self.names = None, None, None, [], {}


class Vocabularies(msgspec.Struct):
    inputs: dict[str, _Input] = {}

    def forget(self, times: Ints) -> bool:
        """Drop whatever a row with one of these timestamps may be in. True if there was any."""

        def has(first: int, last: int) -> bool:
            return bool(((times >= first) & (times <= last)).any())

        dropped = False
        for its in self.inputs.values():
            spans = [(block.first, block.last) for block in its.recent] + ([its.span] if its.span else [])
            if its.stand_in and has(its.stand_in.since, its.stand_in.until):
                its.stand_in = None
            elif not any(has(*span) for span in spans):
                continue
            its.drop_recent()
            dropped = True
        return dropped


class WordWatcher:
    """`references` lacks the inputs that have no reference, or too small a one."""

    def __init__(self, references: dict[str, Lexicon], settings: Settings, state: Vocabularies) -> None:
        self._references, self._settings = references, settings
        self._inputs = {name: _copy(its) for name, its in state.inputs.items()}

    @property
    def state(self) -> Vocabularies:
        return Vocabularies({name: _copy(its) for name, its in self._inputs.items()})

    def observe(self, times: Ints, observations: Observations) -> Iterator[Change]:
        units, inputs = observations.rows.unit, observations.inputs.text
        for name in inputs:
            self._inputs.setdefault(name, _Input())
        for name, texts in inputs.items():
            its, rows = self._inputs[name], np.flatnonzero(texts.column.is_not_null().to_numpy())
            while len(rows):
                test = self._test(name)
                learned = len(its.stand_in.bag or ()) if its.stand_in else 0
                some = rows[: _ROWS_AT_ONCE if test else FIRST_ROWS - learned]
                some = some[batches(texts[some].column)[0]]
                bag = bag_of(texts[some].column, None if units is None else units[some])
                rows = rows[test.read(times[some], bag) if test else _learn(its, times[some], bag) :]
                yield from test.found if test else ()

    def settle(self) -> Iterator[Change]:
        """For a batch model: the run in progress is complete."""
        for name, its in self._inputs.items():
            if its.run and (test := self._test(name)):
                its.run = None
                test.end_block()
                yield from test.found

    def _test(self, name: str) -> "_Test | None":
        its = self._inputs[name]
        lexicon = self._references.get(name) or (its.stand_in and its.stand_in.lexicon)
        return _Test(name, its, lexicon, self._settings, len(self._inputs)) if lexicon else None


def _copy(its: _Input) -> _Input:
    return replace(its, open=its.open and replace(its.open))


def _learn(its: _Input, times: Ints, bag: Bag) -> int:
    held = its.stand_in or _StandIn(int(times[0]), int(times[0]))
    bag = joined([held.bag, bag]) if held.bag else bag
    since, until = min(held.since, int(times.min())), max(held.until, int(times.max()))
    if len(bag) < FIRST_ROWS:
        its.stand_in = _StandIn(since, until, bag.discreet())
    else:
        its.stand_in = _StandIn(since, until, None, fit_lexicon(bag.discreet()))
    return len(times)


class _Test:
    def __init__(self, name: str, its: _Input, lexicon: Lexicon, settings: Settings, inputs: int) -> None:
        self._name, self._its, self._lexicon, self._settings = name, its, lexicon, settings
        # Windows overlap: there is a fresh chance in about every 400 rows. They get a quarter of the budget.
        self._threshold = math.log(max(settings.false_alarm_rows / 400, 50) * inputs * 4)
        self.found: list[Change] = []

    def read(self, times: Ints, bag: Bag) -> int:
        """Gives the rows that it took: fewer than all if the rest are to be the new normal."""
        its, cadence, floating = self._its, self._settings.cadence, self._its.stand_in is not None
        marked = replace(self._lexicon.mark(bag), names={})  # Those depend on how rows are batched.
        spelled = dict(zip(bag.keys.tolist(), bag.spelled, strict=True))
        starts, run = split_runs(times, cadence, its.run) if cadence else (np.zeros(0, int), None)
        for number, (start, stop) in enumerate(pairwise([0, *starts.tolist(), len(times)])):
            if number:
                self.end_block()
            while start < stop and not (floating and its.stand_in is None):
                end = min(stop, start + BLOCK_ROWS - (len(its.waiting.sources) if its.waiting else 0))
                self._add(times[start:end], marked[start:end], spelled)
                start = end
            if floating and its.stand_in is None:
                its.run = None
                return start
        its.run = run
        return len(times)

    def _add(self, times: Ints, rows: Marked, spelled: dict[int, str]) -> None:
        its, (first, last) = self._its, self._its.span or (int(times[0]),) * 2
        its.span, its.rows = (
            (min(first, int(times.min())), max(last, int(times.max()))),
            its.rows + len(times),
        )
        its.waiting = in_a_row([its.waiting, rows]) if its.waiting else rows
        latest = its.waiting.tally(named=False, in_order=not self._settings.cadence)
        earlier = [its.of_run] if its.of_run else [block.tally for block in self._latest(WINDOW_ROWS)]
        window = merged([*earlier, latest])
        # A word is spelled out only now, while a row has it, and only if it is no longer rare.
        named = self._lexicon.usual.tally.names
        shown = set(window.keys[window.nameable()].tolist()).difference(named, its.names)
        if shown := shown.intersection(rows.keys.tolist()).intersection(spelled):
            its.names = dict(sorted((its.names | {key: spelled[key] for key in shown}).items()))
        if len(its.waiting.sources) == BLOCK_ROWS:
            its.waiting, its.of_run = None, window.bounded() if its.of_run else latest
            if not self._settings.cadence:
                self.end_block()

    def _latest(self, rows: int) -> list[_Block]:
        recent = self._its.recent
        sizes = np.cumsum([block.tally.rows for block in reversed(recent)])
        return recent[-1 - int(np.searchsorted(sizes, rows)) :]

    def end_block(self) -> None:
        its = self._its
        if its.span is None:
            return
        parts = [its.of_run, its.waiting and its.waiting.tally(named=False)]
        block = _Block(*its.span, merged([part for part in parts if part]).bounded(_BLOCK_WORDS))
        if its.recent and not self._settings.cadence:
            its.steps = [*its.steps[-_MOST_BLOCKS:], dispersion(its.recent[-1].tally, block.tally)]
        its.waiting = its.span = its.of_run = None
        its.recent, its.blocks = [*its.recent, block], its.blocks + 1
        self._expire()
        if its.open:
            self._follow(its.open, block)
        elif (its.steps or self._settings.cadence) and (found := self._search()):
            self._open(*found)

    def _expire(self) -> None:
        """Without a reference, rows that raised no alarm join those that stand in for it."""
        its = self._its
        kept = self._latest(_WINDOWS[-1])[-_MOST_BLOCKS:]
        gone, its.recent, usual = its.recent[: -len(kept)], kept, self._lexicon.usual
        if gone and its.stand_in and not its.open and usual.tally.rows < _GROWS_TO:
            tally = merged([usual.tally, *(block.tally for block in gone)]).bounded(MOST_KNOWN, MOST_NAMED)
            self._lexicon = replace(self._lexicon, usual=replace(usual, tally=tally))
            its.stand_in = replace(
                its.stand_in, until=max(its.stand_in.until, gone[-1].last), lexicon=self._lexicon
            )
        if its.names and not its.blocks % _MOST_BLOCKS:
            current = set(np.concatenate([block.tally.keys for block in kept]).tolist())
            its.names = {key: word for key, word in its.names.items() if key in current}

    def _shift(self, blocks: list[_Block], share: float = 1.0) -> Shift | None:
        """Rows count for less where blocks differ by more than chance, as when rows come in sessions."""
        limit = share * self._threshold * clumping(self._its.steps)
        seen = merged([block.tally for block in blocks])
        return contrast_words(self._lexicon.usual, seen, self._settings.min_shift, limit)

    def _search(self) -> tuple[Shift, list[_Block]] | None:
        sizes = _WINDOWS if self._settings.cadence or not self._its.blocks % 5 else _WINDOWS[:-1]
        windows = {len(blocks): blocks for blocks in map(self._latest, sizes)}
        found = ((self._shift(blocks), blocks) for blocks in windows.values())
        return next(((shift, blocks) for shift, blocks in found if shift), None)

    def _open(self, shift: Shift, blocks: list[_Block]) -> None:
        """It began where the most evidence for it starts."""
        its = self._its
        held = self._held(Change("", self._name, "input", 0, blocks[-1].last, None, "", 0), shift, blocks)
        evidence = np.cumsum([_evidence(held, block.tally) for block in reversed(its.recent)])
        its.recent = its.recent[-1 - int(evidence.argmax()) :]
        key = words_key(its.rows - sum(block.tally.rows for block in its.recent), self._name)
        change = replace(held.change, key=key, onset=min(its.recent[0].first, held.change.detected))
        clearer = self._shift(its.recent, 0.5)
        its.open = self._held(change, clearer or shift, its.recent if clearer else blocks)
        self.found.append(its.open.change)

    def _held(self, change: Change, shift: Shift, blocks: list[_Block], rows: int = 0) -> _Open:
        usual, names, seen = self._lexicon.usual, self._its.names, merged([block.tally for block in blocks])
        told = sentence(shift, changed_words(usual, seen, names), subject(shift, usual, names))
        rates = (float(its.of(shift.keys).sum() + 0.5) / its.rows for its in (usual.tally, seen))
        before, after = rates
        reword_at = rows + max(2 * BLOCK_ROWS, rows)
        return _Open(change.saying(told, shift.strength), shift.keys, before, after, rows, reword_at)

    def _follow(self, held: _Open, block: _Block) -> None:
        its = self._its
        if not held.recovery:
            held.back_since, held.back_rows = block.first, 0
        held.recovery = max(0.0, held.recovery - _evidence(held, block.tally))
        held.rows, held.back_rows = held.rows + block.tally.rows, held.back_rows + block.tally.rows
        if held.recovery > RECOVERY_SHARE * self._threshold and held.back_rows >= RECOVERY_ROWS:
            self._end(held, held.back_since)
            its.recent = [block for block in its.recent if block.first >= held.back_since]
        elif its.stand_in and held.rows >= _NEW_NORMAL_ROWS and not held.recovery:
            self._end(held, block.last)
            its.stand_in = None
            its.drop_recent()
        elif (shift := self._shift([block])) and shift.strength > _FURTHER * held.change.strength + 0.3:
            self._end(held, block.first)
            its.recent = [block]
            self._open(shift, [block])
        elif held.rows >= held.reword_at and not held.recovery and (shift := self._shift(its.recent, 0.5)):
            its.open = self._held(held.change, shift, its.recent, held.rows)
            self.found.append(its.open.change)

    def _end(self, held: _Open, ended: int) -> None:
        self._its.open = None
        self.found.append(replace(held.change, ended=max(ended, held.change.detected)))


def _evidence(held: _Open, tally: Tally) -> float:
    """That these rows have its words as often as the changed ones, and not as the usual: Poisson's ratio.

    The two rates are drawn together, since the words were picked for how far apart they are.
    """
    before, after = (4 * held.before + held.after) / 5, (held.before + 4 * held.after) / 5
    return float(tally.of(held.keys).sum()) * math.log(after / before) - tally.rows * (after - before)
