"""What each chart shows. assets/charts.js draws these as they stand, and words nothing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

from msgspec import Struct

from robust_agent.core.estimates import Curve, Estimate
from robust_agent.drift.reference.distances import Histogram
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.render.html.limits import levels, scale_around
from robust_agent.render.wording import moment, number, plural, share, with_interval
from robust_agent.sections.benchmarks.report import BenchmarkReport, Result
from robust_agent.sections.report import ModelReport, Point

_SWEEPS_SHOWN = 12
_VERSION_STYLES = ("first", "second", "third", "fourth")


class Series(Struct, omit_defaults=True):
    name: str
    style: str
    """A colour of the style sheet."""
    y: Sequence[float | None]
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None


class Rule(Struct):
    name: str
    style: Literal["reference", "goal"]
    y: float


class Chart(Struct, kw_only=True, omit_defaults=True):
    title: str
    caption: str
    x: Sequence[float]
    series: list[Series]
    tips: list[str]
    """What pointing at each x says."""
    bars: bool = False
    percent: bool = False
    x_title: str | None = None
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None
    labels: list[str] | None = None
    """For an x that counts bins."""
    zone: str | None = None
    """For an x in seconds since 1970."""
    rules: list[Rule] = []
    shades: list[tuple[float, float]] = []


def over_time(model: ModelReport) -> list[Chart]:
    if len(model.timeline) < 2 or not (step := model.timeline_seconds):
        return []
    periods = dict(_periods(model.timeline, step))
    goals = sorted(model.goals, key=lambda goal: goal.verdict != "violated")
    named = [goal.metric for goal in goals if goal.of_class is None]
    names = [
        name
        for name in dict.fromkeys([*named, *model.timeline[0].metrics])
        if any(_at(point, name).value is not None for point in model.timeline)
    ]
    charts = [*(_metric(model, name, periods) for name in names), _traffic(model, periods)]
    begin, end = min(periods) - step / 2, max(periods) + step / 2
    for chart in charts:
        chart.zone, chart.x_range = model.timezone, (begin, end)
        chart.shades = [
            (episode.onset.timestamp(), episode.ended.timestamp() if episode.ended else end)
            for episode in model.drift.episodes
        ]
    return charts


def _periods(timeline: list[Point], step: int) -> Iterator[tuple[float, Point | None]]:
    """By their middles. None breaks the line where no prediction came."""
    middles = [point.start.timestamp() + step / 2 for point in timeline]
    for (middle, following), point in zip(pairwise([*middles, 0]), timeline, strict=True):
        yield middle, point
        if following - middle > 1.5 * step:
            yield middle + step, None


def _at(point: Point | None, name: str) -> Estimate:
    return point.metrics[name] if point else Estimate(None)


def _metric(model: ModelReport, name: str, periods: dict[float, Point | None]) -> Chart:
    series = _banded("production", "first", [_at(point, name) for point in periods.values()])
    rules = [Rule(f"goal {number(level)}", "goal", level) for level in levels(model, name)]
    if (reference := model.reference.get(name, Estimate(None)).value) is not None:
        rules.append(Rule(f"reference {number(reference)}", "reference", reference))
    return Chart(
        title=name,
        caption=metrics_for(model.task)[name].explanation,
        x=list(periods),
        series=[series],
        tips=[
            f"{moment(point.start, model.timezone)}: {with_interval(_at(point, name))}" if point else ""
            for point in periods.values()
        ],
        rules=rules,
        y_range=_range([series], [rule.y for rule in rules]),
    )


def _traffic(model: ModelReport, periods: dict[float, Point | None]) -> Chart:
    points = periods.values()
    return Chart(
        title="predictions",
        caption="In each period, and those with labels.",
        x=list(periods),
        series=[
            Series("all", "muted", [point.counts.predictions if point else 0 for point in points]),
            Series("labelled", "first", [point.counts.labelled if point else 0 for point in points]),
        ],
        tips=[
            f"{moment(point.start, model.timezone)}: {plural(point.counts.predictions, 'prediction')}, "
            f"{share(point.counts.coverage)} labelled"
            if point
            else ""
            for point in points
        ],
        bars=True,
    )


def _banded(name: str, style: str, estimates: list[Estimate]) -> Series:
    value, low, high = zip(*((found.value, found.low, found.high) for found in estimates), strict=True)
    return Series(name, style, value, low, high)


def _range(series: list[Series], rules: Sequence[float] = ()) -> tuple[float, float]:
    """Cuts off unusually wide intervals: one period with three labels must not flatten all the others."""
    usual, edges = list(rules), []
    for line in series:
        usual += [value for value in line.y if value is not None]
        for edge in (line.low, line.high):
            if known := [value for value in edge or () if value is not None]:
                usual.append(median(known))
                edges += known
    reach = scale_around(usual or [0], 0.5)
    scale = scale_around([*usual, *(edge for edge in edges if reach.low <= edge <= reach.high)] or [0], 0.05)
    return scale.low, scale.high


def curves(model: ModelReport) -> Iterator[Chart]:
    if not (found := model.curves):
        return
    if roc := found.roc:
        caption = "Recall, as more false alarms are accepted."
        yield _curve("ROC", caption, roc, "false positive rate", ("chance", roc.x))
    if found.precision_recall:
        caption = "Precision, as more positives are sought."
        yield _curve("Precision and recall", caption, found.precision_recall, "recall")
    if calibration := found.calibration:
        caption = "How often each score comes true."
        yield _curve("Calibration", caption, calibration, "mean score", ("ideal", calibration.x))
    if lift := found.lift:
        caption = "How many times richer in positives the top scores are."
        yield _curve("Lift", caption, lift, "share of rows taken", ("chance", [1.0] * len(lift.x)))


def _curve(title: str, caption: str, curve: Curve, across: str, *guides: tuple[str, list[float]]) -> Chart:
    return Chart(
        title=title,
        caption=caption,
        x=curve.x,
        series=[
            *(Series(name, "reference", y) for name, y in guides),
            Series("production", "first", curve.y),
        ],
        tips=[f"{number(y)} at {across} {number(x)}" for x, y in zip(curve.x, curve.y, strict=True)],
        x_title=across,
        x_range=(0, 1),
        y_range=(0, 1.04 * max([1, *curve.y])),
    )


def histogram(name: str, caption: str, found: Histogram) -> Chart:
    before, after = shares(found.reference), shares(found.window)
    return Chart(
        title=name,
        caption=caption,
        x=list(range(len(found.labels))),
        series=[Series("reference", "muted", before), Series("production", "first", after)],
        tips=[
            f"{label}: {share(now)}, against {share(was)} in the reference"
            for label, was, now in zip(found.labels, before, after, strict=True)
        ],
        bars=True,
        percent=True,
        labels=found.labels,
        x_range=(-0.5, len(found.labels) - 0.5),
    )


def shares(counts: list[int]) -> list[float]:
    total = sum(counts) or 1
    return [count / total for count in counts]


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
            _banded(label, style, [result.estimate for result in steps])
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
            y_range=_range(series),
        )
