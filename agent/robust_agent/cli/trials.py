"""Commands for trials."""

import typer

commands = typer.Typer()
