"""Readings as bounded signals, each of whose means says one thing about the data."""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Ints
from robust_agent.drift.reference.cells import (
    Scale,
    Scales,
    Scores,
    Vocabulary,
    cut_lines,
    fit_scale,
    fit_vocabulary,
    on_grid,
    place_scores,
)
from robust_agent.drift.reference.partners import Partners, fit_partners
from robust_agent.drift.reference.readings import FAULTS, Line, Lines, Readings

FAR = 60
"""Rows this far apart share only what moves slowly. Encoding looks back no further."""
RATES = ("beyond", "stuck", "unseen", "repeated", *FAULTS)
"""Signals that flag a row. The others are centred on the reference, and zero where a value is missing."""
SHAPE = ("place", "spread", "share", "beyond", "stuck", "repeated")
"""Those of one line make one change."""
TEXTURES = 6
PAIRS, NEAR_STEPS, FAR_PAIRS, FAR_STEPS, SUMS, SQUARES = range(TEXTURES)
"""A line's texture: how much it differs from the row before and from one `FAR` back, and its moments."""

_MOST_SHARES = 32
_STUCK_LAGS = (2, 3, 5, 8, 13, 21)
_VALUES_AT_ONCE = 1 << 21


class Signal(NamedTuple):
    aspect: str
    line: Line
    number: int
    """The line's place among the numbers and then the categories; for a fault, among the faults."""
    part: int = 0
    """A share's slot, or a dependence's place among the partners."""


class Shares(msgspec.Struct, frozen=True, array_like=True, dict=True):
    vocabulary: Vocabulary
    expected: Floats
    """Of each common value, and of the rare ones together."""

    @cached_property
    def table(self) -> Scores:
        """Signals by slots: each share's, then the flag for unseen values."""
        count = len(self.expected)
        table = np.zeros((count + 1, count + 2), np.float32)
        table[:count, :count] = on_grid(np.eye(count) - self.expected[:, None], 4096)
        table[count, self.vocabulary.unseen_slot] = 1
        return table


class Encoder(msgspec.Struct, frozen=True, dict=True):
    lines: Lines
    scales: list[Scale]
    shares: list[Shares]
    partners: Partners

    @cached_property
    def signals(self) -> list[Signal]:
        """In the order in which `encode` gives them."""
        numbers = self.lines.numbers
        found = [
            Signal(aspect, line, number)
            for aspect in ("place", "spread", "beyond", "stuck")
            for number, line in enumerate(numbers)
        ]
        found += [
            Signal("dependence", numbers[i], i, part) for part, i in enumerate(self.partners.lines.tolist())
        ]
        for number, (line, shares) in enumerate(
            zip(self.lines.categories, self.shares, strict=True), len(numbers)
        ):
            found += [Signal("share", line, number, slot) for slot in range(len(shares.expected))]
            found += [Signal("unseen", line, number), Signal("repeated", line, number)]
        return found + [
            Signal(fault, line, i) for fault in FAULTS for i, line in enumerate(self.lines.faults)
        ]

    @cached_property
    def line_numbers(self) -> Ints:
        return np.array([0 if signal.aspect in FAULTS else signal.number for signal in self.signals])

    @cached_property
    def sources(self) -> Ints:
        """Each signal's line, where the lines of faults follow the numbers and the categories."""
        return np.array([it.number + self.line_count * (it.aspect in FAULTS) for it in self.signals])

    @property
    def parents(self) -> Ints:
        """For a spread or a dependence, its line's place; for any other signal, itself."""
        return np.where(self.having("spread", "dependence"), self.line_numbers, np.arange(len(self.signals)))

    @property
    def line_count(self) -> int:
        return len(self.scales) + len(self.shares)

    @property
    def rows_at_once(self) -> int:
        return min(4000, self.rows_at_most)

    @property
    def rows_at_most(self) -> int:
        """For a stream, where each piece has a fixed cost."""
        return min(26_000, max(800, _VALUES_AT_ONCE // len(self.signals)))

    def having(self, *aspects: str) -> Flags:
        if (found := self._having.get(aspects)) is None:
            found = self._having[aspects] = np.array([signal.aspect in aspects for signal in self.signals])
        return found.copy()

    @cached_property
    def _having(self) -> dict[tuple[str, ...], Flags]:
        return {}

    def encode(self, readings: Readings) -> Scores:
        """Signals by rows."""
        return self.encode_after(0, readings, textured=False)[0]

    def encode_after(self, context: int, readings: Readings, *, textured: bool) -> tuple[Scores, Scores]:
        """Signals by rows, and textures (or none) by lines by rows, less the first `context` rows."""
        size, count = len(readings), len(self.scales)
        signals = np.empty((len(self.signals), size), np.float32)
        textures = np.zeros((TEXTURES * textured, self.line_count, size), np.float32)
        at = 4 * count + len(self.partners.lines)
        self._encode_numbers(readings.numbers, signals[:at], textures[:, :count])
        for line, shares in enumerate(self.shares):
            stop = at + len(shares.expected) + 2
            _encode_categories(readings.category(line), shares, signals[at:stop], textures[:, count + line])
            at = stop
        signals[at:] = 0
        if len(faulty := np.flatnonzero(readings.faults.any(axis=1))):
            codes = np.arange(1, len(FAULTS) + 1, dtype=np.uint8)[:, None, None]
            signals[at:].reshape(len(FAULTS), -1, size)[:, faulty] = readings.faults[faulty] == codes
        return signals[:, context:], textures[:, :, context:]

    def _encode_numbers(self, numbers: Floats, signals: Scores, textures: Scores) -> None:
        count = len(numbers)
        place, spread, beyond, stuck = signals[: 4 * count].reshape(4, *numbers.shape)
        present, repeats = np.isfinite(numbers), _repeats(numbers)
        scales = self._joined
        cells = cut_lines(numbers, scales.edges)
        places = cells + scales.starts
        scales.place.take(places, out=place, mode="clip")
        scales.spread.take(places, out=spread, mode="clip")
        beyond[:] = (numbers < scales.lowest) | (numbers > scales.highest)
        for line in np.flatnonzero(repeats.any(axis=1)).tolist():
            repeats[line] &= scales.can_stick.take(places[line])
        stuck[:] = repeats
        if not present.all():
            signals[: 4 * count].reshape(4, *numbers.shape)[...] *= present
        signals[4 * count :] = self.partners.products(place, present)
        if len(textures):  # Scores that sit at an end of the scale, or stuck, would pass for smooth ones.
            _number_textures(place, (cells > 0) & (cells < scales.last) & ~repeats, textures)

    @cached_property
    def _joined(self) -> Scales:
        return Scales(self.scales)


def _repeats(numbers: Floats) -> Flags:
    repeats = np.zeros(numbers.shape, bool)
    np.equal(numbers[:, 1:], numbers[:, :-1], out=repeats[:, 1:])
    for lag in _STUCK_LAGS:
        if not repeats.any():
            break
        repeats[:, :lag] = False
        repeats[:, lag:] &= numbers[:, lag:] == numbers[:, :-lag]
    return repeats


def _number_textures(place: Scores, usable: Flags, textures: Scores) -> None:
    for lag, pairs in ((1, PAIRS), (FAR, FAR_PAIRS)):
        both, steps = textures[pairs, :, lag:], textures[pairs + 1, :, lag:]
        both[:] = usable[:, lag:] & usable[:, :-lag]
        np.subtract(place[:, lag:], place[:, :-lag], out=steps)
        steps *= steps
        steps *= both
    np.multiply(place, textures[PAIRS], out=textures[SUMS])
    np.square(textures[SUMS], out=textures[SQUARES])


def _encode_categories(column: Categories, shares: Shares, signals: Scores, textures: Scores) -> None:
    words, codes = shares.vocabulary, column.codes
    slots = words.slots(column)
    if words.open_ended:
        slots[slots == words.unseen_slot] = words.rare_slot
    shares.table.take(slots, axis=1, out=signals[:-1], mode="clip")
    # Rare values have no share of their own, but one that takes over keeps meeting itself.
    signals[-1, :FAR] = 0
    signals[-1, FAR:] = (codes[FAR:] == codes[:-FAR]) & (slots[FAR:] == words.rare_slot)
    known = slots < words.unseen_slot
    for lag, pairs in ((1, PAIRS), (FAR, FAR_PAIRS)) if len(textures) else ():
        both = textures[pairs, lag:] = known[lag:] & known[:-lag]
        textures[pairs + 1, lag:] = both & (codes[lag:] != codes[:-lag])


def fit_encoder(lines: Lines, reference: Readings) -> Encoder:
    scales = [fit_scale(values) for values in reference.numbers]
    shares = []
    for line in range(len(lines.categories)):
        words = fit_vocabulary(reference.category(line), _MOST_SHARES)
        counts = np.bincount(words.slots(reference.category(line)), minlength=words.unseen_slot)[
            : words.unseen_slot
        ]
        shares.append(Shares(words, counts / max(1, counts.sum())))
    some = reference.numbers[:, :: 1 + len(reference) // 25_000]
    scores = np.array([place_scores(*pair) for pair in zip(scales, some, strict=True)], np.float32).reshape(
        some.shape
    )
    eligible = np.array([line.kind == "input" and line.role == "number" for line in lines.numbers], bool)
    return Encoder(lines, scales, shares, fit_partners(scores, np.isfinite(some), eligible))
