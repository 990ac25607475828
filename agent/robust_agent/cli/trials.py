"""Commands for field trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    TextOrJson,
    TextOrJsonOption,
    open_agent,
    print_json,
    print_sections,
    say,
    warn,
)
from robust_agent.core import times

if TYPE_CHECKING:
    from robust_agent.pipeline.context import JobContext
    from robust_agent.sections.trials.report import TrialReport

commands = typer.Typer()
trial = typer.Typer(help="Field trials: decide on a version in real use.", no_args_is_help=True)
commands.add_typer(trial, name="trial")

ProtocolFile = Annotated[Path, typer.Argument(help="The protocol, in YAML.")]
TrialName = Annotated[str, typer.Argument(help="The `name` in its protocol.")]


@trial.command(epilog="Example: robust-agent trial start v4-rollout.yaml")
def start(
    file: ProtocolFile,
    retrospective: Annotated[
        bool, typer.Option("--retrospective", help="Allow a start in the past. The trial is marked so.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Freeze a protocol, and say how many units it will probably need."""
    from robust_agent.config.document import read_document
    from robust_agent.sections.contents.trials import RETROSPECTIVE
    from robust_agent.sections.display.wording import period
    from robust_agent.sections.trials import lifecycle
    from robust_agent.sections.trials.protocol import Protocol

    document = read_document(file, Protocol)
    with open_agent(config) as agent, agent.caught_up(document.value.model) as context:
        started, size = lifecycle.start(context, document, retrospective=retrospective)
    protocol, zone = started.protocol, context.model.timezone
    when = period(times.to_datetime(protocol.since), times.to_datetime(protocol.until), zone)
    say(f"Started {protocol.name}, a {protocol.design} trial of {protocol.model}: {when}.")
    say(f"The protocol is frozen, with SHA-256 {started.protocol_hash}.")
    if retrospective:
        say(RETROSPECTIVE)
    if size.units is None:
        say(f"The units that it needs cannot be estimated: {size.basis}.")
    else:
        say(f"It will probably need about {size.units:,} units with an outcome ({size.basis}).")
        say("Days may differ, so only a large effect is decided in the first few, whatever their rows.")
        if size.units > protocol.planned_units:
            warn(f"warning: {protocol.planned_units:,} are planned, so it may well end inconclusive")
    if protocol.design == "randomised" and protocol.assignment != "external" and not retrospective:
        say(f"Serve each unit robust_collectors.assign({protocol.name!r}, unit, {protocol.arms}).")


@trial.command(epilog="Example: robust-agent trial status v4-rollout --format json")
def status(name: TrialName, form: TextOrJsonOption = TextOrJson.text, config: ConfigOption = None) -> None:
    """Look at a trial with all that is stored, and record a decision if there is one."""
    from robust_agent.sections.trials import lifecycle

    with _model_of_trial(config, name) as context:
        report = lifecycle.status(context, name)
    _show(report, context.model.timezone, form)


@trial.command(
    epilog='Example: robust-agent trial amend v4-rollout.yaml --reason "Traffic was lower than planned"'
)
def amend(
    file: ProtocolFile,
    reason: Annotated[str, typer.Option(help="Why. It is recorded with the changes.")],
    config: ConfigOption = None,
) -> None:
    """Replace a running trial's protocol with an edited file."""
    from robust_agent.config.document import read_document
    from robust_agent.sections.trials import lifecycle
    from robust_agent.sections.trials.protocol import Protocol

    document = read_document(file, Protocol)
    with open_agent(config) as agent, agent.caught_up(document.value.model) as context:
        amendment = lifecycle.amend(context, document, reason)
    say(f"Amended {document.value.name}. The protocol now has SHA-256 {amendment.protocol_hash}.")
    say("\n".join(f"  {change}" for change in amendment.changes))


@trial.command(epilog='Example: robust-agent trial stop v4-rollout --reason "v5 replaces it"')
def stop(
    name: TrialName,
    reason: Annotated[str | None, typer.Option(help="Why. It is recorded with the decision.")] = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """End a trial now. It is inconclusive unless a last look decides it."""
    from robust_agent.sections.trials import lifecycle

    with _model_of_trial(config, name) as context:
        report = lifecycle.stop(context, name, reason)
    _show(report, context.model.timezone, form)


@contextmanager
def _model_of_trial(config: Path | None, name: str) -> Iterator["JobContext"]:
    from robust_agent.sections.trials import store

    with open_agent(config) as agent:
        with agent.database.session() as session:
            model = store.named(session, name).protocol.model
        with agent.caught_up(model) as context:
            yield context


def _show(report: "TrialReport", zone: str, form: TextOrJson) -> None:
    from robust_agent.sections.contents.trials import trial_block

    if form == TextOrJson.json:
        print_json(report)
    else:
        print_sections([trial_block(report, zone)])
