"""The report on a terminal."""

import io
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from robust_agent.render.terminal import printable
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import Block, Line, Table, Tone
from robust_agent.sections.registry import outline
from robust_agent.sections.report import ModelReport, Report
from robust_agent.sections.standing import Standing, by_urgency

_STYLES: dict[Tone, str] = {"plain": "", "good": "green", "bad": "red", "doubt": "yellow", "quiet": "dim"}
_WIDTH_WITHOUT_A_TERMINAL = 120


def show(report: Report, console: Console, *, everything: bool = False) -> None:
    for number, (name, model) in enumerate(by_urgency(report.models)):
        if number:
            console.print("\n")
        for part in _model(report, name, model, everything):
            console.print(part)


def as_plain_text(report: Report, *, everything: bool = False) -> str:
    return without_padding(lambda console: show(report, console, everything=everything))


def without_padding(write: Callable[[Console], None]) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=_WIDTH_WITHOUT_A_TERMINAL, color_system=None, force_jupyter=False)
    write(console)
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def _model(report: Report, name: str, model: ModelReport, everything: bool) -> Iterator[RenderableType]:
    blocks = outline(model, everything=everything)  # First, since it may add to the problems.
    standing = Standing.of(model)
    verdict = (standing.headline, f"bold {_STYLES[standing.tone]}")
    yield Text.assemble((printable(name), "bold"), ": ", verdict)
    yield _text(model.conclusion)
    yield from (
        _text(Line(words, "quiet"))
        for words in (wording.judged(model), wording.scope(report, model))
        if words
    )
    for purpose, code in () if model.has_records else wording.first_steps(name):
        yield from (_text(f"{purpose}:"), _text(f"  {code}"))
    yield from (_text(Line(problem, "doubt")) for problem in wording.problems(model))
    yield from draw(blocks)


def draw(blocks: Iterable[Block]) -> Iterator[RenderableType]:
    for block in blocks:
        yield ""
        yield Text(printable(block.title), "bold")
        for part in block.parts:
            if isinstance(part, Table):
                yield Padding(_grid(part), (0, 0, 0, 2), expand=False)
            else:
                yield Padding(_text(part), (0, 0, 0, 2 + 2 * part.depth), expand=False)


def _grid(table: Table) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    for title in table.header:
        grid.add_column(_text(title), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return grid


def _text(cell: str | Line) -> Text:
    line = Line(cell) if isinstance(cell, str) else cell
    return Text(printable(line.text), _STYLES[line.tone])
