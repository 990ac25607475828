"""Commands for evidence."""

import typer

commands = typer.Typer()
