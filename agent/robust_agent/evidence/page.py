"""A pack's first page, for a reader who has only a browser."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2

from robust_agent.config.schema import Config
from robust_agent.evidence.clauses import clauses
from robust_agent.evidence.steps import Steps
from robust_agent.render.wording import moment
from robust_agent.sections.report import Report
from robust_agent.store.chain import Entry


def index_page(report: Report, config: Config, history: Mapping[str, Sequence[Entry]]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "index.html.j2").read_text("utf-8"))
    models = [
        (name, found, clauses(found), Steps(found, config.model(name), history[name]).all())
        for name, found in report.models.items()
    ]
    return template.render(report=report, models=models, moment=moment)
