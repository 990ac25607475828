"""The commands that get data out, and get rid of it."""

from pathlib import Path
from typing import Annotated

import typer

from robust_agent.cli.shared import ConfigOption, ModelOption, chosen_model, open_agent, say, warn
from robust_agent.core import times

commands = typer.Typer()


@commands.command(epilog="Example: robust-agent export --model churn --since 90d --output rows.parquet")
def export(
    output: Annotated[Path, typer.Option(help="A .parquet or .csv file.")],
    model: ModelOption = None,
    since: Annotated[str | None, typer.Option(help="A span back from now, or a time. Default: all.")] = None,
    until: Annotated[str | None, typer.Option(help="Likewise.")] = None,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="CSV: no apostrophe before text that a spreadsheet would run.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Write predictions with their inputs and outcomes, as for retraining."""
    from robust_agent.admin.export import export as write
    from robust_agent.core.times import BEGINNING, END
    from robust_agent.sections.display.wording import plural

    clock = times.now()
    begin = BEGINNING if since is None else times.parse_instant(since, clock)
    end = END if until is None else times.parse_instant(until, clock)
    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        exported = write(agent, name, begin, end, output, verbatim=verbatim)
    if exported.expired_until is not None:
        warn(f"The rows before {times.to_datetime(exported.expired_until):%Y-%m-%d} have expired.")
    if exported.escaped:
        warn(
            f"{plural(exported.escaped, 'cell')} got a leading apostrophe, lest a spreadsheet run them. "
            "For the exact text, export to Parquet or add --verbatim."
        )
    say(f"{name}: {plural(exported.rows, 'row')} in {output}")


@commands.command(epilog="Example: robust-agent forget --model churn --unit customer-17")
def forget(
    model: ModelOption = None,
    ids: Annotated[list[str] | None, typer.Option("--id", help="May be repeated.")] = None,
    units: Annotated[list[str] | None, typer.Option("--unit", help="May be repeated.")] = None,
    file: Annotated[str | None, typer.Option("--from", help="A file with an id or a unit column.")] = None,
    config: ConfigOption = None,
) -> None:
    """Erase the records of ids or units for good, and refuse them from now on."""
    from robust_agent.admin.erasure.forget import forget as erase
    from robust_agent.admin.erasure.subjects import read_subjects

    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        forgotten = erase(agent, name, read_subjects(agent.config.model(name), ids or [], units or [], file))
    say(f"{name}: erased, and refused from now on")
    for what, count in forgotten.erased.items():
        say(f"  {what}: {count:,}")
    say("Out of reach:")
    for place in forgotten.out_of_reach:
        say(f"  {place}")
    if not any(forgotten.erased.values()):
        warn(f"warning: no stored prediction of {name} matched; check the spelling, and --id against --unit")


@commands.command(epilog="Example: robust-agent backup monday.db")
def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")],
    config: ConfigOption = None,
) -> None:
    """Copy the SQLite database, even while a sidecar writes to it."""
    from robust_agent.admin.backup import back_up

    with open_agent(config) as agent:
        back_up(agent.database, file)
    say(f"{agent.database.name} is copied to {file}")
