"""Why performance fell, in each episode in which it did; and in a whole file, when that is asked."""

from collections.abc import Iterator

from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.parts import Block
from robust_agent.sections.explaining.text import lines
from robust_agent.sections.report import ModelReport

_MOST_NEW = 8
"""In one report. The next takes up the rest."""


@register
class Explanations(Section[ModelReport]):
    name, place, place_on_page = "explanations", 71, 21

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        fallen = {its.id: its for its in report.drift.episodes if its.performance == "fell"}
        if not (asked.stored and fallen and asked.task.awaits_outcomes):
            return
        from robust_agent.sections.explaining.stored import kept_explanations

        episodes = [its for its in asked.stored.episodes(asked.since, asked.until) if its.id in fallen]
        most_new = len(episodes) if not asked.live else _MOST_NEW if asked.search else 0
        found = kept_explanations(asked.stored, episodes, asked.until, most_new)
        for episode, explanation in zip(episodes, found, strict=True):
            fallen[episode.id].explanation = explanation

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Causes", lines(report.explanation, report.timezone) if report.explanation else ())
