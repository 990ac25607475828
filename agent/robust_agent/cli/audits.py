"""Commands for audits."""

import typer

commands = typer.Typer()
