"""What is not watched, as the detectors' stored state and the window's digests tell."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from robust_agent.config.schema import Period
from robust_agent.core.times import DAY, END, MINUTE
from robust_agent.digests.novelty import unmeasured_vectors
from robust_agent.drift.reference.histograms import valueless
from robust_agent.drift.reference.rolling import ROLLING_ROWS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.state import State
from robust_agent.features.neighbours import FEWEST_POINTS
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.pipeline.watching.late import Stretch
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import listed
from robust_agent.sections.performance import Measured, version_label
from robust_agent.sections.report import GoalResult, ModelReport, Unwatched, UnwatchedKind
from robust_agent.tasks import Task
from robust_agent.values.segments import MAX_SEGMENT_VALUES, MISSING, MOST_JUDGED, OTHER, absent_inputs

if TYPE_CHECKING:
    from robust_agent.sections.stored import Assessor

CLOCK_SKEW = 5 * MINUTE
NEARLY_ALL = 0.9


@register
class Gaps(Section[ModelReport]):
    """They are shown under the conclusion."""

    name, place = "unwatched", 170

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        rows, stored = asked.current, asked.stored
        gaps = list(_undetected(stored, rows, asked.until)) if stored else []
        if rows.total.predictions:
            gaps += [*_inputs(rows), *_segments(rows), *_domain(rows), *_versions(rows)]
        report.unwatched = [*gaps, *_of_goals(report.goals, rows, asked.mature)]
        if stored and stored.states and stored.context.progress.watched_until > asked.since:
            report.drift.watched = all(gap.kind != "drift" for gap in gaps)

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for kind in dict.fromkeys(gap.kind for gap in report.unwatched):
            count = sum(len(gap.names) or 1 for gap in report.unwatched if gap.kind == kind)
            help = "How many things of this kind are not watched; the report names them."
            series.of(kind=kind).add("unwatched", help, count)


def _about(kind: UnwatchedKind, names: Iterable[str], reason: str) -> list[Unwatched]:
    """Nothing if there are no names. They take the place of `{}`."""
    names = sorted(set(names))
    return [Unwatched(kind, names, reason.format(listed(names)))] if names else []


def _undetected(stored: "Assessor", measured: Measured, until: int) -> Iterator[Unwatched]:
    """What the detectors have missed of a window, and the rows that no window shows."""
    context, states = stored.context, list(stored.states.values())
    if failed := [job for job in ("reference", "drift") if job in context.failures]:
        yield Unwatched("drift", [], f"Drift is not watched while the {failed[0]} job fails; mend its cause.")
    elif isinstance(period := context.model.reference, Period) and not context.layout.references:
        reason = f"Drift is not watched until a row has come after the reference period, from {period.until}."
        yield Unwatched("drift", [], reason)
    elif measured.digest.served:
        yield from _unread(states, context.progress.late_rows.read, *_to_be_read(stored, states, measured))
        yield from _unseen(states, measured)
    future = max(until, context.clock + CLOCK_SKEW)
    if context.predictions.overlaps(future, END) and (rows := stored.measured(future, END).total.predictions):
        reason = (
            f"No window shows the rows dated in the future ({rows:,}); check the sender's clock and zone."
        )
        yield Unwatched("rows", [], reason)


def _to_be_read(stored: "Assessor", states: Sequence[State], measured: Measured) -> tuple[int, int, int]:
    """A period and its rows. Any before the first that was read made a reference, or had an earlier one."""
    since, until = measured.digest.first or 0, (measured.digest.last or 0) + 1
    records, progress = stored.references, stored.context.progress
    if len(records) > 1 or any(record.origin == "period" or record.version for record in records):
        samples = filter(None, (state.served.sample for state in states))
        first = max((int(sample.readings.times[0]) for sample in samples), default=progress.watched_until)
        if first > since:
            since = -(-first // DAY) * DAY if first < progress.frozen_until else first
            measured = stored.measured(since, until)
    return since, until, measured.total.predictions


def _unread(
    states: Sequence[State], late: Sequence[Stretch], since: int, until: int, rows: int
) -> Iterator[Unwatched]:
    """Of the `rows` in this period. Where that is most of them, drift as a whole is unwatched."""
    if since >= until:
        return
    read = learning = 0
    for stream in (state.served for state in states):
        its = stream.sample.rows_within(since, until) if stream.sample else 0
        read, learning = read + its, learning + its * stream.is_learning
    reviewed = sum(its.rows for its in late if its.within(since, until))  # at most, like the samples
    read, learning = read + reviewed, learning + reviewed * all(state.served.is_learning for state in states)
    reasons = {
        f"The drift detectors are still learning from {learning:,} of these rows; wait for more, "
        "or set a reference if there is none.": learning,
        f"The drift detectors have not read about {rows - read:,} of these {rows:,} rows, which are too new, "
        "wait their turn or came under other settings; report again later, or run "
        "`robust-agent compare --episodes` on them.": rows - read,
    }
    for reason, count in reasons.items():
        if count > (1 - NEARLY_ALL) * rows:
            yield Unwatched("drift" if 2 * (read - learning) < rows else "rows", [], reason)


def _unseen(states: Sequence[State], measured: Measured) -> Iterator[Unwatched]:
    """Inputs, scores and labels that the rows have or should have, and the detectors do not follow."""
    layout, since, until = measured.layout, measured.digest.first or 0, (measured.digest.last or 0) + 1
    states = [s for s in states if s.served.sample and s.served.sample.rows_within(since, until)]
    rolling = [state.served.rolling.stats for state in states if state.served.rolling]
    yield from _about(
        "input",
        {name for stats in rolling for name in _without_values(stats, "input")}
        - {name for state in states if state.keeper for name in state.keeper.kept},
        "Not watched, since the rows that stand in for a reference have no value of the right type: {}; "
        "check the name and the type under `features`.",
    )
    if layout.model.features is None:
        fields = (field for state in states for field in state.fields.fields.items())
        logged = {name for name, field in fields if field.last >= since and field.first < until}
        yield from _about(
            "input",
            logged - {*layout.segments, *layout.model.domain},
            "Logged but not watched, as an identifier, text, a time or what the reference lacks: {}; "
            "list the inputs to watch under `features`.",
        )
    baseline = measured.reference and measured.reference.baseline
    stats = rolling or ([baseline.served] if baseline and baseline.served else [])
    scored = totals_of(measured.task, measured.total).served_scores is not None
    if scored and any("score" in _without_values(its, "output") for its in stats):
        reason = "Scores are not watched, since the reference or the first rows have none; set one with them."
        yield Unwatched("output", ["score"], reason)
    if measured.total.labelled and any(state.labelled.detection is None for state in states):
        reason = f"The loss is not watched until {ROLLING_ROWS} labels have come, or a reference has some."
        yield Unwatched("labels", [], reason)


def _without_values(stats: ReferenceStats, kind: str) -> set[str]:
    encoder = stats.encoder
    sizes = [len(scale.edges) for scale in encoder.scales] + [s.expected.sum() for s in encoder.shares]
    lines = zip([*encoder.lines.numbers, *encoder.lines.categories], sizes, strict=True)
    return {line.signal for line, size in lines if line.kind == kind and not size}


def _inputs(measured: Measured) -> Iterator[Unwatched]:
    if not _monitored(measured):
        yield Unwatched("input", [], "No input is watched; log the inputs, and list them under `features`.")
    yield from _about(
        "input",
        _valueless(measured),
        "Not watched, since the reference has no value of the right type: {}; "
        "check the name and the type under `features`, or set a reference that has it.",
    )


def _monitored(measured: Measured) -> tuple[str, ...]:
    return (measured.reference or measured.layout).monitored.features.names


def _valueless(measured: Measured) -> Iterator[str]:
    for reference in measured.layout.references.values():
        if reference.id in measured.digest.histograms:
            yield from valueless(reference.bins, reference.digest.histograms[reference.id])


def _segments(measured: Measured) -> Iterator[Unwatched]:
    values = {name: set(measured.digest.segments.get(name, ())) for name in measured.layout.segments}
    absent = list(dict.fromkeys(part for name in values for part in absent_inputs(name, values[name])))
    yield from _about(
        "segment", absent, "No row has a value to segment by: {}; check the name under `segments` or `each`."
    )
    yield from _about(
        "segment",
        (name for name in values if name in measured.digest.rest),
        f"Goals judge up to {MOST_JUDGED:,} values, but only {MAX_SEGMENT_VALUES} have drift alarms: {{}}.",
    )
    yield from _about(
        "segment",
        (name for name in values if OTHER in values[name] and name not in measured.digest.rest),
        f"Too many values to keep apart, so the rest are pooled as {OTHER}: {{}}; log a coarser grouping.",
    )
    before = measured.reference.digest.segments if measured.reference else {}
    yield from _about(
        "segment",
        (name for name in before if set(before[name]) == {MISSING} and name not in absent),
        "Each value is contrasted with the whole reference, which lacks the input: {}; set one that has it.",
    )


def _domain(measured: Measured) -> list[Unwatched]:
    if unmeasured := unmeasured_vectors(measured.layout):
        reason = f"The `domain` needs a reference with at least {FEWEST_POINTS} different vectors in {{}}."
        return _about("domain", unmeasured, reason)
    inside = totals_of(measured.task, measured.total).in_domain
    if inside is None or inside.high.any():
        return []
    declared = set(measured.layout.model.domain)
    return _about(
        "domain",
        declared - (set(_monitored(measured)) - set(_valueless(measured))) or declared,
        "No row lies inside the `domain`; check the name, the type and the limits of {}.",
    )


def _versions(measured: Measured) -> list[Unwatched]:
    layout = measured.layout
    lacking = [name for name in measured.digest.served if layout.reference_for(name) is None]
    return _about(
        "version",
        map(version_label, lacking if layout.references else ()),
        "Only sudden changes are watched in a version with no reference: {}; "
        "give it one with `robust-agent reference set`.",
    )


def _weighed(task: Task, summary: Summary) -> list[int]:
    """The answered and the labelled rows, without those of weight 0."""
    coverage = totals_of(task, summary).coverage
    return [int(rows) for rows in coverage.rows] if coverage else [0, 0]


def _of_goals(goals: Sequence[GoalResult], current: Measured, mature: Measured) -> Iterator[Unwatched]:
    """Those whose labels, scores or latencies do not come, or come for only some rows."""
    task, served, judged = current.task, current.total, mature.total
    timed, scored = totals_of(task, served).log_latency, totals_of(task, judged).class_losses
    for goal in goals:
        source = (metric := described(task, goal.metric, goal.of_class)).source
        if goal.metric == "latency_p95":
            field, has, rows = "latency", timed.count if timed else 0, _weighed(task, served)[0]
        elif (own := metric.own) and own.measurement:
            lacking = getattr(totals_of(task, served), metric.needs[0]) is None
            if served.predictions and lacking and goal.judged_on != "audits":
                cure = "send it, or draw an audit" if task.is_audited(own, False) else "send it"
                words = f"The goal {goal.name} has no row with the measurement `{own.measurement}`; {cure}."
                yield Unwatched("goal", [goal.name], words)
            continue
        elif source == "traffic" or goal.judged_on == "audits":
            continue
        elif source == "scores" and judged.labelled:
            field, has, rows = "score", scored.count if scored else 0, _weighed(task, judged)[1]
        else:
            field, has, rows = "outcome", judged.labelled and judged.answered, judged.answered
        if has < NEARLY_ALL * rows:
            extent = f"rests on the {has:,} of {rows:,} rows that have" if has else "has no row with"
            cure = "log it, or draw an audit" if field == "outcome" else "log it"
            yield Unwatched("goal", [goal.name], f"The goal {goal.name} {extent} its `{field}`; {cure}.")
