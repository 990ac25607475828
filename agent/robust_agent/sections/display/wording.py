"""Numbers, times and findings as words, the same in every format."""

import math
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from robust_agent.config.schema import Bounds
from robust_agent.config.wording import in_words, subject
from robust_agent.core.estimates import Estimate
from robust_agent.drift.wording import where
from robust_agent.sections.report import (
    ChangeReport,
    Counts,
    EpisodeReport,
    Finding,
    GoalResult,
    ModelReport,
    Report,
)
from robust_agent.tasks import TASKS
from robust_agent.values.problems import shown

UNDEFINED = "n/a"
INTERVALS = "An interval is for the level that the model holds around this time, over good days and bad."
_NAMED = 5
_EARLIEST, _LATEST = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)
"""Beyond these, local time overflows."""


def number(value: float | None, *, signed: bool = False) -> str:
    """Three decimals for the usual 0 to 1, and about four digits otherwise."""
    if value is None:
        return UNDEFINED
    sign, size = "+" if signed else "", abs(value)
    if size >= 1e9 or 0 < size < 1e-3:
        return f"{value:{sign}.2g}"
    decimals = 3 if size < 10 else max(0, 3 - int(math.log10(size)))
    return f"{value:{sign},.{decimals}f}"


def share(value: float | None) -> str:
    """Never rounds some to none, or most to all."""
    if value is None:
        return UNDEFINED
    if 0 < value < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= value < 1 else f"{value:.0%}"


def interval(estimate: Estimate | Finding, *, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{number(estimate.low, signed=signed)} to {number(estimate.high, signed=signed)}"


def with_interval(estimate: Estimate | Finding, *, signed: bool = False) -> str:
    bounds = interval(estimate, signed=signed)
    return number(estimate.value, signed=signed) + (f" ({bounds})" if bounds else "")


def moment(when: datetime, zone: str = "UTC") -> str:
    return f"{local(when, zone)} {_clock(when, zone)}"


def period(since: datetime, until: datetime, zone: str = "UTC") -> str:
    same_clock = _clock(since, zone) == _clock(until, zone)
    return f"{(local if same_clock else moment)(since, zone)} to {moment(until, zone)}"


def local(when: datetime, zone: str) -> str:
    """For a table or an axis that names its zone once."""
    return f"{_in_zone(when, zone):%a %Y-%m-%d %H:%M}"


def _clock(when: datetime, zone: str) -> str:
    """Such as CEST, which tells apart the hour that comes twice. Some zones have only an offset."""
    name = f"{_in_zone(when, zone):%Z}"
    return name if name.isalpha() else f"UTC{name}"


def _in_zone(when: datetime, zone: str) -> datetime:
    return min(max(when, _EARLIEST), _LATEST).astimezone(ZoneInfo(zone))


def amount(count: float) -> str:
    """Of rows, or of their weights."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def plural(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{'' if count == 1 else 's'}"


def some(count: int, noun: str, more: str = "") -> str:
    """Empty for none."""
    return f"{plural(count, noun)} {more}".strip() if count else ""


def listed(names: Sequence[str], count: int = 0) -> str:
    """`count` is of them all, where these are only the first."""
    more = max(len(names), count) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def requirement(goal: GoalResult) -> str:
    limits = Bounds(goal.min, goal.max)
    return required(goal.metric, goal.of_class, limits, goal.max_drop, goal.each, goal.max_gap)


def required(
    metric: str,
    of_class: str | None,
    limits: Bounds,
    drop: float | None,
    each: str | None,
    gap: float | None = None,
) -> str:
    if gap is not None:
        return f"{subject(metric, of_class)} to differ by at most {gap:g} between values of {each}"
    asked = in_words(limits) or f"no more than {drop:g} worse than the reference"
    return f"{subject(metric, of_class)} {asked}" + (f", in each {each}" if each else "")


def measurement(goal: GoalResult, finding: Finding) -> str:
    if finding.value is None:
        return ""
    is_change = goal.max_drop is not None
    kind = "change " if is_change else "a gap of " if goal.max_gap else ""
    return kind + with_interval(finding, signed=is_change)


def tally(goal: GoalResult) -> str:
    """Empty unless the goal has too many values to list."""
    if (total := sum(goal.segment_counts.values())) <= len(goal.segments):
        return ""
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in goal.segment_counts.items())
    return f"Of {total:,} values of {goal.each}: {counts}. The report holds the worst {len(goal.segments)}."


def explanation(finding: Finding) -> str:
    needed = finding.labels_needed and f"about {finding.labels_needed:,} more labels would settle it"
    return "; ".join(part for part in (finding.reason, needed) if part)


def also(**counts: int) -> str:
    return "".join(f", {count:,} {what}" for what, count in counts.items() if count)


def counts(found: Counts, *, awaits_outcomes: bool = True) -> str:
    told = found.predictions if awaits_outcomes else found.labelled
    labelled = f", {found.labelled:,} labelled ({share(found.coverage)})" if told else ""
    others = also(censored=found.censored, failed=found.failed)
    return f"{plural(found.predictions, 'prediction')}{labelled}{others}"


def _unknown_outcomes(report: ModelReport) -> list[str]:
    if not (found := report.outside) or not (found.unknown or found.unknown_in_reference):
        return []
    names = ", ".join(
        shown(its.value) + (f" (did you mean {its.nearest!r}?)" if its.nearest else "")
        for its in found.values
    )
    counted = f"{found.unknown:,}"
    counted += f", and {found.unknown_in_reference:,} in the reference" if found.unknown_in_reference else ""
    counted += f", such as {names}" if names else ""
    if TASKS[report.task].numeric:
        return [f"Outcomes that are no number: {counted}. Their rows are in no metric; correct them."]
    return [
        f"Outcomes that are no class: {counted}. They count as errors, and the intervals allow for their "
        "being typos. Correct them, add the class, or list them in `outcomes.out_of_scope`."
    ]


def problems(report: ModelReport) -> list[str]:
    """What is missing from the figures, or makes them doubtful."""
    found = report.counts
    lines = [f"The {job} job failed: {cause}" for job, cause in report.failures.items()]
    lines += [gap.reason for gap in report.unwatched]
    if bias := (report.matured or report).label_bias:
        lines.append(f"The labels look selective: {bias}")
    lines += _unknown_outcomes(report)
    if found.rejected:
        lines.append(f"{plural(found.rejected, 'record')} set aside; `robust-agent rejects` says why.")
    if found.unmatched_outcomes:
        lines.append(f"{plural(found.unmatched_outcomes, 'outcome')} without a prediction of that id.")
    lines += [
        f"Collectors dropped {plural(count, 'record')}: {reason}." for reason, count in found.dropped.items()
    ]
    lines += [
        f"The reference leaves out {plural(reference.rejected, 'unreadable row')}."
        for reference in report.references
        if reference.in_force and reference.rejected
    ]
    return lines


def lifetime(found: EpisodeReport | ChangeReport, zone: str) -> str:
    if found.ended is None:
        return f"since {moment(found.onset, zone)}"
    return f"from {period(found.onset, found.ended, zone)}"


def lead(episode: EpisodeReport) -> str:
    """The input that did the harm, where that is known: a harmless one may have moved first, and further."""
    causes = episode.explanation.causes if episode.explanation else []
    if causes and causes[0].kind == "input" and causes[0].input:
        return causes[0].input + where(causes[0].segment)
    return episode.changes[0].signal + where(episode.changes[0].segment)


def effect(episode: EpisodeReport) -> str:
    outcome = (
        "Effect on performance not known yet"
        if episode.performance == "unknown"
        else f"Performance {episode.performance}"
    )
    return f"{outcome}: {episode.evidence}."


def scope(report: Report, model: ModelReport) -> str:
    """Which rows the report is about."""
    zone = model.timezone
    parts = [report.source] if report.source else []
    if report.since and report.until:
        parts.append(period(report.since, report.until, zone))
    return f"{', '.join(parts)}: {counts(model.counts, awaits_outcomes=model.as_task().awaits_outcomes)}"


def judged(model: ModelReport) -> str:
    """Empty unless the verdict is about earlier rows than the window's."""
    if not (matured := model.matured) or not model.has_records:
        return ""
    zone = model.timezone
    return (
        f"Judged on {period(matured.since, matured.until, zone)}, where labels are "
        f"needed, since later ones are still coming: {counts(matured.counts)}"
    )


def first_steps(name: str) -> list[tuple[str, str]]:
    """The ways to send a model's first records: what each is for, and what to type."""
    return [
        ("Load a log that you have", f"robust-agent ingest predictions.parquet --model {shlex.quote(name)}"),
        (
            "Or log from Python, while `robust-agent run` is up",
            f'from robust_collectors import Collector; log = Collector("{name}"); '
            "log.prediction(inputs, answer)",
        ),
    ]
