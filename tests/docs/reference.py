"""`python -m tests.docs.reference` writes docs/commands.md from the commands' own help."""

import typer

from robust_agent.cli import app
from tests.docs.manual import ROOT

PAGE = ROOT / "docs" / "commands.md"
PROGRAM = typer.main.get_command(app)
INTRODUCTION = """\
# Commands

Each command prints the same with `--help`. Results go to standard output, and progress and warnings to
standard error. Bad usage or input exits with 2. `python -m tests.docs.reference` writes this page.
"""


def commands(group=PROGRAM, words=()):
    """Each command that does something, by the words that call it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def example(command):
    return (command.epilog or "").removeprefix("Example: ")


def row(form, meaning):
    cells = (f"`{form}`", " ".join(meaning.split()))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(name, command):
    context = typer.Context(command)
    usage = " ".join(["robust-agent", name, *command.collect_usage_pieces(context)])
    rows = (row(*parameter.get_help_record(context)) for parameter in command.params)
    table = "\n".join([f"| `{usage}` | |", "|---|---|", *rows])
    return f"## {name}\n\n{command.help}\n\n```sh\n{example(command)}\n```\n\n{table}\n"


def reference():
    return "\n".join([INTRODUCTION, *(section(name, command) for name, command in commands())])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
