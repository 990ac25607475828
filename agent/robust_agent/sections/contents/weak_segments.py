"""Inputs on which the model does badly, which nobody had to name."""

from collections.abc import Iterator

from robust_agent.core.estimates import WeakSegment
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Evidence, Section, Step, register
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.wording import number, share, with_interval
from robust_agent.sections.report import ModelReport


@register
class WeakSegments(Section[ModelReport]):
    name, place = "weak_segments", 110

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if asked.stored and asked.search and not (report.matured or report).label_bias:
            from robust_agent.sections.samples import find_weak_segments

            report.weak_segments = find_weak_segments(asked.stored.context, asked.mature, *asked.judged)

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Weak segments", map(_line, report.weak_segments))

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield from ((Step.ANALYSE, block) for block in self.blocks(report, None))


def _line(weak: WeakSegment) -> Line:
    figures = f"{weak.metric} {with_interval(weak.inside)} against {number(weak.outside.value)} elsewhere"
    figures += " at a like size" if weak.at_like_size else ""
    return Line(f"{weak.description} ({share(weak.share)} of rows): {figures}")
