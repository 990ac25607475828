"""A metric's fall, split among its causes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np

from robust_agent.causes import concept
from robust_agent.causes.bench import Bench
from robust_agent.causes.faults import Fault
from robust_agent.causes.mix import Difficulty
from robust_agent.causes.scopes import Scope
from robust_agent.causes.search import Search
from robust_agent.causes.table import Sample
from robust_agent.causes.threshold import Redecided
from robust_agent.core.arrays import Flags, Floats, Rows

Kind = Literal["input", "mix", "concept"]
Metric = Callable[[Rows], float]
"""NaN where it is undefined."""

_MOST_FAULTS = 3
_LEAST = {"input": 0.1, "mix": 0.15, "concept": 0.2}
"""Shares of the change. What is left over holds the errors of all the other parts."""
_FEWEST_ROWS = 50


class Harder(NamedTuple):
    """The cases that there are more of, among the rows of then and of now."""

    column: int
    then: Flags | None
    """None if there were no such rows."""
    now: Flags


class Part(NamedTuple):
    kind: Kind
    effect: float
    scope: Scope
    fault: Fault | None = None
    harder: Harder | None = None
    bearing: concept.Bearing | None = None
    rule: Redecided | None = None


def of_rule(rule: Redecided, logged: Rows, metric: Metric, change: float) -> list[Part]:
    """What a moved threshold costs, if that matters."""
    effect = metric(logged) - metric(rule.table.now.rows)
    return [Part("concept", effect, rule.scope, rule=rule)] if effect / change >= _LEAST["input"] else []


def is_left(parts: Sequence[Part], change: float, noise: float) -> bool:
    """Enough of the change to look for a further cause."""
    left = 1 - sum(its.effect for its in parts) / change
    return not parts or left >= max(_LEAST["concept"], noise / abs(change))


def split(bench: Bench, metric: Metric, change: float, noise: float) -> list[Part]:
    """Largest first. Every row of the bench's table is labelled. Chance can move the metric by `noise`."""
    repairs = _Repairs(bench, metric, plain_only=False)
    parts, search, difficulty, was = (
        repairs.find(change, noise),
        repairs.search,
        repairs.difficulty,
        repairs.was,
    )
    now = repairs.mended(tuple(its.fault for its in parts if its.fault))
    mix = float(np.nan_to_num(metric(difficulty.like(now)) - was))
    left, excess = change - sum(its.effect for its in parts), difficulty.excess(now)
    # It is the less certain figure, so it takes no more than the faults leave.
    mix = change * min(mix / change, max(left / change, 0))
    left -= mix
    harder = (driver := difficulty.driver(now)) and Harder(*driver)
    if left / change > 0 and (novel := difficulty.novel(now)):
        beyond = left * _share_of(novel[1], excess, now.weights)
        harder = Harder(novel[0], None, novel[1]) if beyond / change > mix / change else harder
        mix, left = mix + beyond, left - beyond
    scope = concept.scope_of(search.scan, now, excess)
    others = [Part("mix", mix, search.scan.whole, harder=harder), Part("concept", left, scope)]
    named = [its for its in others if _counts(its, change, noise, beside_faults=bool(parts))]
    if not (parts or named):
        named = [max(others, key=lambda its: its.effect / change)]
    parts += [
        its._replace(bearing=concept.bearing(bench, now, scope)) if its.kind == "concept" else its
        for its in named
    ]
    return sorted(parts, key=lambda its: -abs(its.effect))


def plain_faults(bench: Bench, metric: Metric, change: float) -> list[Part]:
    """For a change that ordinary days could have made: only faults beyond doubt."""
    return _Repairs(bench, metric, plain_only=True).find(change, 0)


def _counts(part: Part, change: float, noise: float, *, beside_faults: bool) -> bool:
    beyond_chance = noise / abs(change) * (1 if part.kind == "concept" else 0.5)
    least = max(_LEAST[part.kind], beyond_chance)
    # What faults leave over is no cause until chance cannot explain it, however much of the change it is.
    return part.effect / change >= (least if beside_faults and part.kind == "concept" else min(least, 0.5))


def _share_of(novel: Flags, excess: Floats, weights: Floats) -> float:
    """Of the excess errors, those that familiar rows do not have as well."""
    if np.count_nonzero(~novel) < _FEWEST_ROWS:
        return 1.0
    whole, familiar = np.average(excess, weights=weights), np.average(excess[~novel], weights=weights[~novel])
    return float(np.clip(1 - familiar / whole, 0, 1)) if whole > 0 else 0.0


class _Repairs:
    def __init__(self, bench: Bench, metric: Metric, *, plain_only: bool) -> None:
        self._bench, self._metric, self.was = bench, metric, metric(bench.table.then.rows)
        self.difficulty = Difficulty(bench)
        self.search = Search(bench, self.difficulty, plain_only=plain_only)
        self.faults: tuple[Fault, ...] = ()
        self.mended = cache(self._mended)
        self._as_logged = metric(bench.table.now.rows)
        # The surrogate is not quite the model, which is no cause's doing.
        self._handicap = metric(bench.outputs.answered(bench.table.then.rows, bench.output_then)) - self.was

    def find(self, change: float, noise: float) -> list[Part]:
        """Those that matter, largest first."""
        while len(self.faults) < _MOST_FAULTS:
            left = 1 - self.effect(self.faults) / change
            if (
                self.faults and left < max(_LEAST["input"], 0.7 * noise / abs(change))
            ) or not self.add_strongest():
                break
        self.refit()
        return sorted(
            (its for its in self.parts() if its.effect / change >= _LEAST["input"]),
            key=lambda its: -abs(its.effect),
        )

    def add_strongest(self) -> bool:
        # A second repair of the same values would only correct the first, which `refit` does.
        values = self._bench.table.now.values
        settled = (its for its in self.faults if its.lost or its.scope.of(values).mean() > 0.9)
        done = {column for fault in settled for column in fault.columns}
        among = [its for its in self._bench.suspects if its not in done]
        found = self.search.strongest(self.mended(self.faults), among)
        self.faults += (found,) if found else ()
        return found is not None

    def refit(self) -> None:
        """The first fault was fitted while the others still misled the labels."""
        if len(self.faults) > 1 and not (first := self.faults[0]).lost and len(first.columns) == 1:
            rest = self.faults[1:]
            among = [its for its in first.columns if its in self._bench.suspects]
            again = self.search.strongest(self.mended(rest), among)
            self.faults = (again if again and again.columns == first.columns else first, *rest)

    def effect(self, faults: Sequence[Fault]) -> float:
        """Of these together."""
        if not faults:
            return 0.0
        return self._effect_of(self._bench.table.now.values, self.mended(tuple(faults)).values)

    def parts(self) -> Iterator[Part]:
        """Where faults overlap, each has its Shapley value."""
        logged, mended = self._bench.table.now.values, self.mended(self.faults).values

        @cache
        def effect(faults: frozenset[Fault]) -> float:
            values = logged.copy()
            for fault in faults:
                cells = np.flatnonzero(fault.scope.of(logged))[:, None], fault.columns
                values[cells] = mended[cells]
            return self._effect_of(logged, values) if faults else 0.0

        for fault in self.faults:
            earlier = [frozenset(order[: order.index(fault)]) for order in permutations(self.faults)]
            size = float(np.mean([effect(its | {fault}) - effect(its) for its in earlier]))
            yield Part("concept" if fault.form == "version" else "input", size, fault.scope, fault)

    def _mended(self, faults: tuple[Fault, ...]) -> Sample:
        if not faults:
            return self._bench.table.now
        # Lost values are drawn last, when the labels are no longer misled by anything else.
        *earlier, last = sorted(faults, key=lambda its: its.lost)
        return self.search.mended(self.mended(tuple(earlier)), last)

    def _effect_of(self, logged: Floats, values: Floats) -> float:
        bench, now = self._bench, self._bench.table.now
        changed = ((values != logged) & ~(np.isnan(values) & np.isnan(logged))).any(1)
        answered = bench.outputs.answered(now.rows[changed], bench.surrogate.output(values[changed]))
        predicted, scores = (
            now.rows.predicted.copy(),
            None if now.rows.scores is None else now.rows.scores.copy(),
        )
        predicted[changed] = answered.predicted
        if scores is not None:
            scores[changed] = answered.scores
        mended = self._metric(replace(now.rows, predicted=predicted, scores=scores))
        share = np.average(changed, weights=now.weights)
        return float(np.nan_to_num(self._as_logged - mended + share * self._handicap))
