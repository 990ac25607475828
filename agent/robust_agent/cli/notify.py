"""Commands for notifications."""

from typing import TYPE_CHECKING

import typer

from robust_agent.cli.shared import ConfigOption, say, warn
from robust_agent.core.errors import UserError

if TYPE_CHECKING:
    from robust_agent.api import Agent

commands = typer.Typer()
notify = typer.Typer(help="Check the receivers of notifications.", no_args_is_help=True)
commands.add_typer(notify, name="notify")


@notify.command(epilog="Example: robust-agent notify test")
def test(config: ConfigOption = None) -> None:
    """Send a test message to every receiver. Exit with 1 if one does not take it."""
    from robust_agent.config.load import find_config, load_config
    from robust_agent.config.receivers import named
    from robust_agent.sections.notify.delivery import send_test

    settings = load_config(find_config(config))
    if not settings.notify:
        raise UserError("the configuration has no receiver; list them under `notify`")
    failures = send_test(settings)
    for name in named(settings.notify):
        say(f"Receiver {name}: " + (f"not sent, {failures[name]}." if name in failures else "sent."))
    raise typer.Exit(bool(failures))


def notify_after_report(agent: "Agent", models: list[str]) -> None:
    """For those who run no sidecar. A failure is told, and changes no exit status."""
    from robust_agent.sections.notify.unattended import look_and_send

    for name, cause in look_and_send(agent.database, agent.config, models).items():
        warn(f"Receiver {name} was not notified, and is tried again at the next report: {cause}.")
