"""Four-week trials on days that differ, through the product's own decision code.

python -m benchmarks.real_trials ../shared/data [real] [simulated] [--trials N] [--seed N] [--only TEXT]

A trial is looked at three times on its first day, twice on its second, and then daily. Its intervals do not
depend on the limit, so one run shows what it would have decided for every limit.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs

from benchmarks.drift.logs import load
from benchmarks.real_verdicts import main_metric, row
from benchmarks.trials import BINARY, World, answers
from robust_agent.core.arrays import Ints, Rows
from robust_agent.core.times import DAY
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.time.outline import outline
from robust_agent.metrics.time.periods import by_period
from robust_agent.sections.trials.calendar import Setting
from robust_agent.sections.trials.decide import decide
from robust_agent.sections.trials.protocol import FixedGoal, Primary
from robust_agent.sections.trials.tallies import Batch, Tallies
from robust_agent.tasks import Task

LOOKS = np.array([0.1, 0.4, 1, 1.5, *range(2, 29)])
DESIGNS = {"single": 0, "single, known": 56, "shadow": 0, "randomised": 0}
"""With the days that the version has been logged before."""


@dataclass
class Traffic:
    task: Task
    metric: str
    times: Ints
    control: Rows
    candidate: Rows
    units: Ints

    def within(self, since, until) -> slice:
        return slice(*np.searchsorted(self.times, [since, until]))

    def level(self, since, until, *, compared):
        summaries = (
            summarise(self.task, its[self.within(since, until)]) for its in (self.control, self.candidate)
        )
        control, candidate = (estimate_of(self.task, its, self.metric, None, 0.05).value for its in summaries)
        return candidate - control * compared

    def days_before(self, start, days):
        part = self.within(start - days * DAY, start // DAY * DAY)
        found = (self.candidate[part][places] for _, places in by_period(self.times[part], DAY))
        return [outline(self.task, summarise(self.task, rows), {}) for rows in found]


def intervals(traffic: Traffic, design: str, start: int, looks=LOOKS):
    """The low and the high ends, at each look."""
    protocol = World(design=design, true_share=0.5, planned_units=500).protocol()
    protocol = structs.replace(protocol, primary=Primary(metric=traffic.metric, better="higher"))
    if single := design.startswith("single"):
        goals = (FixedGoal(name="goal", metric=traffic.metric, min=-1),)
        protocol = structs.replace(
            protocol, design="single", arms=(), version="b", primary=None, fixed_goals=goals
        )
    tallies, found = (
        Tallies(protocol, traffic.task, Setting([traffic.days_before(start, DESIGNS[design])])),
        [],
    )
    ends = np.searchsorted(traffic.times, start + (np.append(0, looks) * DAY).astype(int))
    for places in map(np.arange, ends[:-1], ends[1:]):
        batches = []
        for arm, rows in list(enumerate([traffic.control, traffic.candidate]))[single:]:
            own = places[traffic.units[places] % 2 == arm] if design == "randomised" else places
            batches.append(Batch(rows[own], pl.Series(traffic.units[own]), traffic.times[own]))
        tallies.arrive(batches)
        tallies.mature(batches)
        finding = decide(tallies)
        estimate = finding.goals[0].estimate if single else finding.difference
        found.append((estimate.low, estimate.high) if finding.units >= 30 else (None, None))
    return np.array(found, float).T


def first(decided):
    return LOOKS[decided.argmax()] if decided.any() else np.inf


def misses(ends, level):
    return ((level < ends[0]) | (ends[1] < level)).any()


def how_soon(days):
    return f"{np.isfinite(days).mean():.0%}" + (
        f", day {np.median(days):g}" if np.median(days) < np.inf else ""
    )


def real(arguments):
    """The other version repeats the outcome of 24 rows before. A point of a regression is 1% of its error."""
    row("Log", "Design", "Wrong: own level", "12 weeks' level", "The log's level", "10 points clear: decided")
    for folder in sorted(its for its in arguments.data.iterdir() if its.is_dir()):
        log = load(folder)
        kept = log.production.rows.labelled & log.production.rows.answered
        rows, times = replace(log.production.rows[kept], scores=None), log.production.timestamps[kept]
        naive = replace(rows, predicted=np.roll(rows.outcome, 24, 0))
        units = np.random.default_rng(arguments.seed).permutation(len(rows))
        traffic = Traffic(log.task, main_metric(log), times, naive, rows, units)
        # The shortest log has 12 days in all.
        length = min(28 * DAY, np.ptp(times) // 2)
        for design, known in DESIGNS.items():
            starts = times[(times >= times[0] + known * DAY) & (times < times[-1] - length)]
            if arguments.only not in f"{folder.name} {design}" or not len(starts):
                continue
            found, compared = [], not design.startswith("single")
            rng, whole = np.random.default_rng(arguments.seed), traffic.level(0, times[-1], compared=compared)
            for start in starts[
                ((rng.random() + np.arange(arguments.trials)) / arguments.trials * len(starts)).astype(int)
            ]:
                low, high = ends = intervals(traffic, design, start, LOOKS[length >= LOOKS * DAY])
                own = traffic.level(start, start + length, compared=compared)
                around = traffic.level(start - length, start + 2 * length, compared=compared)
                error = traffic.level(start, start + length, compared=False)
                clear = high < own + error / 10 if log.task.numeric else low > own - 0.1
                found.append((misses(ends, own), misses(ends, around), misses(ends, whole), first(clear)))
            *wrong, days = np.array(found).T
            row(folder.name, design, *(f"{its.mean():.0%}" for its in wrong), how_soon(days))


def simulate(rng, a_day, spread, spells, rows_a_unit, days=84):
    """Both versions average 85%. The candidate's days differ by `spread`, and correlate at `spells`."""
    strays = rng.normal(size=days)
    for day in range(1, days):
        strays[day] = spells * strays[day - 1] + (1 - spells**2) ** 0.5 * strays[day]
    count = days * a_day
    luck, truth = rng.random(count), rng.random(count) < 0.4
    other = np.where(rng.random(count) < 0.6, luck, rng.random(count))
    units = rng.integers(count // 3 // rows_a_unit, size=count) if rows_a_unit > 1 else np.arange(count)
    arms = answers(other < 0.85, truth), answers(luck < (0.85 + spread * strays).repeat(a_day), truth)
    if rows_a_unit > 1:
        arms = [replace(rows, unit=units * 2_654_435_761 % 2**32) for rows in arms]
    return Traffic(BINARY, "accuracy", np.arange(count) * DAY // a_day, *arms, units)


def simulated(arguments):
    worlds = {
        "independent rows": (1000, 0, 0, 1),
        "days differ by 4 points": (1000, 0.04, 0, 1),
        "in spells": (1000, 0.04, 0.6, 1),
        "with units": (1000, 0.04, 0, 10),
    }
    row("1,000 rows a day", "Design", "Wrong", "10 points clear: decided", "3 points clear")
    for name, world in worlds.items():
        for design in (its for its in DESIGNS if arguments.only in f"{name} {its}"):
            found, level, rng = [], 0.85 * design.startswith("single"), np.random.default_rng(arguments.seed)
            for _ in range(arguments.trials):
                low, _ = ends = intervals(simulate(rng, *world), design, 56 * DAY)
                found.append((misses(ends, level), first(low > level - 0.1), first(low > level - 0.03)))
            wrong, *days = np.array(found).T
            row(name, design, f"{wrong.mean():.0%}", *map(how_soon, days))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    for part in given.parts or parts:
        parts[part](given)
