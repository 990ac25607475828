"""The manual's command lines against the real commands."""

import pytest
import typer

from tests.docs.manual import PAGES, arguments, inline, shell_lines
from tests.docs.reference import PAGE, PROGRAM, commands, example, reference


def parse(words, *, whole=True):
    """Raises as the command would, and runs nothing. A mention in a sentence may leave required parts out."""
    command = PROGRAM
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    assert not hasattr(command, "commands") or not (whole or words), f"{words} names no command"
    try:
        command.make_context("robust-agent", list(words))
    except typer.BadParameter as error:
        if whole or not error.format_message().startswith("Missing"):
            raise


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run `python -m tests.docs.reference`"


def test_every_command_has_help_and_an_example_of_itself():
    for name, command in commands():
        assert command.help, name
        assert f"{example(command)} ".startswith(f"robust-agent {name} "), name


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_parses(page):
    for words in filter(None, map(arguments, shell_lines(page))):
        parse(words)
    names = {name for name, _ in commands()}
    for code in inline(page, "code_inline"):
        mention = code.content
        if any(mention.startswith(f"{name} --") for name in names):
            mention = f"robust-agent {mention}"
        if words := arguments(mention):
            parse(words, whole=False)


@pytest.mark.parametrize(
    "line", ["reprot", "trial", "report --sinse 7d", "report --format pdf", "report extra", "ingest"]
)
def test_a_wrong_line_would_be_caught(line):
    with pytest.raises(Exception, match=r"names no command|No such option|pdf|extra|Missing"):
        parse(line.split())
