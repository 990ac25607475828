"""Each version's share of the traffic."""

from collections.abc import Iterator

from msgspec import field

from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.series import Series
from robust_agent.sections.report import ModelReport


class WithShares(ModelReport, kw_only=True):
    shares: dict[str, float] = field(default_factory=dict)


@register
class Shares(Section[WithShares]):
    name, place, fields = "shares", 122, WithShares

    def assess(self, asked: Assessment, report: WithShares) -> None:
        for version, summary in asked.current.digest.served.items():
            report.shares[version] = summary.predictions / report.counts.predictions

    def blocks(self, report: WithShares, most: int | None) -> Iterator[Block]:
        yield Block("Traffic", (Line(f"{version}: {share:.0%}") for version, share in report.shares.items()))

    def gauges(self, series: Series, report: WithShares, asked: Assessment) -> None:
        for version, share in report.shares.items():
            series.of(version=version).add("version_share_ratio", "Its share of the predictions.", share)
