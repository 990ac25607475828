"""`python -m tests.docs.reference` writes docs/commands.md from the commands' own help."""

from collections import Counter

import typer

from robust_agent.cli import app
from tests.docs.manual import ROOT

PAGE = ROOT / "docs" / "commands.md"
PROGRAM = typer.main.get_command(app)
INTRODUCTION = """\
# Commands

`python -m tests.docs.reference` writes this page from `--help`. Results go to standard output, and progress
and warnings to standard error. Bad usage or input exits with 2. These options mean the same wherever they
are named without a description:
"""
REPEATS = 4


def commands(group=PROGRAM, words=()):
    """Each command that does something, by the words that call it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def example(command):
    return (command.epilog or "").removeprefix("Example: ")


def parameters(command):
    """The form and the meaning of each, as `--help` prints them."""
    context = typer.Context(command)
    return [parameter.get_help_record(context) for parameter in command.params]


def shared():
    """The options that many commands have word for word; of two with one name, the commoner."""
    counts = Counter(found for _, command in commands() for found in parameters(command))
    often = [found for found, count in counts.most_common() if count >= REPEATS]
    return sorted({form.split()[0]: (form, meaning) for form, meaning in reversed(often)}.values())


def item(form, meaning):
    return f"- `{form}`: {' '.join(meaning.split())}\n"


def section(name, command, common):
    items = [item(*found) for found in parameters(command) if found not in common]
    if names := [
        f"`{form.split()[0]}`" for form, meaning in parameters(command) if (form, meaning) in common
    ]:
        items.append(f"- {', '.join(names)}\n")
    return f"## {name}\n\n{command.help}\n\n```sh\n{example(command)}\n```\n\n{''.join(items)}"


def reference():
    common = shared()
    sections = (section(name, command, common) for name, command in commands())
    return "\n".join([INTRODUCTION, "".join(item(*found) for found in common), *sections])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
