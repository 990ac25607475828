"""The command for rows that were set aside."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.data import tell_loaded
from robust_agent.cli.shared import (
    ConfigOption,
    EveryModelOption,
    TextOrJson,
    TextOrJsonOption,
    open_agent,
    print_json,
    say,
)
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.render.terminal import printable

if TYPE_CHECKING:
    from robust_agent.store.rejects import SetAside

commands = typer.Typer()


@commands.command(epilog="Example: robust-agent rejects --model churn --retry")
def rejects(
    model: EveryModelOption = None,
    since: Annotated[str | None, typer.Option(help="Only those that came since then.")] = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Read them again under today's configuration.")
    ] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Delete them for good.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="List at most this many a model, newest first.")] = 1000,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """List the rows that were set aside and why, or try them again."""
    from robust_agent.pipeline.intake import retry as retrying
    from robust_agent.store import rejects

    if retry and discard:
        raise UserError("choose one of --retry and --discard")
    clock = times.now()
    begin = 0 if since is None else times.parse_instant(since, clock)
    listed = []
    with open_agent(config) as agent, agent.database.session() as session:
        for name in [model] if model else agent.config.models:
            settings = agent.config.model(name)
            if retry:
                tell_loaded(name, retrying.retry(session, name, settings, begin, clock))
            elif discard:
                say(f"{name}: {rejects.discard(session, name, begin):,} discarded")
            elif form == TextOrJson.json:
                listed += [
                    _as_json(name, entry) for entry in rejects.newest_rejected(session, name, begin, limit)
                ]
            else:
                _list(
                    name,
                    rejects.count_rejected(session, name, begin),
                    rejects.newest_rejected(session, name, begin, limit),
                )
    if form == TextOrJson.json and not (retry or discard):
        print_json(listed)


def _list(model: str, count: int, entries: Iterable["SetAside"]) -> None:
    say(f"{model}: {count:,} set aside")
    for entry in entries:
        place = entry.source + ("" if entry.line is None else f":{entry.line}")
        say(f"  {times.to_datetime(entry.received):%Y-%m-%d %H:%M}  {place}: {printable(entry.reason)}")


def _as_json(model: str, entry: "SetAside") -> dict[str, object]:
    fields = {name: getattr(entry, name) for name in ("kind", "source", "line", "reason", "record")}
    return {"model": model, "received": times.to_datetime(entry.received), **fields}
