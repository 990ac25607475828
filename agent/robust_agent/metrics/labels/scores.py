"""How the labels are spread over a classifier's scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators.moments import GROUPS, moments_of
from robust_agent.metrics.accumulators.score_table import Probabilities, ScoreTable
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.labels.bias import SILENCE, Bias
from robust_agent.metrics.labels.divisions import LABEL_THEM, Side
from robust_agent.metrics.labels.evenness import (
    CHANCE,
    Split,
    Spread,
    chi_squared,
    leaving_out,
    split,
    uneven,
)
from robust_agent.metrics.labels.gaps import Gap
from robust_agent.metrics.labels.weighing import recounted, times
from robust_agent.metrics.losses import calibration_bins, class_losses
from robust_agent.metrics.score_metrics import ranking_effects
from robust_agent.tasks import Task

_TAIL = np.array([0.001, 0.003, 0.01, 0.025])
_EDGES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])
_LOG_ODDS = np.log(_EDGES / (1 - _EDGES))
_STRATA = 2 * (len(_EDGES) + 1)
"""Each band holds the rows that are not predicted as the score's class, then those that are."""
_SHARES = 1 / (1 + np.exp(-np.linspace(-10, 10, 801)))[:, None]


class _Placed(NamedTuple):
    table: ScoreTable
    stratum: Ints
    predicted: Ints
    """The class; for sets of labels, the column."""

    @property
    def counts(self) -> Counts:
        return self.table.entries.by_key


def _where(table: ScoreTable, chosen: Flags) -> ScoreTable:
    keys, rows, weights = table.entries.keys, table.entries.rows, table.entries.weights
    kept = Tally(keys[chosen], rows[chosen], None if weights is None else weights[:, chosen])
    return replace(table, entries=kept)


def _placed(task: Task, table: ScoreTable, cleared: int, side: Side | None = None) -> _Placed:
    """Of several classes, a row goes by the score of the one predicted."""
    if task.exclusive and task.per_class:
        table = _where(table, table.predicted)
    predicted = (
        table.column if task.per_class else np.where(table.predicted, task.positive, 1 - task.positive)
    )
    if side is not None and task.exclusive:
        chosen = (predicted == side[1]) != bool(side[0])
        table, predicted = _where(table, chosen), predicted[chosen]
    band = np.searchsorted(_LOG_ODDS, table.in_bins(cleared).log_odds)
    return _Placed(table, 2 * band + table.predicted, predicted)


@dataclass
class Bands:
    """Those of one score, which are unevenly covered."""

    task: Task
    split: Split
    """Of the strata that have rows."""
    places: Ints
    labelled: _Placed
    served: _Placed
    cleared: int
    column: int

    def _by_entry(self, values: Floats | Flags, placed: _Placed, otherwise: float) -> Floats:
        full = np.full(_STRATA, otherwise, float)
        full[self.places] = values
        return full[placed.stratum]

    @cached_property
    def gap(self) -> Gap | None:
        if not self.split.unknown.any():
            return None
        share = self._by_entry(self.split.unknown / self.split.spread.served, self.served, 0)
        called = np.bincount(
            self.served.predicted, share * self.served.counts.weights, len(self.task.classes)
        )
        return Gap(np.append(called.sum(), called), self.problem, LABEL_THEM)

    @cached_property
    def problem(self) -> str:
        spread, lacking = self.split.spread, self.split.lacking
        score = "a score" if self.task.exclusive else f"a score for {self.task.classes[self.column]!r}"
        if not lacking.any():
            least = int(self.split.coverage.argmin())
            where = _range(*self._edges(least))
            lowest, highest = self.split.coverage[least], self.split.coverage.max()
            return (
                f"rows with {score} {where} are labelled only {lowest / highest:.0%} as often as some others"
            )
        runs = np.split(np.arange(len(lacking)), np.flatnonzero(np.diff(lacking)) + 1)
        runs = sorted((run for run in runs if lacking[run[0]]), key=lambda run: -spread.served[run].sum())[:2]
        found = [self._hole(run) for run in sorted(runs, key=min)]
        where = " or ".join(_range(*edges) for edges, _ in found)
        how_many = "no" if all(empty for _, empty in found) else "hardly any"
        return f"{how_many} row with {score} {where} has a label"

    def _edges(self, stratum: int) -> tuple[float, float]:
        band = self.places[stratum] // 2
        low, high = np.concatenate([[0], _EDGES, [1]])[band : band + 2]
        return low, high

    def _hole(self, run: Ints) -> tuple[tuple[float, float], bool]:
        """Between the labelled scores on either side, if most of a run of strata has none."""
        low, high = self._edges(run[0])[0], self._edges(run[-1])[1]
        table = self.labelled.table
        own = table.log_odds if self.task.exclusive else table.log_odds[table.column == self.column]
        scores = np.sort(np.concatenate([[0, 1], 1 / (1 + np.exp(-own))]))
        widths = np.diff(scores.clip(low, high))
        at = widths.argmax()
        return ((scores[at], scores[at + 1]), True) if widths[at] > (high - low) / 2 else ((low, high), False)

    def reweighted(self, totals: Totals) -> Totals:
        """The counts of classes, and for two classes the scores too."""
        assert totals.scores is not None
        placed = _placed(self.task, totals.scores, self.cleared)
        factors = self._by_entry(self.split.coverage.min() / self.split.coverage, placed, 1)
        cell = self._right(placed) * len(self.task.classes) + placed.predicted

        def mean(values: Floats, weights: Floats) -> Floats:
            sums, sizes = (
                np.bincount(cell, by, 2 * len(self.task.classes)) for by in (values * weights, weights)
            )
            return np.where(sizes > 0, sums / sizes, np.average(values, weights=weights)).reshape(2, -1)

        counts = placed.counts
        found = recounted(self.task, totals, mean(factors, counts.weights), mean(factors**2, counts.squares))
        return found if self.task.per_class else _rescored(found, factors)

    def _right(self, placed: _Placed) -> Flags:
        return np.asarray(placed.table.positive == placed.table.predicted)

    def by_outcome(self, totals: Totals) -> Iterator[Totals]:
        """The extremes of the counts, if rows may have been labelled by their outcome, not their score.

        If mistakes or positives are reported more, coverage follows the score too, and weights cure nothing.
        """
        right, classes = self._right(self.labelled), len(self.task.classes)
        kinds = [(right, np.array([[0] * classes, [1] * classes]))]
        if not self.task.per_class:
            positive = np.arange(2) == self.task.positive
            kinds.append((self.labelled.table.positive, np.array([~positive, positive], int)))
        for flags, of_cells in kinds:
            chances = self._chances(flags)
            yield from (
                recounted(self.task, totals, 1 / its[of_cells]) for its in chances[:: len(chances) - 1 or 1]
            )

    def _chances(self, flags: Flags) -> Floats:
        """Each pair of chances of a label, without the flag and with it, that fits every stratum's size."""
        spread, weights = self.split.spread, self.labelled.counts.weights
        kinds = np.array(
            [np.bincount(self.labelled.stratum, weights * its, _STRATA) for its in (~flags, flags)]
        )
        seen = kinds[:, self.places] * (spread.rows / spread.served)
        known = seen.sum(1)
        chances = known / (known + np.hstack([_SHARES, 1 - _SHARES]) * (spread.rows.sum() - known.sum()))
        variance = ((1 - chances) / chances**2) @ (seen + 0.5) + 1
        misfit = ((1 / chances @ seen - spread.rows) ** 2 / variance).sum(1)
        fits = (misfit < chi_squared(len(self.places) - 2)) & (misfit < np.nanmin([*misfit, np.inf]) + 4)
        return np.asarray(chances[fits])


def uneven_bands(task: Task, totals: Totals, thinning: float, side: Side | None = None) -> Bands | None:
    """`thinning` is what reweighting did to the labelled rows' typical weight."""
    if totals.scores is None or totals.served_scores is None:
        return None
    cleared = max(totals.scores.cleared, totals.served_scores.cleared)
    labelled, served = (_placed(task, its, cleared, side) for its in (totals.scores, totals.served_scores))
    columns = 1 if task.exclusive else task.columns

    def sums(placed: _Placed, values: Floats) -> Floats:
        places = placed.stratum if task.exclusive else placed.predicted * _STRATA + placed.stratum
        return np.asarray(np.bincount(places, values, columns * _STRATA).reshape(columns, -1), float)

    known, weights = sums(labelled, labelled.counts.weights), sums(served, served.counts.weights)
    unit = thinning * (
        np.fmax(sums(served, served.counts.squares) / weights, 0) if served.counts.weighted else 1
    )
    known = np.minimum(known, weights)
    labels, rows = (np.where(weights > 0, its / unit, 0) for its in (known, weights))
    if not (suspects := uneven(labels, rows, CHANCE / columns)).any():
        return None
    apart = np.abs(known / known.sum(1, keepdims=True) - weights / weights.sum(1, keepdims=True)).sum(1)
    column = int(np.where(suspects, apart, -1).argmax())
    places = np.flatnonzero(weights[column])
    found = split(Spread(*(its[column, places] for its in (labels, rows, known, weights))))
    return (
        None if found is None else Bands(task, _with_edges(found), places, labelled, served, cleared, column)
    )


def follows_doubt(task: Task, totals: Totals) -> Bias | None:
    """Of sets of labels: whether the labelled rows' scores are less sure than all rows', or surer.

    A row has many scores, so each band's coverage differs little even where only mistakes are reported.
    """
    if totals.scores is None or totals.served_scores is None:
        return None
    cleared = max(totals.scores.cleared, totals.served_scores.cleared)

    def sums(table: ScoreTable) -> Floats:
        doubt, counts = 1 / (1 + np.exp(np.abs(table.in_bins(cleared).log_odds))), table.entries.by_key
        terms = (counts.weights, counts.weights * doubt, counts.weights * doubt**2, counts.squares)
        return np.array([np.bincount(table.column, its, task.columns) for its in terms])

    (known, of_known, _, squares), (size, of_all, squared, _) = (
        sums(totals.scores),
        sums(totals.served_scores),
    )
    variance = (squared / size - (of_all / size) ** 2) * squares / known**2 * (1 - known / size)
    # A row's scores may all be unsure together, so they are taken as about two.
    moved = (
        np.nan_to_num((of_known / known - of_all / size) / np.sqrt(variance), posinf=0, neginf=0).mean()
        * min(task.columns, 2) ** 0.5
    )
    if not abs(moved) > z_score(CHANCE):
        return None
    problem = f"rows with {'unsure' if moved > 0 else 'sure'} scores are labelled more often than the others"
    return Bias(problem, SILENCE, shared=True)


def _with_edges(found: Split) -> Split:
    """A band that a gap reaches into has its labels at one end, where they cannot speak for the rest."""
    beside = np.convolve(found.lacking, np.ones(3))[1:-1] > 0
    spread = found.spread
    cut = beside & (spread.labelled / spread.served < spread.of(~found.lacking).coverage / 2)
    return leaving_out(spread, found.lacking | cut)


def _rescored(totals: Totals, factors: Floats) -> Totals:
    """For two classes, the table of scores holds all that the losses need. `factors` is by entry."""
    assert totals.scores is not None and totals.class_losses is not None and totals.calibration is not None
    # The table knows no units, so their effect goes into the squared weights.
    effect = np.max(ranking_effects(totals.class_losses, z_score(ALPHA))[1])
    table = times(totals.scores, factors, factors**2 * effect)
    odds, positive = np.exp(table.log_odds.clip(-700, 700))[None], table.positive[None]
    scores, weights = Probabilities(odds / (1 + odds), 1 / (1 + odds)), table.entries.weights
    losses = moments_of(class_losses(scores, positive), np.full(len(factors), GROUPS), weights)
    assert losses is not None
    bins = [totals.calibration.rows, *(calibration_bins(scores.yes, positive, by) for by in weights)]
    losses = replace(losses, count=totals.class_losses.count)
    return totals.replaced(scores=table, class_losses=losses, calibration=Counts(np.array(bins)))


def _range(low: float, high: float) -> str:
    start, end = (f"{its:.2g}" if its < 0.99 else f"{its:.4g}" for its in (low, high))
    return f"under {end}" if not low else f"over {start}" if high == 1 else f"from {start} to {end}"
