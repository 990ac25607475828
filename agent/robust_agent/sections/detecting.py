"""What the drift detectors have not seen of a window, told from their stored state."""

from collections.abc import Iterator, Sequence

from robust_agent.config.schema import Period
from robust_agent.drift.reference.rolling import STAND_IN_ROWS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.state import State
from robust_agent.metrics.summary import totals_of
from robust_agent.pipeline.context import JobContext
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import Unwatched
from robust_agent.sections.unwatched import NEARLY_ALL, about


def not_running(context: JobContext) -> list[Unwatched]:
    if failed := [job for job in ("reference", "drift") if job in context.failures]:
        reason = f"Drift is not watched while the {failed[0]} job fails; mend its cause."
    elif isinstance(period := context.model.reference, Period) and not context.layout.references:
        reason = f"Drift is not watched until a row has come after the reference period, from {period.until}."
    else:
        return []
    return [Unwatched("drift", [], reason)]


def unread(states: Sequence[State], since: int, until: int, rows: int) -> Iterator[Unwatched]:
    """Of the `rows` in this period. Where that is most of them, drift as a whole is unwatched."""
    read = learning = 0
    for stream in (state.served for state in states):
        its = stream.sample.rows_within(since, until) if stream.sample else 0
        read, learning = read + its, learning + its * stream.is_learning
    reasons = {
        f"The drift detectors are still learning from {learning:,} of these rows; wait for more, "
        "or set a reference if there is none.": learning,
        f"The drift detectors have not read about {rows - read:,} of these {rows:,} rows, which are too new, "
        "came after later ones or came under other settings; send rows in order, or run "
        "`robust-agent compare --episodes` on them.": rows - read,
    }
    for reason, count in reasons.items():
        if count > (1 - NEARLY_ALL) * rows:
            yield Unwatched("drift" if 2 * (read - learning) < rows else "rows", [], reason)


def unseen(states: Sequence[State], measured: Measured) -> Iterator[Unwatched]:
    """Inputs, scores and labels that the rows have or should have, and the detectors do not follow."""
    layout, since, until = measured.layout, measured.digest.first or 0, (measured.digest.last or 0) + 1
    states = [s for s in states if s.served.sample and s.served.sample.rows_within(since, until)]
    stand_ins = [state.served.stand_in.norms for state in states if state.served.stand_in]
    yield from about(
        "input",
        (name for norms in stand_ins for name in _valueless(norms, "input")),
        "Not watched, since the rows that stand in for a reference have no value of the right type: {}; "
        "check the name and the type under `features`.",
    )
    if layout.model.features is None:
        fields = (field for state in states for field in state.fields.fields.items())
        logged = {name for name, field in fields if field.last >= since and field.first < until}
        yield from about(
            "input",
            logged - {*layout.segments, *layout.model.domain},
            "Logged but not watched, as an identifier, text, a time or what the reference lacks: {}; "
            "list the inputs to watch under `features`.",
        )
    baseline = measured.reference and measured.reference.baseline
    norms = stand_ins or ([baseline.served] if baseline and baseline.served else [])
    scored = totals_of(measured.task, measured.total).served_scores is not None
    if scored and any("score" in _valueless(its, "output") for its in norms):
        reason = "Scores are not watched, since the reference or the first rows have none; set one with them."
        yield Unwatched("output", ["score"], reason)
    if measured.total.labelled and any(state.labelled.detection is None for state in states):
        reason = f"The loss is not watched until {STAND_IN_ROWS} labels have come, or a reference has some."
        yield Unwatched("labels", [], reason)


def _valueless(norms: ReferenceStats, kind: str) -> set[str]:
    encoder = norms.encoder
    sizes = [len(scale.edges) for scale in encoder.scales] + [s.expected.sum() for s in encoder.shares]
    lines = zip([*encoder.lines.numbers, *encoder.lines.categories], sizes, strict=True)
    return {line.signal for line, size in lines if line.kind == kind and not size}
