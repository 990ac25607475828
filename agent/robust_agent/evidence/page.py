"""A pack's first page, for a reader who has only a browser: the evidence by clause, and by the six steps."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

import jinja2

from robust_agent.config.schema import Config, Model
from robust_agent.config.wording import in_words
from robust_agent.core.times import format_span
from robust_agent.sections.base import SECTIONS, SUPPORTED, Clause, Evidence, Step
from robust_agent.sections.display import wording
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, Part
from robust_agent.sections.registry import gather
from robust_agent.sections.report import ModelReport, Report
from robust_agent.store.chain import ERASURE, Entry

_UNCOVERED = [Clause("6", "Formal methods", "", "Proofs are made with other tools, and go beside this pack.")]
"""These stand unless a section speaks to the clause."""


def index_page(report: Report, config: Config, entries: Mapping[str, Sequence[Entry]]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "index.html.j2").read_text("utf-8"))
    models = [
        (name, found, clauses(found), _steps(found, config.model(name), Ledger(entries[name])))
        for name, found in report.models.items()
    ]
    return template.render(report=report, models=models, moment=wording.moment)


def clauses(report: ModelReport) -> list[Clause]:
    """Those of ISO/IEC TR 24029-1 that apply to the model's task."""
    found = [*_UNCOVERED, *(clause for section in SECTIONS for clause in section.clauses(report))]
    return sorted({clause.number: clause for clause in found}.values())


def _steps(report: ModelReport, model: Model, ledger: Ledger) -> dict[Step, dict[str, list[Part]]]:
    steps: dict[Step, dict[str, list[Part]]] = {step: {} for step in Step}
    for step, block in _evidence(report, model, ledger):
        if block.parts:
            steps[step].setdefault(block.title, []).extend(block.parts)
    return steps


def _evidence(report: ModelReport, model: Model, ledger: Ledger) -> Evidence:
    of_sections = gather(report, lambda section: section.evidence(report, ledger))
    doubts = [Line(doubt, "doubt") for doubt in (*wording.problems(report), *report.notes)]
    verdict = Line(f"Goals in production: {report.verdict}. {report.conclusion}", TONES[report.verdict])
    yield Step.PLAN, Block("The model and its setting", map(Line, _setting(report, model)))
    yield Step.CONDUCT, Block("Production", [Line(f"{wording.counts(report.counts)}."), *doubts])
    yield Step.DECIDE, Block(SUPPORTED, [verdict])
    yield from of_sections
    yield Step.CONDUCT, Block("Erasures", ledger.history(ERASURE))
    closing = "Whether that is enough for its use is for the owner and assessor to decide."
    yield Step.DECIDE, Block(SUPPORTED, [Line(closing)])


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
