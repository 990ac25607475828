"""The command that runs a benchmark."""

from pathlib import Path
from typing import Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    TextOrJson,
    TextOrJsonOption,
    exit_by_verdict,
    open_agent,
    print_json,
    print_sections,
    progress_bar,
)

commands = typer.Typer()


@commands.command(epilog="Example: robust-agent benchmark benchmark.yaml --check")
def benchmark(
    file: Annotated[Path, typer.Argument(help="Names the data and the versions. Callables in it are run.")],
    form: TextOrJsonOption = TextOrJson.text,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit with 1 if a version violates a goal, or else 3 if undecided."),
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Run versions of a model on fixed data, clean and perturbed, and find where their goals break."""
    from robust_agent.sections.contents.benchmarks import in_full

    with open_agent(config) as agent, progress_bar("Benchmarking") as on_progress:
        report = agent.benchmark(file, on_progress=on_progress)
    if form == TextOrJson.json:
        print_json(report)
    else:
        print_sections(in_full(report, agent.config.model(report.model).timezone))
    if check:
        exit_by_verdict([version.verdict for version in report.versions.values() if report.goals])
