"""The report's sections on benchmarks."""

from collections.abc import Iterator

from robust_agent.metrics.judge import overall
from robust_agent.render.parts import TONES, Line, Section, Table
from robust_agent.render.wording import moment, number, plural, share, with_interval
from robust_agent.sections.benchmarks.report import BenchmarkReport, Result, Sweep
from robust_agent.sections.report import ModelReport


def sections(report: ModelReport) -> list[Section]:
    return [summary(benchmark, report.timezone) for benchmark in report.benchmarks]


def summary(report: BenchmarkReport, zone: str = "UTC") -> Section:
    scope = (
        f"{plural(report.data.rows, 'row')} of {report.data.source}, run {moment(report.ran, zone)} {zone}"
    )
    parts: list[Line | Table] = [Line(scope, "quiet"), *_goals(report), _side_by_side(report)]
    if any(version.perturbations for version in report.versions.values()):
        parts += _limits(report) if report.goals else [_at_worst(report)]
    parts += [Line(note, "doubt") for note in (*_failures(report), *report.notes)]
    return Section(f"Benchmark {report.name}", parts)


def in_full(report: BenchmarkReport, zone: str = "UTC") -> list[Section]:
    """Every severity of every perturbation, and then the summary, which stays on the screen."""
    sweeps = next(iter(report.versions.values())).perturbations
    digests = [Line(f"{data.sha256}  {data.source}") for data in (report.data, *report.sets.values())]
    return [
        Section(f"Data (SHA-256), perturbed with seed {report.seed}", [*digests]),
        *(Section(f"{name}: {sweep.unit}", [_steps(report, name)]) for name, sweep in sweeps.items()),
        summary(report, zone),
    ]


def _goals(report: BenchmarkReport) -> Iterator[Line]:
    yield from (Line(f"Goal {name}: {words}") for name, words in report.goals.items())
    for name, version in report.versions.items():
        if report.goals:
            yield Line(f"{name}: {version.verdict.upper()}", TONES[version.verdict])
        if contrast := version.against_first:
            first, drop = next(iter(report.versions)), with_interval(contrast.drop, signed=True)
            changed = share(contrast.changed.value)
            yield Line(f"{name} against {first}: {report.metric} drop {drop}, {changed} of answers differ")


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
    return [
        with_interval(result.estimate),
        with_interval(result.drop, signed=True) if result.drop else "",
        share(result.changed.value) if result.changed else "",
        f"{result.failed:,}" if result.failed else "",
        Line(words, TONES[verdict]) if result.goals else "",
    ]


def _limits(report: BenchmarkReport) -> list[Line | Table]:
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
