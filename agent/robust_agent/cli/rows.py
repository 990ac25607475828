"""The command that lists stored rows."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    ModelOption,
    chosen_model,
    open_agent,
    print_json,
    print_sections,
    warn,
)

if TYPE_CHECKING:
    from robust_agent.sections.rows.search import Found

commands = typer.Typer()


class Format(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


@commands.command(epilog="""Example: robust-agent rows --since 7d --wrong --where "region = 'north'\"""")
def rows(
    model: ModelOption = None,
    since: Annotated[
        str | None,
        typer.Option(help="A span back from now, or ISO 8601. Default: 7d, or the episode's start."),
    ] = None,
    until: Annotated[str | None, typer.Option(help="Likewise. Default: now.")] = None,
    episode: Annotated[str | None, typer.Option(help="An episode's id: only its rows.")] = None,
    wrong: Annotated[bool, typer.Option("--wrong", help="Mistakes, the largest or surest first.")] = False,
    unusual: Annotated[bool, typer.Option("--unusual", help="Those least like the reference's.")] = False,
    where: Annotated[
        str | None, typer.Option(help="An SQL condition on the row's fields and inputs.")
    ] = None,
    limit: Annotated[int, typer.Option(help="At most so many rows.")] = 20,
    form: Annotated[Format, typer.Option("--format", help="JSON and CSV have every column.")] = Format.text,
    config: ConfigOption = None,
) -> None:
    """List stored rows with their outcomes: the latest, the wrong, the unusual, or an episode's."""
    from robust_agent.core.times import to_datetime
    from robust_agent.sections.display import wording

    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        found = agent.find_rows(
            name, since, until, episode=episode, wrong=wrong, unusual=unusual, where=where, limit=limit
        )
        zone = agent.config.model(name).timezone
    if found.expired_until is not None:
        warn(f"Retention has expired the rows before {wording.moment(to_datetime(found.expired_until))}.")
    if form == Format.json:
        print_json(found.records())
    elif form == Format.csv:
        from robust_agent.admin.export import write_csv

        write_csv([found.rows], sys.stdout.buffer)
    else:
        _print_table(found, zone)


def _print_table(found: "Found", zone: str) -> None:
    from robust_agent.sections.display.parts import Block, Line
    from robust_agent.sections.rows.table import as_table

    if found.rows.is_empty():
        print("No row fits.")
        return
    table, hidden = as_table(found, zone, width=110)
    notes = [f"Times are in {zone}."]
    notes += ["There are more; --limit shows them."] if found.more else []
    notes += [f"--format csv or json has every column, {hidden} more."] if hidden else []
    print_sections([Block(found.order, [table, Line(" ".join(notes), "quiet")])])
