"""The metrics of each segment value and of each version, and versions that scored the same ids."""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from operator import neg, pos

from msgspec.structs import asdict

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.course import Slicing
from robust_agent.metrics.time.outline import VERSION
from robust_agent.sections.assessment import CAPS, Assessment, Subject
from robust_agent.sections.base import Evidence, Section, Step, register
from robust_agent.sections.conclusion import direction_of_change
from robust_agent.sections.display.charts import Gauge, Limits, gauge
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table, more
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, share, with_interval
from robust_agent.sections.performance import UNVERSIONED, Measured, contrast, counts, version_label
from robust_agent.sections.report import Metrics, ModelReport, Performance, Slice, Version
from robust_agent.tasks import TASKS, Task

_BADNESS: dict[str, Callable[[float], float]] = {
    "higher": neg,
    "lower": pos,
    "zero": abs,
    "neither": lambda _: 0,
}


@register
class Segments(Section[ModelReport]):
    name, place = "segments", 100

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        for name in asked.current.layout.segments:
            found = [rows.digest.segments.get(name, {}) for _, rows in asked.sides(report)]
            for part, rows, values in _kept(asked, report, "segment_value", found):
                named = () if asked.gauged else _singled_out(report, name, rows)
                ordered = rows.layout.in_order(name, {*values, *named})
                part.segments[name] = {value: _slice(asked, rows, (name, value))[0] for value in ordered}

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        for name in (report.matured or report).segments:
            yield Block(f"By {name}", _table(report, name, worst_first(report, name), most))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for name, now in report.segments.items():
            judged = (report.matured or report).segments[name]
            for value in now | judged:
                its = series.of(segment=name, value=value)
                _add_slice(its, "segment", asked.task, now.get(value), judged.get(value))

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield from ((Step.ANALYSE, block) for block in self.blocks(report, None))


@register
class Versions(Section[ModelReport]):
    name, place = "versions", 120

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        task = asked.task
        found = [rows.digest.versions(task) for _, rows in asked.sides(report)]
        for part, rows, versions in _kept(asked, report, "version", found):
            if set(versions) == {UNVERSIONED} and not rows.digest.shadow and not asked.gauged:
                continue  # The report has these figures already. Dashboards want them by version even so.
            for name in versions:
                its, before = _slice(asked, rows, (VERSION, name))
                shadow = name not in rows.digest.served
                part.versions[version_label(name)] = Version(**asdict(its), shadow=shadow, reference=before)
        if asked.stored and not asked.gauged:
            from robust_agent.sections.samples import pair_versions

            report.pairs = pair_versions(asked.stored.context, asked.mature, *asked.judged)

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Versions", _versions(report, most))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        judged = (report.matured or report).versions
        for name in report.versions | judged:
            its, sides = series.of(version=name), (report.versions.get(name), judged.get(name))
            _add_slice(its, "version", asked.task, *sides)
            shadow = all(side.shadow for side in sides if side)
            its.add("version_shadow", "1 if none of the version's answers was served.", shadow)


def _singled_out(report: ModelReport, segment: str, rows: Measured) -> list[str]:
    """The worst of those that goals have judged apart, though the segment pools them."""
    if segment not in rows.digest.rest:
        return []
    goals = [goal for goal in report.goals if goal.each == segment]
    named = [end.segment for goal in goals for end in (goal.best, goal.worst) if end]
    named += [value for goal in goals for value, its in goal.segments.items() if its.verdict == "violated"]
    return [value for value in named[: CAPS["segment_value"]] if value in rows.values(segment)]


def _kept(
    asked: Assessment, report: ModelReport, subject: Subject, found: list[dict[str, Summary]]
) -> Iterator[tuple[Performance, Measured, dict[str, Summary]]]:
    """Each side with its slices, by name. A cap keeps the same ones on both: the largest."""
    either = {**found[-1], **found[0]}
    kept = sorted(asked.capped(subject, either, lambda key: (key in found[0], either[key].predictions)))
    for (part, rows), its in zip(asked.sides(report), found, strict=True):
        yield part, rows, {key: its[key] for key in kept if key in its}


def _slice(asked: Assessment, rows: Measured, of: Slicing) -> tuple[Slice, Metrics]:
    names, evidence = asked.metrics(rows, asked.featured), rows.evidence(of)
    if asked.gauged:  # No gauge shows a slice's change.
        return Slice(counts=counts(evidence.summary), metrics=evidence.figures(names)), {}
    return contrast(evidence, names)


def _add_slice(series: Series, kind: str, task: Task, now: Slice | None, judged: Slice | None) -> None:
    series.rows(kind, now.counts.predictions if now else 0, judged.counts.labelled if judged else 0)
    for name, estimate in ((now.metrics if now else {}) | (judged.metrics if judged else {})).items():
        series.estimate(f"{kind}_{name}", f"For one {kind}. {metrics_for(task)[name].explanation}", estimate)


def metric_for(report: ModelReport, segment: str) -> str:
    """The one by which the segment's values are listed: a goal's, if one fits."""
    fitting = (goal for goal in report.goals if goal.of_class is None and goal.each in (segment, None))
    ranked = sorted(fitting, key=lambda goal: (goal.each is None, goal.verdict != "violated"))
    return ranked[0].metric if ranked else report.as_task().leading[0]


def violating(report: ModelReport, segment: str) -> set[str]:
    findings = (entry for goal in report.goals if goal.each == segment for entry in goal.segments.items())
    return {value for value, finding in findings if finding.verdict == "violated"}


def worst_first(report: ModelReport, segment: str) -> list[tuple[str, Slice]]:
    """Those that violate a goal, then those that are surely worse than the whole, then the rest.

    Each group goes by the metric, so a value with three unlucky rows does not push out one that is broken.
    """
    judged, name = report.matured or report, metric_for(report, segment)
    badness = _BADNESS[metrics_for(report.as_task())[name].direction]
    whole = judged.metrics.get(name, Estimate(None)).value
    broken = violating(report, segment)

    def rank(entry: tuple[str, Slice]) -> tuple[bool, bool, float, int]:
        found, size = entry[1].metrics[name], entry[1].counts.predictions
        if found.value is None:
            return entry[0] in broken, False, -inf, size
        ends = [end for end in (found.low, found.high) if end is not None]
        surely = (
            whole is not None and bool(ends) and badness(min(max(whole, ends[0]), ends[-1])) > badness(whole)
        )
        return entry[0] in broken, surely, badness(found.value), size

    return sorted(judged.segments[segment].items(), key=rank, reverse=True)


def segment_gauge(report: ModelReport, segment: str, shown: list[tuple[str, Slice]]) -> Gauge | None:
    """One scale for the values' intervals, and for the whole model's figure."""
    name = metric_for(report, segment)
    whole = (report.matured or report).metrics.get(name, Estimate(None)).value
    return None if whole is None else gauge([its.metrics[name] for _, its in shown], Limits(), whole)


def _table(
    report: ModelReport, name: str, slices: Sequence[tuple[str, Slice]], most: int | None
) -> Iterator[Part]:
    metric = metric_for(report, name)
    rows: list[list[str | Line]] = []
    for label, found in slices[:most]:
        moved = found.change.get(metric, Estimate(None))
        shift = "" if moved.value is None else number(moved.value, signed=True)
        size, labelled = f"{found.counts.predictions:,}", share(found.counts.coverage)
        rows.append([label, size, labelled, with_interval(found.metrics[metric]), shift])
    if rows:
        yield Table(["", "predictions", "labelled", metric, "change" if report.reference else ""], rows)
    yield from more(len(slices), most)


def _versions(report: ModelReport, most: int | None) -> Iterator[Part]:
    versions = (report.matured or report).versions
    if len(versions) > 1 or any(version.shadow for version in versions.values()):
        labelled = {
            name + (" (shadow)" if version.shadow else ""): version for name, version in versions.items()
        }
        largest = sorted(labelled.items(), key=lambda entry: -entry[1].counts.predictions)
        yield from _table(report, "", largest, most)
    for pair in report.pairs:
        comparison = pair.comparison
        agreement = f"agree on {share(comparison.agreement.value)}, kappa {number(comparison.kappa.value)}"
        if TASKS[report.task].numeric:
            agreement = f"their predictions' correlation is {number(comparison.agreement.value)}"
        agreement = "" if comparison.agreement.value is None else f": {agreement}"
        yield Line(f"{pair.candidate} against {pair.control}, on {comparison.rows:,} shared ids{agreement}")
        for name in report.as_task().leading:
            if (difference := comparison.difference.get(name)) and difference.value is not None:
                way = direction_of_change(metrics_for(report.as_task())[name], difference)
                words = f"{name} {with_interval(difference, signed=True)} {way}".rstrip()
                yield Line(words, TONES.get(way, "plain"), 1)
