"""Reports that leave no trace: looking at a page is no finding, and decides no trial."""

from collections.abc import Collection
from dataclasses import replace

from robust_agent.pipeline.context import JobContext
from robust_agent.sections.assessment import Assessment, Gauged
from robust_agent.sections.base import SECTIONS
from robust_agent.sections.report import ModelReport
from robust_agent.sections.stored import Assessor
from robust_agent.sections.trials.hooks import stored_reports


class Onlooker(Assessor):
    def __init__(self, context: JobContext, interval: int) -> None:
        super().__init__(context, interval)
        self._without: Collection[str] = ()
        self._asked: dict[tuple[int, int, Gauged | None], Assessment] = {}

    def ask(self, since: int, until: int, gauged: Gauged | None = None) -> Assessment:
        if (since, until, gauged) not in self._asked:
            self._asked[since, until, gauged] = super().ask(since, until, gauged)
        return replace(self._asked[since, until, gauged], without={"trials", *self._without})

    def part(self, since: int, until: int, *sections: str) -> ModelReport:
        """A report with only these sections. It shows the explanations that are kept, and makes none."""
        self._without = {section.name for section in SECTIONS}.difference(sections)
        try:
            return self.report(since, until, search="explanations" not in sections)
        finally:
            self._without = ()

    def report(self, since: int, until: int, *, search: bool = True, live: bool = True) -> ModelReport:
        report = super().report(since, until, search=search, live=live)
        report.trials = stored_reports(self.context, since, until)
        return report

    def record(self, *_: object, **__: object) -> None:
        pass
