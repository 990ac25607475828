"""What is summed by day. Each row's values lie between 0 and 1."""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.daily.tallies import Entries, Tally
from robust_agent.drift.episodes import facts
from robust_agent.drift.episodes.facts import Told
from robust_agent.drift.reference.cells import Vocabulary, cut
from robust_agent.drift.reference.readings import Line, Readings
from robust_agent.drift.reference.signals import Encoder
from robust_agent.drift.wording import quoted

_MOST_CLASSES = 1000
_LARGE_ERROR = 3
"""Times the reference's 90th percentile. An error of this size counts as a half, and none as over 1."""


class Column(NamedTuple):
    signal: int
    """The encoder's signal that stands for it."""
    label: str
    """What it is the mean of. Empty where the mean is on a scale that would tell a reader nothing."""


class Quantity(msgspec.Struct, frozen=True, dict=True):
    """The loss, the outcome, the prediction or the score, as columns."""

    encoder: Encoder
    name: str
    lines: list[int]
    """Several for the labels of a multilabel model."""

    @cached_property
    def line(self) -> Line:
        return [*self.encoder.lines.numbers, *self.encoder.lines.categories][self.lines[0]]

    @cached_property
    def columns(self) -> list[Column]:
        if self._classes is not None:
            first = next(i for i, it in enumerate(self.encoder.signals) if it.line == self.line)
            slots = {name: slot for slot, name in enumerate(self._vocabulary.common)}
            return [
                Column(first + slots.get(it, len(slots)), f"share of {quoted(it)}") for it in self._classes
            ]
        if self.line.role == "rate":
            return [Column(line, self.encoder.lines.numbers[line].label) for line in self.lines]
        if self.name == "score":  # The signals of spread follow those of place.
            return [Column(self.lines[0] + len(self.encoder.scales) * self._is_two_sided, "mean confidence")]
        return [Column(self.lines[0], "")]

    @property
    def _is_two_sided(self) -> bool:
        """The score is for a yes or a no, so the no wins when it is low."""
        return not self.line.label or any(line.signal == "prediction" for line in self.encoder.lines.numbers)

    @cached_property
    def _classes(self) -> dict[str, int] | None:
        if self.line.role != "category":
            return None
        names = [*self._vocabulary.common, *(self._vocabulary.rare or ())][:_MOST_CLASSES]
        return {name: at for at, name in enumerate(sorted(names))}

    @property
    def _vocabulary(self) -> Vocabulary:
        return self.encoder.shares[self.lines[0] - len(self.encoder.scales)].vocabulary

    def told(self, column: int, before: float, after: float) -> Told | None:
        if self._classes is not None:
            return facts.share(list(self._classes)[column], before, after)
        if not (label := self.columns[column].label):
            return None
        if self.name == "score":
            return facts.moved(label, before, after, "confidence")
        return facts.rate(label, before, after).of_line(label)

    def entries(self, readings: Readings) -> Entries:
        weights = readings.each_weight()
        if self._classes is not None:
            answers = readings.category(self.lines[0] - len(self.encoder.scales))
            columns = np.array([*(self._classes.get(name, -1) for name in answers.values), -1])[answers.codes]
            row = np.flatnonzero(columns >= 0)
            return Entries(
                readings.times, weights * (answers.codes >= 0), row, columns[row], np.ones(len(row))
            )
        values = readings.numbers[self.lines].T
        known = ~np.isnan(values[:, 0])
        values = np.where(known[:, None], self._bounded(values), 0)
        row, column = np.nonzero(values)
        return Entries(readings.times, weights * known, row, column, values[row, column])

    def _bounded(self, values: Floats) -> Floats:
        scale = self.encoder.scales[self.lines[0]]
        if self.line.role == "rate":
            return values
        if self.name == "score":
            return (np.maximum(values, 1 - values) if self._is_two_sided else values).clip(0, 1)
        if self.name == "outcome":
            return cut(values[:, 0], scale.edges)[:, None] / max(1, len(scale.edges))
        # Unlike a rank, this still tells apart errors that are all greater than the reference's.
        usual = _LARGE_ERROR * (scale.quantiles[3] or scale.mean)
        with np.errstate(over="ignore"):
            return 1 - 1 / (1 + values / usual) if usual > 0 else np.sign(values)


def quantities(encoder: Encoder) -> list[Quantity]:
    lines: dict[str, list[int]] = {}
    roles: dict[str, str] = {}  # A quantity's columns are of one kind: that of its first line.
    for number, line in enumerate([*encoder.lines.numbers, *encoder.lines.categories]):
        tallied = line.kind != "input" and (line.signal, line.role) != ("prediction", "number")
        if tallied and roles.setdefault(line.signal, line.role) == line.role:
            lines.setdefault(line.signal, []).append(number)
    return [it for name, its in lines.items() if (it := Quantity(encoder, name, its)).columns]


def tally_reference(encoder: Encoder, reference: Readings) -> dict[str, Tally]:
    tallies, step = {}, 16 * encoder.rows_at_once
    for quantity in quantities(encoder):
        tally = tallies[quantity.name] = Tally.empty(len(quantity.columns))
        for start in range(0, len(reference), step):
            tally.add(quantity.entries(reference[start : start + step]))
        tally.keep_seasons()
    return tallies
