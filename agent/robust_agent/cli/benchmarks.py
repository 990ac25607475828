"""Commands for benchmarks."""

import typer

commands = typer.Typer()
