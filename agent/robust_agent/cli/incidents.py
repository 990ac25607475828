"""Commands for incidents."""

from enum import StrEnum
from typing import Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    EveryModelOption,
    ModelOption,
    TextOrJson,
    TextOrJsonOption,
    chosen_model,
    open_agent,
    print_json,
    print_sections,
    say,
)
from robust_agent.core import times

commands = typer.Typer()
incident = typer.Typer(help="Record what went wrong in the field, and what was done.", no_args_is_help=True)
commands.add_typer(incident, name="incident")

ActionOption = Annotated[str | None, typer.Option(help="What was done about it.")]


class Severity(StrEnum):
    minor = "minor"
    major = "major"
    critical = "critical"


@incident.command(epilog='Example: robust-agent incident add "Scores stuck at 0" --severity major --id r17')
def add(
    summary: Annotated[str, typer.Argument(help="What happened.")],
    severity: Annotated[Severity, typer.Option(help="How grave it was.")],
    model: ModelOption = None,
    occurred: Annotated[
        str | None, typer.Option(help="When it happened. Default: when it became known.")
    ] = None,
    known: Annotated[str, typer.Option(help="When it became known.")] = "now",
    ids: Annotated[list[str] | None, typer.Option("--id", help="A prediction involved. Repeat it.")] = None,
    trial: Annotated[str | None, typer.Option(help="The trial that it happened in.")] = None,
    action: ActionOption = None,
    config: ConfigOption = None,
) -> None:
    """Record an incident."""
    from robust_agent.sections import incidents

    with open_agent(config) as agent, agent.database.session() as session:
        name, clock = chosen_model(agent.config, model), times.now()
        zone = agent.config.model(name).timezone
        added = incidents.add(
            session,
            name,
            summary,
            severity.value,
            clock,
            occurred=times.parse_instant(occurred or known, clock, zone),
            known=times.parse_instant(known, clock, zone),
            trial=trial,
            ids=ids or (),
            action=action,
        )
    say(f"Recorded incident {added.number} of {name}.")


@incident.command("list", epilog="Example: robust-agent incident list --format json")
def list_incidents(
    model: EveryModelOption = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """List the incidents, open and closed."""
    from robust_agent.sections import incidents
    from robust_agent.sections.contents.trials import incident_block

    with open_agent(config) as agent, agent.database.session() as session:
        zones = {
            name: agent.config.model(name).timezone for name in ([model] if model else agent.config.models)
        }
        found = {name: listed for name in zones if (listed := incidents.of_model(session, name))}
    if form == TextOrJson.json:
        print_json([one for listed in found.values() for one in listed])
    elif found:
        print_sections(incident_block(f"Incidents of {name}", found[name], zones[name]) for name in found)
    else:
        say("No incident is recorded.")


@incident.command(epilog='Example: robust-agent incident close 1 --action "Rolled back to v3"')
def close(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="As `incident list` shows it.")],
    action: ActionOption = None,
    config: ConfigOption = None,
) -> None:
    """Close an incident. It must say what was done."""
    from robust_agent.sections import incidents

    with open_agent(config) as agent, agent.database.session() as session:
        incidents.close(session, number, action, times.now())
    say(f"Closed incident {number}.")
