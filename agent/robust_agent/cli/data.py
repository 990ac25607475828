"""The commands that load a model's data."""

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

if TYPE_CHECKING:
    from robust_agent.pipeline.intake.load import Loaded

commands = typer.Typer()
reference_commands = typer.Typer(help="What production is contrasted with.", no_args_is_help=True)
commands.add_typer(reference_commands, name="reference")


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
    for problem in (*loaded.notes, *loaded.problems):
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
    from robust_agent.readers.files.reader import sources
    from robust_agent.readers.files.translated import file_remarks

    with open_agent(config) as agent:
        name = chosen_model(agent.config, model)
        problems = agent.set_reference(name, file, version)
    if Path(file).is_file() or Path(file).is_dir():  # a pipe has been read by now
        for note in file_remarks(sources([file])[0], agent.config.model(name), as_reference=True):
            warn(note)
    if problems:
        warn(f"{len(problems):,} rows were left out. The first: {problems[0]}")
    say(f"{name}: {file} is now the reference" + (f" for version {version}" if version else ""))
