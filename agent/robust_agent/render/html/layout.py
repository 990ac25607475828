"""The sections of the shared outline, sorted into the places that the page has for them."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.render import benchmarks, trials
from robust_agent.render.html.limits import Gauge, Limits, gauge
from robust_agent.render.outline import outline
from robust_agent.render.parts import Section, Table
from robust_agent.render.wording import UNDEFINED, leading_metrics
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.sections.report import ModelReport


@dataclass
class Layout:
    performance: list[tuple[Section, Section]] = field(default_factory=list)
    """The leading metrics, and the rest."""
    inputs: Section | None = None
    others: list[Section] = field(default_factory=list)
    benchmarks: dict[str, BenchmarkReport] = field(default_factory=dict)
    """By the title of a benchmark's section."""
    differences: dict[str, tuple[Gauge, Estimate]] = field(default_factory=dict)
    """By the title of a trial's section."""


def arrange(model: ModelReport) -> Layout:
    layout = Layout()
    # The page draws the episodes itself, and wording thousands of changes takes long.
    for section in outline(replace(model, drift=replace(model.drift, episodes=[])), everything=True):
        if section.title.startswith("Performance"):
            layout.performance.append(_split(section, leading_metrics(model)))
        elif section.title.startswith("Inputs"):
            layout.inputs = section
        elif section.title not in ("Goals", "Drift"):  # These two are drawn instead.
            layout.others.append(section)
    for benchmark in model.benchmarks:
        layout.benchmarks[benchmarks.summary(benchmark).title] = benchmark
    for trial in model.trials:
        if trial.difference.value is not None:
            title = trials.trial_section(trial, model.timezone).title
            layout.differences[title] = gauge([trial.difference], Limits(), 0), trial.difference
    return layout


def _split(section: Section, leading: list[str]) -> tuple[Section, Section]:
    """The lines after the table say why values are missing, so they go where those are."""
    shown, folded = Section(section.title), Section(section.title)
    target = shown
    for part in section.parts:
        if isinstance(part, Table):
            rows = [row for name in leading for row in part.rows if row[0] == name]
            shown.parts.append(Table(part.header, rows))
            folded.parts.append(Table(part.header, [row for row in part.rows if row[0] not in leading]))
            target = shown if any(row[1] == UNDEFINED for row in rows) else folded
        else:
            target.parts.append(part)
    return shown, folded
