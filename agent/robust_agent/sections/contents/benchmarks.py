"""The latest run of each benchmark."""

from collections.abc import Iterator

from robust_agent.core.times import from_datetime
from robust_agent.metrics.judge import overall
from robust_agent.sections.assessment import MOST_EVIDENCE, Assessment
from robust_agent.sections.base import SUPPORTED, Clause, Evidence, Section, Step, register
from robust_agent.sections.benchmarks.report import BenchmarkReport, Result, Sweep, VersionResult
from robust_agent.sections.display.charts import Chart, banded, y_range
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import listed, moment, number, plural, share, some, with_interval
from robust_agent.sections.report import ModelReport

_SWEEPS_SHOWN = 12
_VERSION_STYLES = ("first", "second", "third", "fourth")


@register
class Benchmarks(Section[ModelReport]):
    name, place, gauged = "benchmarks", 160, "model"

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if asked.stored:
            from robust_agent.sections.benchmarks.stored import latest

            report.benchmarks = latest(asked.stored.context.session, asked.stored.context.name, asked.until)

    def blocks(self, report: ModelReport, most: int | None) -> list[Block]:
        return [summary(benchmark, report.timezone) for benchmark in report.benchmarks]

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for benchmark in sorted(report.benchmarks, key=lambda benchmark: benchmark.ran)[-MOST_EVIDENCE:]:
            _add_benchmark(series.of(benchmark=benchmark.name), benchmark)

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        for run in report.benchmarks:
            for data in (run.data, *run.sets.values()):
                words = f"{run.name}: {data.source}, {plural(data.rows, 'row')}, SHA-256 {data.sha256}"
                yield Step.PLAN, Block("Data of benchmarks", [Line(words)])
            yield Step.ANALYSE, summary(run, report.timezone)
            yield Step.DECIDE, Block(SUPPORTED, _summed_up(run, ledger))

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        yield Clause("7.4", "Benchmarks", some(len(report.benchmarks), "benchmark"), "Run a benchmark.")
        versions = [version for benchmark in report.benchmarks for version in benchmark.versions.values()]
        perturbed = sorted({name for version in versions for name in (*version.perturbations, *version.sets)})
        yield Clause("Annex A", "Perturbed data", ", ".join(perturbed), "Run a benchmark with perturbations.")


def summary(report: BenchmarkReport, zone: str = "UTC") -> Block:
    scope = f"{plural(report.data.rows, 'row')} of {report.data.source}, run {moment(report.ran, zone)}"
    parts: list[Part] = [Line(scope, "quiet"), *_goals(report), _side_by_side(report)]
    if any(version.perturbations for version in report.versions.values()):
        parts += _limits(report) if report.goals else [_at_worst(report)]
    parts += [Line(note, "doubt") for note in (*_failures(report), *report.notes)]
    return Block(f"Benchmark {report.name}", parts)


def in_full(report: BenchmarkReport, zone: str = "UTC") -> list[Block]:
    """Every severity of every perturbation, and then the summary, which stays on the screen."""
    sweeps = next(iter(report.versions.values())).perturbations
    digests = [Line(f"{data.sha256}  {data.source}") for data in (report.data, *report.sets.values())]
    return [
        Block(f"Data (SHA-256), perturbed with seed {report.seed}", [*digests]),
        *(Block(f"{name}: {sweep.unit}", [_steps(report, name)]) for name, sweep in sweeps.items()),
        summary(report, zone),
    ]


def _goals(report: BenchmarkReport) -> Iterator[Line]:
    yield from (Line(f"Goal {name}: {words}") for name, words in report.goals.items())
    for name, version in report.versions.items():
        if report.goals:
            yield _standing(version, f"{name}: {version.verdict.upper()}")
        if contrast := version.against_first:
            first, drop = next(iter(report.versions)), with_interval(contrast.drop, signed=True)
            changed = share(contrast.changed.value)
            yield Line(f"{name} against {first}: {report.metric} drop {drop}, {changed} of answers differ")


def _standing(version: VersionResult, verdict: str) -> Line:
    """The verdict leaves out the severities that need not be withstood, so it is never shown alone."""
    broken = [
        f"{name} at {min(severities):g}"
        for name, sweep in version.perturbations.items()
        if (severities := [severity for severity in sweep.breaks_at.values() if severity])
    ]
    if not broken:
        return Line(verdict, TONES[version.verdict])
    if version.verdict == "violated":
        return Line(f"{verdict}; a goal breaks under {listed(broken)}", "bad")
    return Line(f"{verdict} on what it must withstand, but a goal breaks under {listed(broken)}", "doubt")


def _summed_up(run: BenchmarkReport, ledger: Ledger) -> Iterator[Line]:
    for name, version in run.versions.items():
        start = f"Benchmark {run.name}, version {name}"
        if run.goals:
            line = _standing(version, f"{start}: {version.verdict}")
            yield Line(f"{line.text}.", line.tone)
            continue
        worst = [
            (step.drop.value, f"; at worst {number(step.estimate.value)}, under {key} at {step.severity:g}")
            for key, sweep in version.perturbations.items()
            for step in sweep.steps
            if step.drop and step.drop.value is not None
        ]
        clean = f"{run.metric} {number(version.clean.estimate.value)} on clean data"
        yield Line(f"{start} has no goal: {clean}{max(worst, default=(0, ''))[1]}.")
    if earlier := [str(it.number) for it in ledger.of("benchmark") if it.subject == run.name][:-1]:
        yield Line(
            f"Benchmark {run.name} had other results before: entries {listed(earlier[::-1])}.", "quiet"
        )


def _side_by_side(report: BenchmarkReport) -> Table:
    rows = [("clean", name, version.clean) for name, version in report.versions.items()]
    rows += [(key, name, v.sets[key]) for key in report.sets for name, v in report.versions.items()]
    return _results(report, "data", rows)


def _steps(report: BenchmarkReport, perturbation: str) -> Table:
    rows = [
        (f"{step.severity:g}", name, step)
        for name, version in report.versions.items()
        for step in version.perturbations[perturbation].steps
    ]
    return _results(report, "severity", [*sorted(rows, key=lambda row: row[2].severity)])


def _results(report: BenchmarkReport, first: str, results: list[tuple[str, str, Result]]) -> Table:
    """Columns that no row fills are left out."""
    header = [first, "version", report.metric, "drop", "changed", "failed", "goals"]
    rows = [[label, version, *_cells(result)] for label, version, result in results]
    filled = [place for place in range(len(header)) if any(row[place] for row in rows)]
    return Table([header[place] for place in filled], [[row[place] for place in filled] for row in rows])


def _cells(result: Result) -> list[str | Line]:
    verdict = overall(result.goals.values())
    deciding = ", ".join(name for name, found in result.goals.items() if found == verdict)
    words = verdict if verdict == "met" or len(result.goals) == 1 else f"{verdict}: {deciding}"
    reasons = [reason for name, reason in result.reasons.items() if result.goals[name] == verdict]
    words += f" ({reasons[0]})" if reasons else ""
    return [
        with_interval(result.estimate),
        with_interval(result.drop, signed=True) if result.drop else "",
        share(result.changed.value) if result.changed else "",
        f"{result.failed:,}" if result.failed else "",
        Line(words, TONES[verdict]) if result.goals else "",
    ]


def _limits(report: BenchmarkReport) -> list[Part]:
    versions = report.versions.values()
    rows: list[list[str | Line]] = [
        [name, goal, *(_limit(version.perturbations[name], goal) for version in versions)]
        for name in next(iter(versions)).perturbations
        for goal in report.goals
    ]
    return [
        Line("The severity that each goal withstands:"),
        Table(["perturbation", "goal", *report.versions], rows),
    ]


def _limit(sweep: Sweep, goal: str) -> Line:
    holds, breaks = sweep.holds_to[goal], sweep.breaks_at[goal]
    if breaks == 0:
        return Line("violated on clean data", "bad")
    if holds == sweep.steps[-1].severity:
        return Line(f"met throughout, to {holds:g}", "good")
    shown = (
        "undecided on clean data"
        if holds is None
        else f"met to {holds:g}"
        if holds
        else "met only when clean"
    )
    if breaks is None:
        return Line(shown if holds is None else f"{shown}, then undecided", "doubt")
    return Line(f"{shown}, breaks at {breaks:g}")


def _at_worst(report: BenchmarkReport) -> Table:
    versions = report.versions.values()
    rows: list[list[str | Line]] = [
        [
            f"{name} {sweep.steps[-1].severity:g}",
            *(number(version.perturbations[name].steps[-1].estimate.value) for version in versions),
        ]
        for name, sweep in next(iter(versions)).perturbations.items()
    ]
    return Table([f"{report.metric} at", *report.versions], rows)


def _failures(report: BenchmarkReport) -> Iterator[str]:
    for name, version in report.versions.items():
        met: list[tuple[str, Result]] = [("clean data", version.clean), *version.sets.items()]
        for key, sweep in version.perturbations.items():
            met += [(f"{key} {step.severity:g}", step) for step in sweep.steps if step.failed][:1]
        for where, result in met:
            if result.failed:
                yield f"{name} failed on {plural(result.failed, 'row')} of {where}: {result.failure}"


def lines_left_out(benchmark: BenchmarkReport) -> int:
    counts = [len(version.perturbations) for version in benchmark.versions.values()]
    return sum(counts) - sum(min(count, _SWEEPS_SHOWN) for count in counts[: len(_VERSION_STYLES)])


def sweeps(benchmark: BenchmarkReport) -> Iterator[Chart]:
    versions = list(benchmark.versions.items())[: len(_VERSION_STYLES)]
    for name, sweep in list(versions[0][1].perturbations.items())[:_SWEEPS_SHOWN]:
        results: dict[str, list[Result]] = {
            label: [version.clean, *version.perturbations[name].steps] for label, version in versions
        }
        series = [
            banded(label, style, [result.estimate for result in steps])
            for (label, steps), style in zip(results.items(), _VERSION_STYLES, strict=False)
        ]
        severities = [0, *(step.severity for step in sweep.steps)]
        yield Chart(
            title=name,
            caption=f"{benchmark.metric} as severity rises: {sweep.unit}.",
            x=severities,
            series=series,
            tips=[
                f"At {severity:g}: " + ", ".join(f"{line.name} {number(line.y[place])}" for line in series)
                for place, severity in enumerate(severities)
            ],
            x_title="severity",
            y_range=y_range(series),
        )


def _add_benchmark(series: Series, benchmark: BenchmarkReport) -> None:
    series.moment("benchmark_run", "When the benchmark last ran.", from_datetime(benchmark.ran))
    for name, version in benchmark.versions.items():
        its = series.of(version=name, metric=benchmark.metric)
        help = "1 for the verdict of the benchmark's goals, 0 for the other two."
        its.verdict("benchmark_verdict", help, version.verdict)
        its.estimate("benchmark_value", "The benchmark's metric on the clean data.", version.clean.estimate)
        for perturbation, sweep in version.perturbations.items():
            drops = [step.drop.value for step in sweep.steps if step.drop and step.drop.value is not None]
            help = "How much worse the metric is at the perturbation's worst severity."
            its.of(perturbation=perturbation).add("benchmark_worst_drop", help, max(drops, default=None))
