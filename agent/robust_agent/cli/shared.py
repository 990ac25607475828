"""Options and output that several commands have in common."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from robust_agent.core.errors import UserError
from robust_agent.render.terminal import printable

if TYPE_CHECKING:
    from robust_agent.api import Agent
    from robust_agent.config.schema import Config
    from robust_agent.core.estimates import Verdict
    from robust_agent.sections.display.parts import Block

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="Default: ROBUST_AGENT_CONFIG, or robust-agent.yaml in this folder."),
]


class TextOrJson(StrEnum):
    text = "text"
    json = "json"


TextOrJsonOption = Annotated[TextOrJson, typer.Option("--format", help="For people, or for programs.")]
ModelOption = Annotated[str | None, typer.Option("--model", help="May be left out if there is only one.")]
EveryModelOption = Annotated[str | None, typer.Option("--model", help="Default: every model.")]


@contextmanager
def importing() -> Iterator[None]:
    """Modules live for good, so the garbage collector need never search them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def open_agent(config: Path | None) -> "Agent":
    with importing():
        from robust_agent.api import Agent

    return Agent.open(config)


def chosen_model(config: "Config", name: str | None) -> str:
    if name is None and len(config.models) > 1:
        raise UserError(f"say which model with --model: {', '.join(config.models)}")
    name = name or next(iter(config.models))
    config.model(name)
    return name


def exit_by_verdict(of_goals: "Sequence[Verdict]") -> NoReturn:
    """What `--check` does."""
    from robust_agent.metrics.judge import overall

    if not of_goals:
        warn("No goals are set, so --check has nothing to pass.")
    raise typer.Exit({"met": 0, "violated": 1, "undecided": 3}[overall(of_goals)])


def say(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", flush=True)


def warn(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.encode(value).decode(), flush=True)


def print_sections(sections: "Iterable[Block]") -> None:
    from rich.console import Console, Group

    from robust_agent.render.text import draw, without_padding

    if sys.stdout.isatty():
        Console().print(Group(*draw(sections)))
    else:
        sys.stdout.write(without_padding(lambda console: console.print(Group(*draw(sections)), end="")))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Takes the share that is done. It draws on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=1)
        yield lambda share: progress.update(task, completed=share)
