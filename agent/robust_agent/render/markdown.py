"""The report as GitHub-flavoured Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from robust_agent.render.terminal import printable
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import Line, Table, Tone
from robust_agent.sections.registry import outline
from robust_agent.sections.report import ModelReport, Report
from robust_agent.sections.standing import Standing, by_urgency

_MARKS: dict[Tone, str] = {"good": "✅ ", "bad": "❌ ", "doubt": "⚠️ ", "plain": "", "quiet": ""}
_LONGEST_COMMENT = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_COMMAND = r"(?<!\S)`robust-agent [a-z -]*[a-z]`(?=[.,;]?(?:\s|$))"
_WORD = re.compile(rf"({_COMMAND})|[^\s`|\\]+|[`|\\]")
_LINKED = re.compile(r"[@#$]|[!&~%]\w|://|www\.|:[\w+-]+:|\bGH-\d|\b[0-9a-f]{7,40}\b", re.IGNORECASE)
"""Hosts find mentions, references, addresses, formulas and emoji once escapes are undone, but not in code."""
_MARKUP = re.compile(r"[\\|*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?!\d)))")


def as_markdown(report: Report, *, everything: bool = False) -> str:
    """The most urgent model first. Without `everything`, the details stop where a comment must."""
    models = by_urgency(report.models)
    blocks = [_fleet(models)] if len(models) > 1 else []
    for place, (name, model) in enumerate(models):
        details = "\n\n".join(_model(report, name, model, everything))
        if place and not everything and sum(map(len, [*blocks, details])) > _LONGEST_COMMENT:
            blocks.append(f"The details of {len(models) - place:,} more are left out (--all lists them).")
            break
        blocks.append(details)
    return "\n\n".join(blocks) + "\n"


def literal(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return _OPENS_A_BLOCK.sub(r"\1\\", _WORD.sub(_word, printable(text).strip()))


def _word(found: re.Match[str]) -> str:
    word = found[0]
    if found[1]:
        return word
    if word == "`":
        return "&#96;"  # A backslash would leave it to pair with a backtick of ours.
    return f"`{word}`" if _LINKED.search(word) else _MARKUP.sub(r"\\\g<0>", word)


def _fleet(models: list[tuple[str, ModelReport]]) -> str:
    rows: list[list[str | Line]] = [
        [name, Line(standing.headline.lower(), standing.tone), model.conclusion]
        for name, model in models
        for standing in [Standing.of(model)]
    ]
    return _table(Table(["model", "verdict", ""], rows))


def _model(report: Report, name: str, model: ModelReport, everything: bool) -> Iterator[str]:
    blocks = outline(model, everything=everything)  # First, since it may add to the problems.
    standing = Standing.of(model)
    yield f"## {_text(Line(f'{name}: {standing.headline}', standing.tone))}"
    yield literal(model.conclusion)
    yield from map(literal, filter(None, (wording.judged(model), wording.scope(report, model))))
    for purpose, code in () if model.has_records else wording.first_steps(name):
        yield f"{literal(purpose)}:\n\n    {printable(code)}"
    yield from _parts(Line(problem, "doubt") for problem in wording.problems(model))
    for block in blocks:
        yield f"### {literal(block.title)}"
        yield from _parts(block.parts)


def _parts(parts: Iterable[Line | Table]) -> Iterator[str]:
    for are_lines, run in groupby(parts, lambda part: isinstance(part, Line)):
        yield ("\n" if are_lines else "\n\n").join(
            _table(part) if isinstance(part, Table) else f"{'  ' * part.depth}- {_text(part)}" for part in run
        )


def _table(table: Table) -> str:
    rows = [map(literal, table.header), ["---"] * len(table.header), *(map(_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(cell: str | Line) -> str:
    return literal(cell) if isinstance(cell, str) else _MARKS[cell.tone] + literal(cell.text)
