"""Finding the faults that the labels bear out, the strongest first, and undoing them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from robust_agent.causes import proposals
from robust_agent.causes.bench import Bench, Trial, Tried, sureness
from robust_agent.causes.faults import Fault
from robust_agent.causes.mix import Difficulty
from robust_agent.causes.proposals import UNUSUAL
from robust_agent.causes.scopes import Scan, Scope, rising, summing
from robust_agent.causes.table import Sample
from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import scatter

_ROWS_TRIED, _ROWS_CONFIRMED, _ROWS_RECALIBRATED = 1000, 5000, 1500
_FINALISTS = 4
_SURE = 3.0
_UNEXPECTED = 0.3
"""Of the errors that a repair removes, so many must be more than such rows always had."""
_DRAWS = 300_000


class Search:
    def __init__(self, bench: Bench, difficulty: Difficulty, *, plain_only: bool) -> None:
        self._unusual = 2 * UNUSUAL if plain_only else UNUSUAL
        self._bench, self._difficulty = bench, difficulty
        self.scan = Scan(bench.table, bench.table.now)

    def strongest(self, now: Sample, among: list[int]) -> Fault | None:
        trials = cache(lambda scope: Trial(self._bench, now, scope, _ROWS_TRIED))
        plausible = [its for its in self._tried(now, among, trials) if self._is_plausible(its)]
        finalists: dict[tuple[int, ...], Tried] = {}
        for tried in sorted(plausible, key=lambda its: (not _is_a_rename(its), -its.evidence)):
            finalists.setdefault((*tried.fault.columns, tried.fault.lost), tried)
        for tried in list(finalists.values())[:_FINALISTS]:
            if self._is_borne_out(now, placed := self._placed(now, tried)):
                step = _step_within(placed, plausible, trials)
                return (step if step and self._is_borne_out(now, step) else placed).fault
        return None

    def mended(self, now: Sample, fault: Fault) -> Sample:
        """A lost value is drawn given the other inputs and the outcome, as in multiple imputation."""
        bench, rows = self._bench, np.flatnonzero(fault.rows(now.values))
        if not len(rows):
            return now
        values, count = now.values.copy(), int(np.clip(bench.affordable(_DRAWS) // len(rows), 12, 64))
        candidates, chosen = bench.candidates(fault, values[rows], count), np.zeros(len(rows), int)
        if fault.lost:
            sums = bench.surrogate.sums(values[rows], without=fault.columns)
            outputs = (bench.surrogate.completed(sums, fault.columns, its[None]) for its in candidates)
            labels = now.rows[rows]
            chances = np.vstack(
                [bench.outputs.log_chances(its, labels, bench.calibration) for its in outputs]
            )
            chosen = (chances + scatter().gumbel(size=chances.shape[::-1]).T).argmax(0)
        values[rows[:, None], fault.columns] = candidates[chosen, np.arange(len(rows))]
        return replace(now, values=values)

    def _tried(self, now: Sample, among: list[int], trials: Callable[[Scope], Trial]) -> Iterator[Tried]:
        bench, scan = self._bench, self.scan
        features = bench.usual.features(now.values)
        excess = self._difficulty.excess(now)
        scopes = {scan.whole, scan.best(excess / (excess.std() or 1), rising)[0]}
        own = {column: proposals.scope_of(bench, scan, now, features, column) for column in among}
        # The repair of a category can have emptied one of its values.
        empty = {its for its in (*scopes, *own.values()) if not its.of(now.values).any()}
        for column in among:
            for fault in proposals.of_single_values(bench, scan, now, column):
                yield trials(fault.scope).tried(fault)
            yield from proposals.of_creep(bench, now, features, column, trials)
            for scope in sorted((scopes | {own[column]}) - empty, key=str):
                if scope.column != column:
                    yield from self._fitted(trials(scope), column)
        for scope in sorted(scopes - empty, key=str):
            yield from proposals.of_pairs(trials(scope))
        for fault in proposals.of_versions(bench, now):
            yield trials(fault.scope).tried(fault)

    def _fitted(self, trial: Trial, column: int) -> Iterator[Tried]:
        return (proposals.of_number if column in self._bench.usual.margins else proposals.of_category)(
            trial, column
        )

    def _placed(self, now: Sample, tried: Tried) -> Tried:
        """In the rows where undoing it helps, if those are others than it was fitted on."""
        bench, fault = self._bench, tried.fault
        if fault.form in ("missing", "stuck", "capped", "wild", "creep", "version"):
            return tried
        everywhere = Trial(bench, now, self.scan.whole, _ROWS_CONFIRMED)
        gains = np.zeros(len(now))
        gains[everywhere.places] = _gains(everywhere, fault) * everywhere.weights / everywhere.weights.mean()
        scope, most = self.scan.best(gains, summing, but=fault.columns[0])
        if most < 1.05 * gains[fault.scope.of(now.values)].sum() + 4 or not scope.of(now.values).any():
            return tried
        trial = Trial(bench, now, scope, _ROWS_TRIED)
        again = [trial.tried(fault._replace(scope=scope))]
        again += self._fitted(trial, fault.columns[0]) if len(fault.columns) == 1 else []
        return max(filter(self._is_plausible, again), key=lambda its: its.evidence, default=tried)

    def _is_plausible(self, tried: Tried) -> bool:
        if tried.fault.evident:
            return True
        return tried.by_labels > 0 and (
            tried.fault.form == "version" or tried.by_inputs.sum() > self._unusual
        )

    def _is_borne_out(self, now: Sample, tried: Tried) -> bool:
        bench, fault = self._bench, tried.fault
        trial = Trial(bench, now, fault.scope, _ROWS_CONFIRMED)
        outputs, weights = trial.outputs(fault.columns, trial.candidates(fault)), trial.sample.weights
        sure = sureness(trial.gains(outputs) * weights)
        if fault.evident:
            return sure > -1
        if fault.form == "version":
            return sure > (_SURE / 2 if bench.table.has_new_version else _SURE)
        # The plainer the inputs' word, the less is asked of the labels.
        if sure < np.clip(_SURE + 1 - tried.by_inputs.sum() / 6, _SURE / 2, _SURE):
            return False
        # Where the model was always wrong, a real shift can be "repaired" too.
        if tried.by_inputs[4:].sum() < UNUSUAL:
            mended = self.mended(trial.sample, fault._replace(scope=Scope(0, len(weights))))
            removed = weights @ (self._difficulty.errors(trial.sample) - self._difficulty.errors(mended))
            if weights @ self._difficulty.excess(trial.sample) < _UNEXPECTED * removed:
                return False
        # And where outcomes have changed, anything helps that makes the model less sure or moves its level.
        rows = np.arange(len(weights))[:: -(-len(weights) // (_ROWS_RECALIBRATED // (1 + 2 * fault.lost)))]
        labels, fits = trial.sample.rows[rows], []
        for its in (outputs[:, rows], trial.output[None, rows]):
            calibration = bench.outputs.calibrated(its, labels, weights[rows], bench.calibration)
            fits.append(bench.outputs.likelihood(its, labels, calibration) * weights[rows])
        gained = trial.gains(outputs)[rows] @ weights[rows]
        return sureness(fits[0] - fits[1]) > -1.5 or (fits[0] - fits[1]).sum() > -0.05 * gained


def _is_a_rename(tried: Tried) -> bool:
    """It is undone first, or a number that differs by that category would be bent to stand in for it."""
    return tried.fault.form == "recoded" and tried.fault.evident and tried.by_labels > 2 * UNUSUAL


def _step_within(loose: Tried, others: list[Tried], trials: Callable[[Scope], Trial]) -> Tried | None:
    """An input that broke twice looks reshaped or noisy. One of the steps then mends its own rows better."""
    fault, outer = loose.fault, loose.fault.scope
    if fault.form not in ("reshaped", "noise") and fault.share == 1:
        return None
    steps = (
        its
        for its in others
        if its.fault.columns == fault.columns
        and its.fault.form in ("offset", "scale", "unit")
        and not its.fault.lost
        and outer.start <= its.fault.scope.start < its.fault.scope.stop <= outer.stop
        and its.fault.scope.stop - its.fault.scope.start < 0.8 * (outer.stop - outer.start)
    )
    step = max(steps, key=lambda its: its.evidence, default=None)
    if step is None or step.evidence < loose.evidence / 3:
        return None
    # Undoing a share of the rows finds those of a step too, and so can do no worse there.
    margin = 1.05 if fault.share == 1 else 0.9
    return step if step.evidence > margin * trials(step.fault.scope).tried(fault).evidence + UNUSUAL else None


def _gains(trial: Trial, fault: Fault) -> Floats:
    return trial.gains(trial.outputs(fault.columns, trial.candidates(fault)))
