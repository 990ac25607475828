"""What a window's digests show to be unwatched: inputs, segments, the domain, versions and goals."""

from collections.abc import Iterable, Iterator, Sequence

from robust_agent.digests.digest import MISSING, OTHER
from robust_agent.drift.reference.histograms import valueless
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.summary import totals_of
from robust_agent.sections.performance import Measured, version_label
from robust_agent.sections.report import GoalResult, Unwatched, UnwatchedKind

NEARLY_ALL = 0.9
_NAMED = 5


def in_words(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")


def about(kind: UnwatchedKind, names: Iterable[str], reason: str) -> list[Unwatched]:
    """Nothing if there are no names. They take the place of `{}`."""
    names = sorted(set(names))
    return [Unwatched(kind, names, reason.format(in_words(names)))] if names else []


def in_digests(measured: Measured) -> list[Unwatched]:
    if not measured.total.predictions:
        return []
    return [*_inputs(measured), *_segments(measured), *_domain(measured), *_versions(measured)]


def _inputs(measured: Measured) -> Iterator[Unwatched]:
    if not _monitored(measured):
        yield Unwatched("input", [], "No input is watched; log the inputs, and list them under `features`.")
    yield from about(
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
    absent = [name for name in values if values[name] == {MISSING}]
    yield from about(
        "segment", absent, "No row has a value to segment by: {}; check the name under `segments` or `each`."
    )
    yield from about(
        "segment",
        (name for name in values if OTHER in values[name]),
        f"Too many values to keep apart, so the rest are pooled as {OTHER}: {{}}; log a coarser grouping.",
    )
    before = measured.reference.digest.segments if measured.reference else {}
    yield from about(
        "segment",
        (name for name in before if set(before[name]) == {MISSING} and name not in absent),
        "Each value is contrasted with the whole reference, which lacks the input: {}; set one that has it.",
    )


def _domain(measured: Measured) -> list[Unwatched]:
    inside = totals_of(measured.task, measured.total).in_domain
    if inside is None or inside.high.any():
        return []
    declared = set(measured.layout.model.domain)
    return about(
        "domain",
        declared - (set(_monitored(measured)) - set(_valueless(measured))) or declared,
        "No row lies inside the `domain`; check the name, the type and the limits of {}.",
    )


def _versions(measured: Measured) -> list[Unwatched]:
    layout = measured.layout
    lacking = [name for name in measured.digest.served if layout.reference_for(name) is None]
    return about(
        "version",
        map(version_label, lacking if layout.references else ()),
        "Only sudden changes are watched in a version with no reference: {}; "
        "give it one with `robust-agent reference set`.",
    )


def of_goals(goals: Sequence[GoalResult], current: Measured, mature: Measured) -> Iterator[Unwatched]:
    """Those whose labels, scores or latencies do not come, or come for only some rows."""
    task, served, judged = current.task, current.total, mature.total
    timed, scored = totals_of(task, served).log_latency, totals_of(task, judged).class_losses
    for goal in goals:
        source = described(task, goal.metric, goal.of_class).source
        if goal.metric == "latency_p95":
            field, has, rows = "latency", timed.count if timed else 0, served.answered
        elif source == "traffic" or goal.judged_on == "audits":
            continue
        elif source == "scores" and judged.labelled:
            field, has, rows = "score", scored.count if scored else 0, judged.labelled
        else:
            field, has, rows = "outcome", judged.labelled and judged.answered, judged.answered
        if has < NEARLY_ALL * rows:
            extent = f"rests on the {has:,} of {rows:,} rows that have" if has else "has no row with"
            yield Unwatched("goal", [goal.name], f"The goal {goal.name} {extent} its `{field}`; log it.")
