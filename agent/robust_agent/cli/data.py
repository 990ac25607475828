"""The commands that set a model up and load its data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    ModelOption,
    chosen_model,
    open_agent,
    progress_bar,
    say,
    warn,
)
from robust_agent.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from robust_agent.files.reader import Source
    from robust_agent.intake.load import Loaded
    from robust_agent.records.guess import Guess

commands = typer.Typer()
reference_commands = typer.Typer(help="What production is contrasted with.", no_args_is_help=True)
commands.add_typer(reference_commands, name="reference")


@commands.command(epilog="Example: robust-agent init validation.parquet --model churn")
def init(
    sample: Annotated[str, typer.Argument(help="Logged rows. With outcomes, they become the reference.")],
    model: Annotated[str, typer.Option(help="The model's name.")],
    reference: Annotated[
        bool | None, typer.Option(help="Whether the sample is the reference. Default: if it has outcomes.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write a commented configuration from a sample file, and say what was guessed."""
    from robust_agent.config.load import config_path
    from robust_agent.files.reader import sources
    from robust_agent.records.clean import clean_predictions
    from robust_agent.records.config_text import render_config

    path = config_path(config)
    if path.exists():
        raise UserError(f"{path} exists already. Write another with --config FILE, and copy its model over")
    guess, rows = guess_from(sources([sample])[0])
    if reference is None:
        reference = clean_predictions(rows, guess.model, now=0).rows["outcome"].count() > 0
    place = _as_seen_from(path, Path(sample)) if reference and sample != "-" else None
    text = render_config(model, guess, place)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    role = "is the reference: production is contrasted with it" if place else "is not used as the reference"
    say("\n  ".join([f"Wrote {path}. Check what was guessed:", *guess.notes, f"{sample} {role}."]))
    say("Next, set your goals there, then `robust-agent ingest FILE` or `robust-agent run`.")


def _as_seen_from(config: Path, file: Path) -> str:
    folder, file = config.resolve().parent, file.resolve()
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def guess_from(sample: "Source") -> tuple["Guess", "pl.DataFrame"]:
    """The guess, and the first rows, on which it rests."""
    from robust_agent.records.guess import guess_model

    rows = next(sample.chunks()).frame
    try:
        return guess_model(rows), rows
    except UserError as error:
        raise UserError(f"{sample.name}: {error}") from None


@commands.command(epilog="Example: robust-agent ingest labels.csv --model churn --outcomes")
def ingest(
    files: Annotated[list[str], typer.Argument(help="Files or folders; - reads standard input.")],
    model: ModelOption = None,
    outcomes: Annotated[
        bool, typer.Option("--outcomes", help="The rows are outcomes, not predictions.")
    ] = False,
    version: Annotated[str | None, typer.Option(help="The model version of rows that name none.")] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="These answers were not the ones served.")] = False,
    config: ConfigOption = None,
) -> None:
    """Store logged predictions or outcomes. Loading a file twice is harmless."""
    with open_agent(config) as agent, progress_bar("Storing") as advance:
        name = chosen_model(agent.config, model)
        loaded = agent.ingest(
            name, files, outcomes=outcomes, version=version, shadow=shadow, on_progress=advance
        )
    tell_loaded(name, loaded)
    if loaded.rejected and not loaded.accepted + loaded.duplicates:
        raise typer.Exit(2)


def tell_loaded(model: str, loaded: "Loaded") -> None:
    for problem in loaded.problems:
        warn(problem)
    if loaded.rejected > len(loaded.problems):
        warn(f"and {loaded.rejected - len(loaded.problems):,} more; `robust-agent rejects` lists them")
    say(
        f"{model}: {loaded.accepted:,} stored, {loaded.duplicates:,} duplicates, "
        f"{loaded.rejected:,} set aside"
    )


@reference_commands.command("set", epilog="Example: robust-agent reference set v4.parquet --version v4")
def set_reference(
    file: Annotated[str, typer.Argument(help="Rows on which the model was known to be good.")],
    model: ModelOption = None,
    version: Annotated[
        str | None, typer.Option(help="Default: every version that has none of its own.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Contrast with another reference from now on, as after retraining. Earlier ones are kept."""
    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        problems = agent.set_reference(name, file, version)
    if problems:
        warn(f"{len(problems):,} rows were left out. The first: {problems[0]}")
    say(f"{name}: {file} is now the reference" + (f" for version {version}" if version else ""))
