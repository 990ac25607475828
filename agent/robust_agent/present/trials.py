"""The report's sections on trials."""

from robust_agent.assess.report import ModelReport
from robust_agent.present.parts import Section


def sections(report: ModelReport) -> list[Section]:
    return []
