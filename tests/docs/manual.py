"""The README and the pages of docs/, read as Markdown."""

import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]


def line_with(page, words):
    (line,) = (line for line in shell_lines(page) if words in line)
    return line


def shell(script, **options):
    """Runs it as a reader would, with this installation first on the PATH. Gives what it printed."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    return subprocess.check_output(command, env=os.environ | path, text=True, timeout=120, **options)


def arguments(line):
    """What a line gives to `robust-agent`, or None if it does not call it."""
    call = re.search(r"(?:^|\| |/bin/)robust-agent (.*)", line)
    return call and shlex.split(call[1], comments=True)
