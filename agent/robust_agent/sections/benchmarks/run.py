"""Running a benchmark: one pass over the data for each set and each severity."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np
from msgspec import structs

from robust_agent.config.schema import Bounds, Config, Goal
from robust_agent.config.wording import in_words, subject
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.metrics.judge import overall
from robust_agent.sections.benchmarks import stored
from robust_agent.sections.benchmarks.datasets.data import Block, Truth
from robust_agent.sections.benchmarks.plan import Functions, Plan, open_plan
from robust_agent.sections.benchmarks.report import BenchmarkReport, Result, Step, Sweep, VersionResult
from robust_agent.sections.benchmarks.scoring import Baseline, sweep
from robust_agent.sections.benchmarks.versions import Answers, Reply, joined
from robust_agent.store.database import Database

_ENOUGH_FAILURES = 50


def run(
    config: Config, database: Database, path: Path, functions: Functions, on_progress: Callable[[float], None]
) -> BenchmarkReport:
    # What the user's code prints must not end up in the JSON.
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        plan = open_plan(path, config, functions, stack)
        with database.session() as session:  # Also fails now, not after hours, if the database is away.
            earlier = stored.latest(session, plan.model_name, times.now())
        report = _Run(plan, on_progress).report()
    report.notes += [*_refusals(report), *_changed_data(report, earlier)]
    with database.session() as session:
        stored.save(session, report)
    return report


class _Run:
    def __init__(self, plan: Plan, on_progress: Callable[[float], None]) -> None:
        self._plan, self._on_progress = plan, on_progress
        passes = 1 + sum(len(perturbation.severities) for perturbation in plan.perturbations.values())
        self._rows_in_all = passes * plan.clean.data.rows + sum(each.data.rows for each in plan.sets.values())
        self._rows_done = 0
        self._notes = list(plan.notes)

    def report(self) -> BenchmarkReport:
        plan = self._plan
        return BenchmarkReport(
            versions=self._versions(),
            name=plan.spec.name,
            model=plan.model_name,
            ran=times.to_datetime(times.now()),
            kind=plan.spec.kind,
            seed=plan.spec.seed,
            metric=plan.criteria.metric,
            data=plan.clean.described(),
            sets={name: loaded.described() for name, loaded in plan.sets.items()},
            goals={goal.name: _in_words(goal) for goal in plan.criteria.goals},
            notes=self._notes,
        )

    def _versions(self) -> dict[str, VersionResult]:
        plan = self._plan
        clean = self._ask(plan.clean.data.blocks(), plan.clean.truth, must_answer=True)
        self._notes += _quantiles_lacking(clean, plan.model.quantile_fields)
        baselines = {name: Baseline(plan.criteria, answers) for name, answers in clean.items()}
        first = next(iter(baselines.values()))
        results = {
            name: VersionResult(
                source=plan.versions[name].source,
                verdict="undecided",
                clean=baseline.own_result(),
                against_first=None if baseline is first else first.contrast(clean[name]),
            )
            for name, baseline in baselines.items()
        }
        for key, loaded in plan.sets.items():
            for name, answers in self._ask(loaded.data.blocks(), loaded.truth).items():
                results[name].sets[key] = baselines[name].result(answers, paired=loaded.spec.same_rows)
        for key in plan.perturbations:
            for name, swept in self._sweeps(key, baselines, results).items():
                results[name].perturbations[key] = swept
        for result in results.values():
            result.verdict = overall(v for each in self._required(result) for v in each.goals.values())
        return results

    def _sweeps(
        self, key: str, baselines: dict[str, Baseline], results: dict[str, VersionResult]
    ) -> dict[str, Sweep]:
        perturbation, clean = self._plan.perturbations[key], self._plan.clean
        steps: dict[str, list[Step]] = {name: [] for name in baselines}
        for severity in perturbation.severities:
            for name, answers in self._ask(perturbation.blocks(clean.data, severity), clean.truth).items():
                steps[name].append(Step(severity=severity, **structs.asdict(baselines[name].result(answers))))
        return {name: sweep(perturbation.unit, results[name].clean, steps[name]) for name in steps}

    def _required(self, result: VersionResult) -> list[Result]:
        withstood = (
            step
            for key, swept in result.perturbations.items()
            for step in swept.steps
            if step.severity <= self._plan.perturbations[key].withstand
        )
        return [result.clean, *result.sets.values(), *withstood]

    def _ask(self, blocks: Iterable[Block], truth: Truth, *, must_answer: bool = False) -> dict[str, Answers]:
        plan = self._plan
        replies: dict[str, list[Reply]] = {name: [] for name in plan.versions}
        for block in blocks:
            for name, version in plan.versions.items():
                replies[name].append(version.reply(block, plan.model, plan.spec.batch_size))
                if must_answer:
                    _check_answered(name, replies[name], len(truth))
            self._rows_done += len(block)
            self._on_progress(self._rows_done / self._rows_in_all)
        return {name: joined(found, truth, plan.model) for name, found in replies.items()}


def _check_answered(name: str, replies: list[Reply], rows: int) -> None:
    """A version that answers none of the first clean rows is set up wrongly, and is not merely fragile."""
    if all(reply.rows["prediction"].is_null().all() for reply in replies):
        asked = sum(reply.rows.height for reply in replies)
        if asked >= min(rows, _ENOUGH_FAILURES):
            cause = replies[0].failure or f"its server refused them: {replies[0].refusal}"
            raise UserError(f"version {name} answered none of {asked:,} clean rows: {cause}")


def _quantiles_lacking(clean: dict[str, Answers], fields: tuple[str, ...]) -> Iterator[str]:
    for name, answers in clean.items():
        if lacking := [field for field in fields if np.isnan(answers.rows.own[field]).all()]:
            yield f"{name} gave no {', '.join(lacking)}. Each quantile is read from an output of that name."


def _in_words(goal: Goal) -> str:
    limits = in_words(Bounds(goal.min, goal.max)) or f"within {goal.max_drop:g} of clean data"
    return f"{subject(goal.metric, goal.of_class)} {limits}"


def _refusals(report: BenchmarkReport) -> Iterator[str]:
    for name, version in report.versions.items():
        results: list[tuple[str, Result]] = [("clean data", version.clean), *version.sets.items()]
        for key, swept in version.perturbations.items():
            results += [(f"{key} {step.severity:g}", step) for step in swept.steps if step.refused][:1]
        for where, result in results:
            if result.refused:
                yield (
                    f"The server of {name} refused {result.refused:,} of {result.rows:,} rows of {where}. "
                    f"The model never saw them, so they are left out, and no goal is met: {result.refusal}"
                )


def _changed_data(report: BenchmarkReport, earlier: list[BenchmarkReport]) -> list[str]:
    return [
        f"The data differ from those of the run of {last.ran:%Y-%m-%d %H:%M} UTC: do not compare the two."
        for last in earlier
        if last.name == report.name and last.data.sha256 != report.data.sha256
    ]
