"""The commands that print a report, or explain one."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.guessing import guess_for_comparison
from robust_agent.cli.notify import notify_after_report
from robust_agent.cli.shared import (
    ConfigOption,
    EveryModelOption,
    ModelOption,
    TextOrJson,
    TextOrJsonOption,
    chosen_model,
    exit_by_verdict,
    importing,
    open_agent,
    print_json,
    say,
    warn,
)
from robust_agent.core.errors import UserError

if TYPE_CHECKING:
    from robust_agent.config.schema import Model
    from robust_agent.readers.files.reader import Source
    from robust_agent.render.document import Document

commands = typer.Typer()


class Format(StrEnum):
    text = "text"
    json = "json"
    html = "html"
    markdown = "markdown"


FormatOption = Annotated[Format, typer.Option("--format", help="HTML is one self-contained file.")]
OutputOption = Annotated[Path | None, typer.Option("--output", help="Write to this file.")]
AllOption = Annotated[bool, typer.Option("--all", help="List every metric, segment and episode.")]
CheckOption = Annotated[
    bool, typer.Option("--check", help="Exit with 1 if a goal is violated, or else 3 if one is undecided.")
]


@commands.command(epilog="Example: robust-agent report --since 7d --check")
def report(
    since: Annotated[str, typer.Option(help="A span back from now (90m, 7d, 2w), or ISO 8601.")] = "7d",
    until: Annotated[str | None, typer.Option(help="Likewise. Default: now.")] = None,
    model: EveryModelOption = None,
    form: FormatOption = Format.text,
    output: OutputOption = None,
    everything: AllOption = False,
    check: CheckOption = False,
    config: ConfigOption = None,
) -> None:
    """Say whether the goals hold, how sure that is, and what has changed."""
    with open_agent(config) as agent:
        found = agent.report(since, until, model)
        write_report(found, form=form, output=output, everything=everything)
        notify_after_report(agent, list(found.models))
    _exit([found], check)


@commands.command(epilog="Example: robust-agent compare validation.parquet last-week.parquet")
def compare(
    reference: Annotated[str, typer.Argument(help="Rows on which the model was known to be good.")],
    current: Annotated[list[str], typer.Argument(help="Each file gets a report of its own.")],
    model: ModelOption = None,
    outcomes: Annotated[
        list[str] | None, typer.Option(help="A file of outcomes for the current rows, joined by id.")
    ] = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="Run the drift detectors too.")] = False,
    weak_segments: Annotated[
        bool, typer.Option("--weak-segments", help="Search for inputs on which the model does badly.")
    ] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say why performance fell.")] = False,
    form: FormatOption = Format.text,
    output: OutputOption = None,
    everything: AllOption = False,
    check: CheckOption = False,
    config: ConfigOption = None,
) -> None:
    """The same report straight from files. It needs no database and no configuration."""
    with importing():
        from robust_agent.compare import Comparison
        from robust_agent.readers.files.reader import sources

    before, *later = (sources([path]) for path in (reference, *current))
    comparison = Comparison(*_configured_or_guessed(config, model, before, later[0]), reference, before)
    found = [
        comparison.report(
            path, files, outcomes or (), episodes=episodes, weak_segments=weak_segments, explain=explain
        )
        for path, files in zip(current, later, strict=True)
    ]
    write_report(*found, form=form, output=output, everything=everything)
    _exit(found, check)


@commands.command(epilog="Example: robust-agent explain --since 7d")
def explain(
    model: ModelOption = None,
    since: Annotated[str | None, typer.Option(help="A span back from now, or ISO 8601. Default: 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="Likewise. Default: now.")] = None,
    episode: Annotated[str | None, typer.Option(help="An episode's id, in place of a window.")] = None,
    metric: Annotated[
        str | None, typer.Option(help="Default: the task's chief one, or a goal's that fell.")
    ] = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """Say why a metric fell: a broken input, a harder mix of cases, or a changed concept."""
    from robust_agent.sections.explaining.text import lines

    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        found = agent.explain(name, since, until, episode=episode, metric=metric)
    if form == TextOrJson.json:
        print_json(found)
        return
    for line in lines(found, agent.config.model(name).timezone):
        say("  " * line.depth + line.text.replace("\n", " "))


def _configured_or_guessed(
    config: Path | None, name: str | None, reference: "list[Source]", current: "list[Source]"
) -> tuple[str, "Model"]:
    from robust_agent.config.load import FILE_NAME, config_path, find_config, load_config

    if config is None and config_path(None) == Path(FILE_NAME) and not Path(FILE_NAME).exists():
        return name or "model", guess_for_comparison(reference, current)
    settings = load_config(find_config(config))
    name = chosen_model(settings, name)
    return name, settings.model(name)


def write_report(
    *reports: "Document", form: Format = Format.text, output: Path | None = None, everything: bool = False
) -> None:
    if form == Format.text and output is None and sys.stdout.isatty():
        from rich.console import Console

        from robust_agent.render.text import show

        for found in reports:
            show(found, Console(), everything=everything)
        return
    if form == Format.html:
        from robust_agent.render.html import as_html

        data = as_html(*reports)
    else:
        between = "" if form == Format.json else "\n"
        data = between.join(found.render(form, everything=everything) for found in reports)
    if output:
        output.write_text(data, encoding="utf-8")
    else:
        print(data, end="", flush=True)


def _exit(reports: Sequence["Document"], check: bool) -> None:
    models = [(name, model) for found in reports for name, model in found.models.items()]
    failures = [
        f"{name}: the {job} job failed: {cause}"
        for name, model in models
        for job, cause in model.failures.items()
    ]
    if failures:
        raise UserError("\n".join(failures))
    if check:
        for name, model in models:  # A gate's log may hold nothing else.
            if model.unwatched:
                warn("\n".join(f"{name}: {gap.reason}" for gap in model.unwatched))
        exit_by_verdict([goal.verdict for _, model in models for goal in model.goals])
