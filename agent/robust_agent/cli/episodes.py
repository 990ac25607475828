"""Commands for drift episodes."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    EveryModelOption,
    TextOrJson,
    TextOrJsonOption,
    open_agent,
    print_json,
    print_sections,
    say,
)
from robust_agent.core import times
from robust_agent.core.errors import UserError

if TYPE_CHECKING:
    from robust_agent.api import Agent
    from robust_agent.sections.stored import Assessor

commands = typer.Typer()
episode = typer.Typer(help="List drift episodes, acknowledge one, or accept its level.", no_args_is_help=True)
commands.add_typer(episode, name="episode")

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="As the report and `episode list` show it.")]
NoteOption = Annotated[str | None, typer.Option(help="Why; it is kept in the ledger.")]
ByOption = Annotated[str | None, typer.Option(help="Who decides. Default: your login name.")]


@episode.command("list", epilog="Example: robust-agent episode list --open")
def list_episodes(
    model: EveryModelOption = None,
    since: Annotated[str | None, typer.Option(help="Leave out those that had ended by then.")] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out all that have ended.")] = False,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """List the episodes, the open ones first."""
    from msgspec.structs import asdict

    from robust_agent.sections.contents.episodes import episode_lines, listed
    from robust_agent.sections.display.parts import Block

    found = {}
    with open_agent(config) as agent:
        begin = times.parse_window(since, None, times.now())[0] if since else times.BEGINNING
        for name in [model] if model else agent.config.models:
            with _caught_up(agent, name) as stored:
                found[name] = listed(stored, stored.context.clock if only_open else begin)
        zones = {name: agent.config.model(name).timezone for name in found}
    if form == TextOrJson.json:
        print_json([{"model": name, **asdict(one)} for name in found for one in found[name]])
    elif any(found.values()):
        lines = {
            name: [it for one in found[name] for it in episode_lines(one, zones[name])] for name in found
        }
        print_sections(Block(f"Episodes of {name}", lines[name]) for name in found if lines[name])
    else:
        say("No episode is open." if only_open else "No episode was found.")


@episode.command(epilog='Example: robust-agent episode ack k7m2qx4 --note "The sensor is being replaced"')
def ack(id: IdArgument, note: NoteOption = None, by: ByOption = None, config: ConfigOption = None) -> None:
    """Stop an episode's alerts until it gets worse."""
    from robust_agent.sections.episodes.decisions import acknowledge

    with _model_of(id, config) as stored:
        done = acknowledge(stored, id, by or _login(), note)
    say(f"Acknowledged episode {done.id} of {stored.context.name}. It raises no alert unless it gets worse.")


@episode.command(epilog='Example: robust-agent episode accept k7m2qx4 --note "We now sell in Spain"')
def accept(id: IdArgument, note: NoteOption = None, by: ByOption = None, config: ConfigOption = None) -> None:
    """End an episode, and take its level for the new normal. No goal changes."""
    from robust_agent.sections.display.wording import listed
    from robust_agent.sections.episodes import decisions

    with _model_of(id, config) as stored:
        done = decisions.accept(stored, id, by or _login(), note)
    signals = listed(list(dict.fromkeys(it.signal for it in done.changes if it.ended == done.ended)))
    say(f"Accepted episode {done.id} of {stored.context.name}: the level of {signals} is the new normal.")
    if done.performance == "fell":
        say(f"Performance fell in it: {done.evidence}. The goals are judged as before.")


@contextmanager
def _caught_up(agent: "Agent", name: str) -> "Iterator[Assessor]":
    from robust_agent.sections.stored import Assessor

    with agent.caught_up(name) as context:
        for job in context.failures.keys() & {"reference", "drift"}:
            raise UserError(f"{name}: the {job} job failed: {context.failures[job]}")
        yield Assessor(context, agent.config.interval)


@contextmanager
def _model_of(id: str, config: Path | None) -> "Iterator[Assessor]":
    from robust_agent.sections.episodes.ids import model_of

    with open_agent(config) as agent:
        with agent.database.session() as session:
            name = model_of(session, agent.config.models, id)
        with _caught_up(agent, name) as stored:
            yield stored


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"
