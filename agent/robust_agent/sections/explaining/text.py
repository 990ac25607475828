"""An explanation as lines."""

from collections.abc import Iterator

from robust_agent.drift.wording import percent
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import Line
from robust_agent.sections.explaining.report import Explanation

_ADVICE = {
    "input": "mend its source, and do not train on these rows",
    "mix": "nothing is broken; find out why these cases come, and train on more of them",
    "concept": "check that the labels are made as before; if so, retrain on recent rows",
    "version": "check what was deployed, and roll it back",
}


def lines(found: Explanation, zone: str) -> Iterator[Line]:
    yield Line(found.description, "bad" if found.causes else "plain")
    if found.change.value is not None:
        period = found.since and found.until and f", {wording.period(found.since, found.until, zone)}"
        change = wording.with_interval(found.change, signed=True)
        yield Line(f"{found.metric} {change} against the {found.against}{period or ''}", "quiet")
    for cause in found.causes:
        name = f" ({cause.input})" if cause.input else ""
        advice = _ADVICE["version" if cause.fault == "version" else cause.kind]
        advice = advice if found.basis == "labels" or not cause.input else "check its source"
        yield Line(f"{wording.number(cause.effect, signed=True)} {cause.kind}{name}: {advice}", "quiet", 1)
    if found.causes and found.fit is not None:
        yield Line(
            f"Estimated on a stand-in that explains {percent(found.fit)} of the model's answers.", "quiet"
        )
