"""How far the predictions, scores, failed calls and outcomes lie from the reference's."""

from collections.abc import Iterator

from msgspec.structs import replace

from robust_agent.drift.outputs import contrast_outputs
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Evidence, Section, Step, register
from robust_agent.sections.contents.inputs import changes_in, picture, settled
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block, Line, Table
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number
from robust_agent.sections.report import OUTPUT_NAMES, ModelReport

__all__ = ["OUTPUT_NAMES", "picture"]  # for the template


@register
class Outputs(Section[ModelReport]):
    name, place, place_on_page = "outputs", 81, 25

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        current, mature = asked.current, asked.mature
        if not current.reference or not current.reference_total or not current.total.predictions:
            return
        bias, long_run = (report.matured or report).label_bias, current.reference.long_run_variances
        found = contrast_outputs(
            asked.task, current.reference_total, current.total, mature.total, bias, long_run
        )
        for kind, name in settled(asked):
            if kind in ("output", "outcome") and name in found:
                found[name] = replace(found[name], shifted=False)
        named = {
            change.signal
            for change in changes_in(asked)
            if change.kind in ("output", "outcome") and not change.accepted
        }
        report.drift.outputs = {
            name: replace(its, shifted=True) if name in named and its.distance is not None else its
            for name, its in found.items()
        }

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        rows: list[list[str | Line]] = [
            [
                OUTPUT_NAMES[name],
                number(its.distance),
                "shifted" * its.shifted,
                Line(its.reason or its.line, "quiet"),
            ]
            for name, its in report.drift.outputs.items()
            if its.shifted or not most
        ]
        table = Table(["", "distance (0 to 1)", "", ""], rows)
        yield Block("Outputs and outcomes against the reference", [table] if rows else [])

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for name, found in report.drift.outputs.items():
            if found.distance is not None:
                its = series.of(output=name)
                help = "Jensen-Shannon distance from the reference: 0 is the same, 1 is nothing in common."
                its.add("output_distance", help, found.distance)
                its.add(
                    "output_shifted",
                    "1 if it has moved by more than chance and enough to matter.",
                    found.shifted,
                )

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield from ((Step.ANALYSE, block) for block in self.blocks(report, None) if block.parts)
