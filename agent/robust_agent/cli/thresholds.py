"""The command that tries other thresholds."""

from enum import StrEnum
from typing import Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    ModelOption,
    chosen_model,
    open_agent,
    print_json,
    print_sections,
    say,
)

commands = typer.Typer()


class Format(StrEnum):
    text = "text"
    json = "json"


@commands.command(epilog="Example: robust-agent thresholds --since 30d")
def thresholds(
    model: ModelOption = None,
    since: Annotated[str, typer.Option(help="A span back from now, or ISO 8601.")] = "7d",
    until: Annotated[str | None, typer.Option(help="Likewise. Default: now.")] = None,
    at: Annotated[
        list[float] | None, typer.Option(help="A threshold to try; repeat it. Default: a spread of them.")
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="JSON has every metric.")] = Format.text,
    config: ConfigOption = None,
) -> None:
    """Show the metrics and the alerts that other thresholds on the score would have given."""
    from robust_agent.sections.thresholds import display

    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        found, settings = agent.thresholds(name, since, until, at=at or ()), agent.config.model(name)
    if form == Format.json:
        print_json(found)
    else:
        say(f"{name}, {display.scope(found, settings)}")
        print_sections(display.blocks(found, settings))
