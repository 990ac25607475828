"""An explanation as lines."""

from collections.abc import Iterator

from robust_agent.drift.wording import percent, where
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import Line
from robust_agent.sections.explaining.report import Cause, Explanation


def cure(cause: Cause) -> str:
    if cause.fault == "version":
        return "The model itself answers otherwise: check its latest rollout, or roll it back."
    if cause.fault == "threshold":
        return "Scores become answers by another rule: if nobody meant that, put it back."
    if cause.kind == "input":
        source = f"{cause.input or 'the inputs'}{where(cause.segment)}"
        return f"Mend the source of {source}, and do not train on these rows."
    if cause.kind == "mix":
        return "Find out why harder cases are coming. If they are here to stay, train on more of them."
    return "Check that outcomes are still labelled as they were. If so, retrain on recent rows."


def lines(found: Explanation, zone: str) -> Iterator[Line]:
    yield Line(found.description, "bad" if found.causes else "plain")
    if found.change.value is not None:
        period = found.since and found.until and f", {wording.period(found.since, found.until, zone)}"
        change = wording.with_interval(found.change, signed=True)
        yield Line(f"{found.metric} {change} against the {found.against}{period or ''}", "quiet")
    for cause in found.causes:
        name = f" ({cause.input})" if cause.input else ""
        advice = cure(cause) if found.basis == "labels" or not cause.input else "Check its source."
        yield Line(f"{wording.number(cause.effect, signed=True)} {cause.kind}{name}: {advice}", "quiet", 1)
    if found.causes and found.fit is not None:
        yield Line(
            f"Estimated on a stand-in that explains {percent(found.fit)} of the model's answers.", "quiet"
        )
