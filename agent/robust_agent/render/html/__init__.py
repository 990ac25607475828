"""The report as one self-contained page."""

import base64
import hashlib
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from robust_agent.core import times
from robust_agent.render.html import briefing
from robust_agent.render.terminal import printable
from robust_agent.sections.base import SECTIONS, Section
from robust_agent.sections.display import wording
from robust_agent.sections.display.charts import Scale
from robust_agent.sections.display.parts import TONES
from robust_agent.sections.registry import gather
from robust_agent.sections.report import ModelReport, Report
from robust_agent.sections.standing import Standing
from robust_agent.tasks import TASKS

_MODELS_IN_FULL, _MODELS_LISTED = 5, 100
_BYTES_FOR_MODELS = 1_400_000
"""With the assets and the list of models, the page stays under 2 MB."""
_LONGEST_TEXT = 600
_CODE = re.compile(r"`(robust-agent [^`]*|(?:outcomes|drift|features|retention)\.\w+)`")


@dataclass(frozen=True)
class Entry:
    name: str
    report: Report
    model: ModelReport

    @property
    def standing(self) -> Standing:
        return Standing.of(self.model)


class Shell(NamedTuple):
    """All that a page loads is inside it, and its policy allows nothing else."""

    style: Markup
    script: Markup
    policy: str


@cache
def shell(*, served: bool = False) -> Shell:
    """A page that the sidecar has `served` may also ask it for more, and send it forms."""
    style = _asset("uplot-1.6.32/uPlot.min.css", "page.css", *["served.css"] * served)
    script = _asset("uplot-1.6.32/uPlot.iife.min.js", "charts.js", *["served.js"] * served)
    own = "'self'" if served else "'none'"
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        f"img-src data:; base-uri 'none'; form-action {own}; connect-src {own}"
    )
    return Shell(style, script, policy)


def as_html(*reports: Report) -> str:
    """Several reports, as `compare` gives for several files, share the page."""
    entries = [Entry(name, report, model) for report in reports for name, model in report.models.items()]
    entries.sort(key=lambda entry: entry.standing.urgency)
    listed = entries[:_MODELS_LISTED]
    return (
        templates()
        .get_template("page.html")
        .render(
            entries=entries, listed=listed, articles=_articles(listed), in_full=_MODELS_IN_FULL, shell=shell()
        )
    )


def _articles(entries: list[Entry]) -> dict[int, Markup]:
    """By place in the list. A model that has no room in full is shown in brief, or only listed."""
    template, room, articles = templates().get_template("model.html"), _BYTES_FOR_MODELS, {}
    for place, entry in enumerate(entries):
        for full in (True, False) if place < _MODELS_IN_FULL else (False,):
            drawn = sections(entry, [its.name for its in SECTIONS if full or its.essential], full=full)
            text = template.render(**vars(entry), standing=entry.standing, full=full, sections=drawn)
            if (size := len(text.encode())) <= room:
                articles[place], room = Markup(text), room - size
                break
    return articles


def sections(
    entry: Entry, names: Collection[str], *, full: bool = True, links: object = None
) -> list[Markup]:
    """With `links`, which only the sidecar has, they lead on to its other pages."""

    def drawn(section: Section[Any]) -> list[Markup]:
        template, own = _template_of(section.name), sys.modules[section.__module__]
        return [Markup(template.render(**vars(entry), full=full, section=section, own=own, links=links))]

    shown = (section for section in SECTIONS if section.name in names)
    return gather(
        entry.model, drawn, sorted(shown, key=lambda section: section.place_on_page or section.place)
    )


@cache
def _template_of(section: str) -> Template:
    return templates().select_template([f"{section}.html", "blocks.html"])


@cache
def templates() -> Environment:
    found = Environment(
        loader=ChoiceLoader([PackageLoader(__name__), PackageLoader("robust_agent.sections", "contents")]),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.globals |= {"wording": wording, "briefing": briefing, "TONES": TONES, "TASKS": TASKS, "links": None}
    found.globals |= {"times": times, "Scale": Scale}
    found.filters["whole"] = lambda text: escape(printable(text))
    found.filters["around_code"] = partial(_CODE.split, maxsplit=3)
    found.filters["thousands"] = "{:,}".format
    found.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    return found


def _shown(value: object) -> object:
    """Runs before escaping, on everything that a template prints."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return printable(value[:_LONGEST_TEXT]) + ("…" if len(value) > _LONGEST_TEXT else "")


def _asset(*names: str) -> Markup:
    folder = files(__name__) / "assets"
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
