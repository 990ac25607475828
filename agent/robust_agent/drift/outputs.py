"""How far a window's predictions, scores, failed calls and outcomes lie from the reference's."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Ints, Observations
from robust_agent.core.intervals import z_score
from robust_agent.drift.reference.distances import FeatureDrift, of_counts, of_numbers
from robust_agent.drift.reference.histograms import long_run_variance_of
from robust_agent.drift.wording import percent, quoted
from robust_agent.metrics.accumulators.score_table import ScoreTable, coarsened
from robust_agent.metrics.accumulators.sketch import Sketch
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.families.numbers import OUTCOME, PREDICTION
from robust_agent.metrics.metric import classifies
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task
from robust_agent.tasks.open_ended import OpenEnded

_RATIO, _CHANCE = 1.5, 0.001
"""A class's share has shifted once it has grown or shrunk by this factor, however rare it is."""
_FEWEST_FAILURES = 0.005
_MOST_LINES, _ROWS_READ = 20, 20_000
_TELLING = 0.3
"""Predictions that correlate with outcomes by so much would show labels that favour some outcomes."""
_NEEDS = {
    "prediction": ("served_classes", "coverage", "prediction_sketch", "size_sketch", "starts"),
    "score": ("served_scores", "confidence_sketch"),
    "outcome": ("class_cells", "coverage", "outcome_sketch"),
}


class Side(NamedTuple):
    summary: Summary
    totals: Totals

    @classmethod
    def of(cls, task: Task, summary: Summary) -> "Side":
        return cls(summary, totals_of(task, summary))

    @property
    def coverage(self) -> float:
        answered, labelled = self.totals.coverage.weights[:2] if self.totals.coverage else (1, 0)
        return float(labelled / answered) if answered else 0.0


def long_run_variances(task: Task, reference: Observations) -> dict[str, float]:
    """How many consecutive rows are worth one. An undated reference may have been sorted by its answers."""
    if reference.timestamps is None:
        return {}
    rows = reference.rows[:_ROWS_READ]
    lines = {
        "prediction": task.prediction_signals(rows),
        "score": task.score_signals(rows),
        "outcome": task.answer_signals(rows.outcome[rows.labelled], rows.labelled[rows.labelled]),
    }
    # Rows of one instant have no order.
    ordered = np.mean(np.diff(reference.timestamps[:_ROWS_READ], prepend=0) > 0) > 0.5
    return {
        name: max(long_run_variance_of(signal.values) for signal in signals[:_MOST_LINES])
        for name, signals in lines.items()
        if signals and ordered
    }


def contrast_outputs(
    task: Task,
    reference: Summary,
    served: Summary,
    mature: Summary,
    bias: str | None,
    long_run: dict[str, float],
) -> dict[str, FeatureDrift]:
    """`mature` are the rows whose outcomes count, and `bias` why those cannot stand for all, if so."""
    before, now = Side.of(task, reference), Side.of(task, served)
    judged = now if mature is served else Side.of(task, mature)
    found = {}
    readers = {"prediction": (_predictions, now), "score": (_scores, now), "outcome": (_outcomes, judged)}
    for name, (read, after) in readers.items():
        if any(side.summary.answered and side.totals.lacks(task, _NEEDS[name]) for side in (before, after)):
            found[name] = _unknown("some rows expired before this was kept of them")
        elif lines := list(read(task, before, after, long_run.get(name, 1.0))):
            found[name] = max(lines, key=lambda line: (line.shifted, line.distance or 0))
    if "outcome" in found and found["outcome"].shifted:
        found["outcome"] = _allowing_for_missing_labels(task, found["outcome"], before, judged, bias)
    if reference.answered:
        found["failed"] = _failures(reference, served)
    return found


def _unknown(reason: str) -> FeatureDrift:
    return replace(of_counts([], np.zeros((2, 0), np.int64), 1), reason=reason)


def _lacking(before: object, after: object, what: str) -> Iterator[FeatureDrift]:
    if before or after:
        yield _unknown(f"the {'window' if before else 'reference'} has no {what}")


def _predictions(task: Task, before: Side, after: Side, long_run: float) -> Iterator[FeatureDrift]:
    if not (before.summary.answered and after.summary.answered):
        yield from _lacking(before.summary.answered, after.summary.answered, "predictions")
    elif task.numeric:
        yield from _of_sketches(before.totals.prediction_sketch, after.totals.prediction_sketch, long_run)
    elif classifies(task):
        yield from _of_classes(task, [_predicted(side.totals) for side in (before, after)], long_run)
    elif isinstance(task, OpenEnded):
        for drift in _of_sketches(before.totals.size_sketch, after.totals.size_sketch, long_run):
            yield replace(drift, line=f"{task.size_label}: {drift.line}")
        yield from _of_starts(task, [side.totals.starts for side in (before, after)], long_run)
    else:
        yield _unknown("its answers are neither classes nor numbers")


def _of_starts(task: OpenEnded, sides: list[Counts], long_run: float) -> Iterator[FeatureDrift]:
    if all(its.rows.any() for its in sides):
        shares = np.array([its.weights / its.weights.sum() for its in sides])
        counts = np.rint(shares * [[float(its.sum().effective)] for its in sides]).astype(np.int64)
        drift = of_counts([f"lot {lot + 1}" for lot in range(shares.shape[1])], counts, long_run)
        moved = percent(np.abs(shares[0] - shares[1]).sum() / 2)
        words = f"at least {moved} of answers have another" if drift.shifted else "much as before"
        yield replace(drift, line=f"{task.start_label}: {words}")


def _outcomes(task: Task, before: Side, after: Side, long_run: float) -> Iterator[FeatureDrift]:
    if not (before.coverage and after.coverage):
        yield from _lacking(False, after.coverage, "outcomes")
    elif task.numeric:
        yield from _of_sketches(before.totals.outcome_sketch, after.totals.outcome_sketch, long_run)
    elif classifies(task):
        yield from _of_classes(task, [_true(task, side.totals) for side in (before, after)], long_run)


def _predicted(totals: Totals) -> tuple[Floats, Counts]:
    """Each class's weight, and all the rows."""
    assert totals.served_classes is not None and totals.coverage is not None
    return totals.served_classes.weights, totals.coverage[0]


def _true(task: Task, totals: Totals, *, predicted: bool = False) -> tuple[Floats, Counts]:
    """The same of the labelled rows, by their outcomes or by what was `predicted` for them."""
    assert totals.cells is not None and totals.coverage is not None
    weights, rows = totals.cells[0] + totals.cells[1 if predicted else 2], totals.coverage[1]
    if not task.per_class:
        weights = np.where(np.arange(2) == task.positive, weights, rows.weights - weights)
    return weights, rows


def _of_classes(
    task: Task, sides: Sequence[tuple[Floats, Counts]], long_run: float
) -> Iterator[FeatureDrift]:
    sizes = np.array([[float(rows.effective)] for _, rows in sides])
    counts = np.array([weights / max(float(rows.weights), 1e-300) for weights, rows in sides]) * sizes
    moved = _moved(counts / long_run, sizes / long_run)
    shares = counts / sizes.clip(1e-9)
    gaps = np.abs(np.diff(np.arcsin(np.sqrt(shares.clip(0, 1))), axis=0)[0])
    worst = task.positive if not task.per_class else int((gaps + 10 * moved).argmax())
    if task.exclusive:
        whole = np.rint(counts).astype(np.int64)
        held = np.flatnonzero(whole.any(axis=0))
        drift = of_counts([task.classes[place] for place in held], whole[:, held], long_run)
    else:
        whole = np.rint(np.column_stack([counts[:, worst], sizes[:, 0] - counts[:, worst]])).astype(np.int64)
        drift = of_counts([task.classes[worst], "(without it)"], whole, long_run)
    was, now = map(percent, shares[:, worst])
    line = f"share of {quoted(task.classes[worst])} {was} to {now}"
    yield replace(drift, shifted=drift.shifted or bool(moved.any()), line=line)


def _moved(counts: Floats, sizes: Floats) -> Ints:
    """By class, 1 if its share is another by a material factor, and by a likelihood-ratio test."""
    observed = np.array([counts, sizes - counts]).clip(0)
    with np.errstate(all="ignore"):
        expected = observed.sum(1, keepdims=True) * sizes / sizes.sum()
        statistic = 2 * np.where(observed > 0, observed * np.log(observed / expected), 0).sum((0, 1))
        shares = counts / sizes
    tests = counts.shape[1] if counts.shape[1] > 2 else 1
    beyond_chance = statistic > z_score(_CHANCE / tests) ** 2
    return np.asarray(beyond_chance & (shares.max(0) >= _RATIO * shares.min(0)), np.int64)


def _failures(*summaries: Summary) -> FeatureDrift:
    sizes = np.array([[its.predictions] for its in summaries])
    failed = np.array([[max(its.failed, its.predictions - its.answered)] for its in summaries])
    drift = of_counts(["answered", "failed"], np.hstack([sizes - failed, failed]), 1)
    was, now = (failed / sizes.clip(1))[:, 0]
    moved = bool(_moved(failed * 1.0, sizes * 1.0).any() and abs(now - was) >= _FEWEST_FAILURES)
    return replace(drift, shifted=drift.shifted or moved, line=f"{percent(was)} to {percent(now)} of calls")


def _of_sketches(before: Sketch | None, after: Sketch | None, long_run: float) -> Iterator[FeatureDrift]:
    if before and after:
        sides = [its.coarsened(max(before.cleared, after.cleared)) for its in (before, after)]
        yield of_numbers([(its.values, _effective(its.entries)) for its in sides], long_run)


def _effective(entries: Tally) -> Floats:
    """The weights, scaled to as many rows of equal weight as would say the same."""
    whole = entries.by_key.sum()
    return entries.counts * float(whole.effective / whole.weights)


def _scores(task: Task, before: Side, after: Side, long_run: float) -> Iterator[FeatureDrift]:
    if not classifies(task):
        return
    tables = [side.totals.served_scores for side in (before, after)]
    winners = [side.totals.confidence_sketch for side in (before, after)]
    if tables[0] and tables[1]:
        cleared = max(tables[0].cleared, tables[1].cleared)
        yield from _of_tables(task, [coarsened(tables[0], cleared), coarsened(tables[1], cleared)], long_run)
    elif all(winners):
        yield from (replace(it, line=f"confidence: {it.line}") for it in _of_sketches(*winners, long_run))  # type: ignore[call-arg]
    else:
        yield from _lacking(tables[0] or winners[0], tables[1] or winners[1], "such scores")


def _of_tables(task: Task, tables: list[ScoreTable], long_run: float) -> Iterator[FeatureDrift]:
    lines: dict[str, Callable[[ScoreTable], np.ndarray]] = {}
    if task.exclusive and task.per_class:
        lines["confidence: "] = lambda table: table.predicted
    if task.columns <= _MOST_LINES or not task.exclusive:
        for column, name in enumerate(task.classes if task.per_class else [""]):
            lines[name and f"{quoted(name)}: "] = lambda table, at=column: table.column == at  # type: ignore[misc]
    scores = [np.exp(-np.logaddexp(0, -table.log_odds)) for table in tables]
    for label, choose in list(lines.items())[: 5 * _MOST_LINES]:
        chosen = [np.flatnonzero(choose(table)) for table in tables]
        if all(map(len, chosen)):
            sides = [
                (values[rows], _effective(_some(table.entries, rows)))
                for table, values, rows in zip(tables, scores, chosen, strict=True)
            ]
            drift = of_numbers(sides, long_run)
            yield replace(drift, line=label + drift.line)


def _some(entries: Tally, rows: Ints) -> Tally:
    return Tally(
        entries.keys[rows], entries.rows[rows], None if entries.weights is None else entries.weights[:, rows]
    )


def _allowing_for_missing_labels(
    task: Task, drift: FeatureDrift, before: Side, after: Side, bias: str | None
) -> FeatureDrift:
    """A shift stands if the missing labels could not undo it, or if the labels are shown to be a fair lot."""
    counts = np.array([drift.histogram.reference, drift.histogram.window], float)
    sizes, coverage = counts.sum(1, keepdims=True), np.array([[before.coverage], [after.coverage]])
    if coverage.min() > 0.999:
        return drift
    # The two whole distributions, as close as any outcomes of the other rows would bring them.
    known = counts / sizes * coverage
    needed = (known.max(0) - known).clip(0)
    closest = known + needed * np.minimum(1, (1 - coverage) / needed.sum(1, keepdims=True).clip(1e-12))
    closest += (1 - closest.sum(1, keepdims=True)) * closest.mean(0) / closest.mean(0).sum()
    if of_counts(drift.histogram.labels, np.rint(closest * sizes).astype(np.int64), 1).shifted:
        return drift
    if classifies(task) and _moved(closest * sizes, sizes).any():
        return drift
    shift = (drift.distance or 0) * np.sqrt(8 * np.log(2))
    if bias is None and all(_is_a_fair_lot(task, side, before, shift) for side in (before, after)):
        return drift
    share, whose = min((after.coverage, "these rows"), (before.coverage, "the reference's rows"))
    reason = f"only {percent(share)} of {whose} have an outcome, and the rest may make up the difference"
    return replace(drift, shifted=False, distance=None, psi=None, ks=None, wasserstein=None, reason=reason)


@np.errstate(all="ignore")
def _is_a_fair_lot(task: Task, side: Side, reference: Side, shift: float) -> bool:
    """Labels that favoured some outcomes would favour the predictions that go with those.

    There must be enough of them to show it, for a `shift` of the outcomes by so many standard deviations.
    """
    totals = side.totals
    if side.coverage > 0.999:
        return True
    if task.numeric:
        served, labelled, pairs = totals.served_numbers, totals.numbers, reference.totals.numbers
        assert served is not None and labelled is not None and pairs is not None
        second, size = pairs.second, labelled.total / labelled.typical_weight
        correlation = second[PREDICTION, OUTCOME] / np.sqrt(
            second[PREDICTION, PREDICTION] * second[OUTCOME, OUTCOME]
        )
        mean = labelled.mean[PREDICTION] * (labelled.scale[PREDICTION] / served.scale[0])
        gap = np.abs(mean - served.mean[0]) / np.sqrt(served.variance[0])
    else:
        assert reference.totals.cells is not None
        tp, fp, fn, tn = reference.totals.cells.sum(1)
        correlation = (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        (all_, rows), (some, labelled_rows) = _predicted(totals), _true(task, totals, predicted=True)
        share, size = all_ / rows.weights, float(labelled_rows.effective)
        gap = np.nan_to_num(
            np.abs(some / labelled_rows.weights - share) / np.sqrt(share * (1 - share)), posinf=0
        ).max()
    noise = np.sqrt((1 - side.coverage) / size)
    return bool(
        correlation >= _TELLING
        and correlation * shift >= 5 * noise
        and gap <= z_score(0.05 / task.columns) * noise
    )
