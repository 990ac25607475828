"""A pack's first page, for a reader who has only a browser: the evidence by clause, and by the six steps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from robust_agent.config.schema import Config, Model
from robust_agent.config.wording import in_words
from robust_agent.core.times import format_span
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.sections.base import SECTIONS, SUPPORTED, Clause, Evidence, Step
from robust_agent.sections.display import wording
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block, Line, Part
from robust_agent.sections.registry import gather
from robust_agent.sections.report import ModelReport, Report
from robust_agent.store.chain import ERASURE, Entry

_UNCOVERED = [Clause("6", "Formal methods", "", "Proofs are made with other tools, and go beside this pack.")]
"""These stand unless a section speaks to the clause."""
_CONCERNS = {"bad": 0, "doubt": 1}
"""The tones that lead a summary, and their order."""


def index_page(report: Report, config: Config, entries: Mapping[str, Sequence[Entry]]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "index.html.j2").read_text("utf-8"))
    models = [
        _account(name, found, config.model(name), Ledger(entries[name], report.since))
        for name, found in report.models.items()
    ]
    return template.render(report=report, models=models, period=wording.period)


class _Account(NamedTuple):
    name: str
    report: ModelReport
    summary: list[Part]
    clauses: list[Clause]
    steps: dict[Step, dict[str, list[Part]]]
    terms: dict[str, str]
    """What each metric that it names means."""

    @property
    def verdict(self) -> str:
        is_violated = any(goal.worst_verdict == "violated" for goal in self.report.goals)
        return "violated" if is_violated else self.report.verdict

    @property
    def concerns(self) -> int:
        return sum(isinstance(line, Line) and line.tone in _CONCERNS for line in self.summary)


def _account(name: str, report: ModelReport, model: Model, ledger: Ledger) -> _Account:
    steps: dict[Step, dict[str, list[Part]]] = {step: {} for step in Step}
    for step, block in _evidence(report, model, ledger):
        if block.parts:
            steps[step].setdefault(block.title, []).extend(block.parts)
    summary = steps[Step.DECIDE][SUPPORTED]
    summary.sort(key=lambda line: _CONCERNS.get(getattr(line, "tone", ""), len(_CONCERNS)))
    words = set(re.findall(r"\w+", str(steps)))
    terms = {name: its.explanation for name, its in metrics_for(report.as_task()).items() if name in words}
    return _Account(name, report, summary, clauses(report), steps, terms)


def clauses(report: ModelReport) -> list[Clause]:
    """Those of ISO/IEC TR 24029-1 that apply to the model's task."""
    found = [*_UNCOVERED, *(clause for section in SECTIONS for clause in section.clauses(report))]
    return sorted({clause.number: clause for clause in found}.values())


def _evidence(report: ModelReport, model: Model, ledger: Ledger) -> Evidence:
    of_sections = gather(report, lambda section: section.evidence(report, ledger))
    problems = [Line(problem, "doubt") for problem in wording.problems(report)]
    notes = [Line(note, "doubt") for note in report.notes]
    if not report.goals:
        problems.append(Line("No goal is stated, so nothing is judged.", "doubt"))
    if not report.counts.predictions:
        problems.append(Line("No prediction was logged in the period.", "bad"))
    problems += [Line(f"{silence.description}.", "bad") for silence in report.drift.silences]
    yield Step.PLAN, Block("The model and its setting", map(Line, _setting(report, model)))
    yield Step.CONDUCT, Block("Production", [Line(f"{wording.counts(report.counts)}."), *notes])
    yield from of_sections
    yield Step.CONDUCT, Block("Erasures", ledger.history(ERASURE))
    yield Step.DECIDE, Block(SUPPORTED, problems)


def _setting(report: ModelReport, model: Model) -> Iterator[str]:
    yield f"Task: {model.task}" + (f", with the classes {', '.join(model.classes)}" if model.classes else "")
    if versions := ", ".join(filter(None, report.versions)):
        yield f"Versions that answered: {versions}"
    for name, allowed in model.domain.items():
        yield f"Domain of {name}: {in_words(allowed)}"
    if model.outcomes.wait:
        yield f"A prediction is judged once it is {format_span(model.outcomes.wait)} old."
    if model.outcomes.default is not None:
        yield f"A prediction that gets no outcome is taken to have had {model.outcomes.default}."
