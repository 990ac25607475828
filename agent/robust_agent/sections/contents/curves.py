"""ROC, precision and recall, calibration and lift."""

from collections.abc import Iterator

from robust_agent.core.estimates import Curve
from robust_agent.metrics.curves import curves
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.charts import Chart, Trace
from robust_agent.sections.display.wording import number
from robust_agent.sections.report import ModelReport


@register
class Curves(Section[ModelReport]):
    name, place = "curves", 40

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        report.curves = curves(asked.task, asked.current.total)


def charts(model: ModelReport) -> Iterator[Chart]:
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
            *(Trace(name, "reference", y) for name, y in guides),
            Trace("production", "first", curve.y),
        ],
        tips=[f"{number(y)} at {across} {number(x)}" for x, y in zip(curve.x, curve.y, strict=True)],
        x_title=across,
        x_range=(0, 1),
        y_range=(0, 1.04 * max([1, *curve.y])),
    )
