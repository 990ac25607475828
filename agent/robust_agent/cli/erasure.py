"""Commands for erasure."""

import typer

commands = typer.Typer()
