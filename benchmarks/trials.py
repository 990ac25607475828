"""Seeded field trials through the product's own decision code.

python -m benchmarks.trials [wrong] [limits] [split] [missing] [shadow] [sizing] [electricity] [cost]
    [--trials N]
"""

import argparse
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
import yaml

from robust_agent import Agent
from robust_agent.config.document import read_document
from robust_agent.core import times
from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.core.sequential import units_to_show
from robust_agent.sections.trials import hooks, lifecycle
from robust_agent.sections.trials.decide import decide
from robust_agent.sections.trials.protocol import FixedGoal, Frozen, Guardrail, Primary, Protocol
from robust_agent.sections.trials.report import Finding, TrialReport
from robust_agent.sections.trials.tallies import Batch, Tallies
from robust_agent.tasks import TASKS
from robust_collectors import assign

BINARY, REGRESSION = TASKS["binary"](("no", "yes")), TASKS["regression"]()
ELECTRICITY = Path(__file__).parents[2] / "shared" / "data" / "electricity"
Random = np.random.Generator
_SCATTER = 2_654_435_761
"""Rows carry a 32-bit hash of their unit."""


@dataclass(frozen=True)
class World:
    """Each unit brings its rows in one batch, and every batch is followed by a look."""

    accuracy: tuple[float, float] = (0.85, 0.85)
    metric: str = "accuracy"
    margin: float = 0.0
    design: str = "randomised"
    planned_share: float = 0.5
    true_share: float | None = None
    """Set when something other than `assign` splits the units."""
    agreement: float = 0.9
    units: int = 10_000
    planned_units: int = 5_000
    batch: int = 200
    rows_a_unit: int = 1
    hidden_errors: bool = False
    """Three outcomes in ten never come, nor does any for the candidate's wrong answers."""
    late_batches: int = 0
    """The outcome of a wrong answer takes up to this long, and in the candidate's arm it takes longest."""

    @property
    def pace(self) -> int:
        """The time from one unit to the next."""
        return 28 * times.DAY // self.units

    def protocol(self) -> Frozen:
        shares = {"a": 1 - self.planned_share, "b": self.planned_share}
        return Frozen(
            name="simulated",
            model="m",
            design="shadow" if self.design == "shadow" else "randomised",
            start="2027-01-01",
            start_as_written=None,
            duration="28d",
            arms=("a", "b") if self.design == "shadow" else shares,
            assignment="assign" if self.true_share is None else "external",
            primary=Primary(
                metric=self.metric, margin=self.margin, better="lower" if self.metric == "mae" else "higher"
            ),
            outcome_wait="0s",
            planned_units=self.planned_units,
            retrospective=False,
        )


@cache
def assigned(units: int, share: float) -> Flags:
    return np.array([assign("simulated", unit, {"a": 1 - share, "b": share}) == "b" for unit in range(units)])


def answers(right: Flags, truth: Flags) -> Rows:
    everywhere = np.ones(len(right), np.bool_)
    return Rows((truth == right).astype(np.int64), everywhere, truth.astype(np.int64), everywhere)


def randomised_rows(world: World, random: Random, units: np.ndarray, arm: int) -> Batch:
    chance = np.full(len(units), world.accuracy[arm])
    if world.rows_a_unit > 1:  # two rows of one unit correlate at 1/3
        chance = random.beta(2 * chance, 2 * (1 - chance))
    count = len(units) * world.rows_a_unit
    rows = answers(random.random(count) < chance.repeat(world.rows_a_unit), random.random(count) < 0.2)
    if world.hidden_errors:
        shown = (random.random(count) < 0.7) & ((rows.predicted == rows.outcome) | (arm == 0))
        rows = replace(rows, labelled=shown)
    if world.metric == "mae":
        rows = replace(rows, predicted=random.lognormal(0, 1.5, count), outcome=np.zeros(count))
    of_rows = units.repeat(world.rows_a_unit)
    return Batch(replace(rows, unit=of_rows * _SCATTER % 2**32), pl.Series(of_rows), of_rows * world.pace)


def shadow_rows(world: World, random: Random, units: np.ndarray) -> list[Batch]:
    control, candidate = world.accuracy
    only_control = (1 - world.agreement - (candidate - control)) / 2
    draw, truth = random.random(len(units)), random.random(len(units)) < 0.2
    rights = (draw < control, (draw >= only_control) & (draw < only_control + candidate))
    return [Batch(answers(right, truth), pl.Series(units), units * world.pace) for right in rights]


def batches(world: World, random: Random) -> Iterator[list[Batch]]:
    if world.true_share is None:
        in_candidate = assigned(world.units, world.planned_share)
    else:
        in_candidate = random.random(world.units) < world.true_share
    for units in np.arange(world.units).reshape(-1, world.batch):
        if world.design == "shadow":
            yield shadow_rows(world, random, units)
        else:
            yield [randomised_rows(world, random, units[in_candidate[units] == arm], arm) for arm in (0, 1)]


def run_trial(world: World, seed: int) -> Finding:
    tallies = Tallies(world.protocol(), REGRESSION if world.metric == "mae" else BINARY)
    waiting = []
    for batch in batches(world, np.random.default_rng(seed)):
        tallies.arrive(batch)
        waiting.append(batch)
        if len(waiting) > world.late_batches:
            tallies.mature(waiting.pop(0))
        if (finding := decide(tallies)).decision != "continue":
            break
    return finding


def t_test_ever_rejects(world: World, seed: int) -> bool:
    """Welch's test at 5% on the rows whose outcomes have come, after every batch of the same trial."""
    looks = world.units // world.batch
    sums, delays = np.zeros((looks + world.late_batches, 2, 3)), np.random.default_rng([seed, 1])
    for look, arms in enumerate(batches(world, np.random.default_rng(seed))):
        losses = [np.abs(batch.rows.predicted - batch.rows.outcome).astype(float) for batch in arms]
        for arm, loss in enumerate([losses[1] - losses[0]] if world.design == "shadow" else losses):
            delay = delays.integers(arm * world.late_batches // 2, world.late_batches + 1, len(loss))
            np.add.at(sums[:, arm], look + delay * (loss > 0), np.column_stack([loss**0, loss, loss**2]))
    count, total, squares = np.moveaxis(sums[:looks].cumsum(0), -1, 0)
    with np.errstate(all="ignore"):
        mean, variance = np.nan_to_num([total / count, (squares - total**2 / count) / count / (count - 1)])
        return bool((np.abs(mean[:, 0] - mean[:, 1]) > 1.96 * np.sqrt(variance.sum(1))).any())


def wrong(trials: int) -> None:
    worlds = {
        "one row a unit": World(),
        "20 correlated rows a unit": World(rows_a_unit=20, units=2_000, planned_units=1_000, batch=40),
        "late outcomes": World(late_batches=6, true_share=0.5),
    }
    harder = {
        "90/10 split, 1% errors": World(accuracy=(0.99, 0.99), planned_share=0.1, true_share=0.1),
        "mae, log-normal errors, 90/10": World(metric="mae", planned_share=0.1, true_share=0.1),
        "shadow": World(design="shadow"),
        "twenty times the plan": World(planned_units=500, true_share=0.5),
    }
    _count_wrong(worlds, trials)
    _count_wrong(harder, trials // 2)


def _count_wrong(worlds: dict[str, World], trials: int) -> None:
    print(f"Equal arms, 50 looks, {trials} trials each: wrong decisions | repeated t-test")
    for name, world in worlds.items():
        decisions = Counter(run_trial(world, seed).decision for seed in range(trials))
        naive = np.mean([t_test_ever_rejects(world, seed) for seed in range(trials)])
        share = 1 - decisions.pop("continue", 0) / trials
        print(f"  {name:32} {share:5.1%} | {naive:5.1%}   {dict(decisions)}", flush=True)


def limits(trials: int) -> None:
    """The truth lies exactly on the limit, the worst place: either verdict is as good as wrong."""
    print(f"A true value on its limit, 50 looks, {trials} trials each")
    few_units = World(rows_a_unit=20, units=2_000, planned_units=1_000, batch=40)
    for name, world in {"one row a unit": World(), "20 correlated rows a unit": few_units}.items():
        goal = FixedGoal(name="floor", metric="accuracy", min=world.accuracy[1])
        single = {"design": "single", "arms": (), "version": "b", "primary": None, "fixed_goals": (goal,)}
        protocol = msgspec.structs.replace(world.protocol(), **single)
        decisions = Counter(_at_its_limit(world, protocol, seed) for seed in range(trials))
        print(f"  single, {name:28} {dict(decisions)}", flush=True)
    world = World(accuracy=(0.99, 0.99))
    protocol = msgspec.structs.replace(world.protocol(), guardrails=(Guardrail(metric="accuracy", min=0.99),))
    decisions = Counter(_at_its_limit(world, protocol, seed) for seed in range(trials))
    print(f"  guardrail, {'1% errors':25} {dict(decisions)}")


def _at_its_limit(world: World, protocol: Frozen, seed: int) -> str:
    """The first verdict on the protocol's one limit."""
    tallies = Tallies(protocol, BINARY)
    for arms in batches(world, np.random.default_rng(seed)):
        served = arms[-len(protocol.versions) :]
        tallies.arrive(served)
        tallies.mature(served)
        finding = decide(tallies)
        if (verdict := (finding.goals or finding.guardrails)[0].verdict) != "undecided":
            break
    return verdict


def split(trials: int) -> None:
    findings = [run_trial(World(true_share=0.55, units=5_000, batch=100), seed) for seed in range(trials)]
    units = [finding.units for finding in findings if finding.decision == "invalid"]
    print(f"55/45 where 50/50 was planned: {dict(Counter(finding.decision for finding in findings))}")
    print(
        f"  invalid within 5,000 units in {len(units) / trials:.1%}, at a median of {np.median(units):,.0f}"
    )


def missing(trials: int) -> None:
    world = World(hidden_errors=True, true_share=0.5, batch=100)
    decisions = Counter(run_trial(world, seed).decision for seed in range(trials))
    print(f"Equal arms, but the candidate's errors get no outcome: {dict(decisions)}")


def shadow(trials: int) -> None:
    print("Models that agree on 90% of rows: mean labels until `adopt`, shadow | randomised")
    for accuracy in ((0.85, 0.88), (0.75, 0.78), (0.92, 0.95)):
        world = World(accuracy=accuracy, units=40_000, true_share=0.5, batch=100)
        labels: Floats = np.array(
            [
                [run_trial(replace(world, design=design), seed).units for seed in range(trials // 4)]
                for design in ("shadow", "randomised")
            ]
        ).mean(1)
        print(
            f"  accuracy {accuracy}: {labels[0]:,.0f} | {labels[1]:,.0f}, {labels[0] / labels[1]:.2f} times"
        )


def sizing(trials: int) -> None:
    units = 100 * math.ceil(units_to_show(0.03, 4 * 0.85 * 0.15, 0.05) / 100)
    world = World(margin=0.03, units=units, planned_units=units, batch=units // 20, true_share=0.5)
    adopted = np.mean([run_trial(world, seed).decision == "adopt" for seed in range(trials)])
    print(f"Equal arms and a margin of 0.03: {adopted:.0%} adopt within the {units:,} units announced")


def started(agent: Agent, folder: Path, **protocol: Any) -> TrialReport:
    path = folder / "trial.yaml"
    path.write_text(yaml.safe_dump({"model": "m", **protocol}, sort_keys=False))
    with agent.caught_up("m") as work:
        lifecycle.start(work, read_document(path, Protocol), retrospective=True)
        return lifecycle.status(work, protocol["name"])


def open_agent(folder: Path, classes: list[str]) -> Agent:
    model = {"task": "binary", "classes": classes, "positive": classes[1]}
    (folder / "robust-agent.yaml").write_text(yaml.safe_dump({"models": {"m": model}}))
    return Agent.open(folder / "robust-agent.yaml")


def electricity(_: int) -> None:
    if not ELECTRICITY.is_dir():
        print("electricity: skipped, as ../shared/data is absent")
        return
    served = pl.read_parquet(ELECTRICITY / "predictions.parquet")
    with tempfile.TemporaryDirectory() as name, open_agent(Path(name), ["DOWN", "UP"]) as agent:
        # Neighbouring half-hours are alike, so the unit is the day.
        agent.ingest("m", served.with_columns(unit=pl.col("timestamp").dt.date(), version=pl.lit("served")))
        challenger = pl.read_parquet(ELECTRICITY / "predictions_challenger.parquet")
        agent.ingest("m", challenger.with_columns(version=pl.lit("challenger")), shadow=True)
        agent.ingest("m", ELECTRICITY / "outcomes.parquet", outcomes=True)
        for metric in ("accuracy", "recall", "log_loss"):
            report = started(
                agent,
                Path(name),
                name=metric,
                design="shadow",
                start=served["timestamp"][0].isoformat(),
                duration="3y",
                arms=["served", "challenger"],
                primary={"metric": metric},
                planned_units=180,
            )
            value, low, high = report.difference.value, report.difference.low, report.difference.high
            print(
                f"electricity, {metric}: {report.decision} after {report.units} days and "
                f"{report.arms[0].labelled:,} labels, {value:+.3f} ({low:+.3f} to {high:+.3f})"
            )


def cost(_: int, rows: int = 1_000_000) -> None:
    random, now = np.random.default_rng(0), times.now()
    units = random.integers(rows // 5, size=rows + 100)
    frame = pl.DataFrame(
        {
            "id": np.arange(rows + 100),
            "timestamp": np.linspace(now - 7 * times.DAY, now, rows + 100).astype("datetime64[us]"),
            "unit": units,
            "version": np.where(assigned(rows // 5, 0.5)[units], "b", "a"),
            "prediction": random.choice(["no", "yes"], rows + 100),
            "outcome": random.choice(["no", "yes"], rows + 100),
        }
    )
    with tempfile.TemporaryDirectory() as name, open_agent(Path(name), ["no", "yes"]) as agent:
        agent.ingest("m", frame[:rows])
        protocol = {"name": "simulated", "design": "randomised", "start": "8d", "duration": "28d"}
        started(agent, Path(name), **protocol, arms={"a": 0.5, "b": 0.5}, primary={"metric": "accuracy"})
        agent.ingest("m", frame[rows:])
        with agent.caught_up("m") as work:
            looks: dict[str, Callable[[], object]] = {
                "the sidecar, after 100 new rows": lambda: hooks.trial_reports(work, 0, now),
                "`trial status`, after them": lambda: lifecycle.status(work, "simulated"),
                "`trial status`, with nothing new": lambda: lifecycle.status(work, "simulated"),
            }
            for label, look in looks.items():
                begun = time.process_time()
                look()
                print(f"Retrospective, {rows:,} rows, {label}: {time.process_time() - begun:.3f} CPU s")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (wrong, limits, split, missing, shadow, sizing, electricity, cost)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--trials", type=int, default=400)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.trials)
