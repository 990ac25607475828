"""What a report is laid out in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "bad", "doubt", "quiet"]
TONES: dict[str, Tone] = {
    **dict.fromkeys(("met", "better", "held"), "good"),
    **dict.fromkeys(("violated", "worse", "fell"), "bad"),
    **dict.fromkeys(("undecided", "unknown"), "doubt"),
}


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = "plain"
    depth: int = 0


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Sequence[Sequence[str | Line]]


Part = Line | Table


class Block:
    """A heading and what stands under it. With nothing under it, it is not shown."""

    def __init__(self, title: str, parts: Iterable[Part]) -> None:
        self.title, self.parts = title, list(parts)


def more(count: int, most: int | None, depth: int = 0) -> Iterator[Line]:
    if most is not None and count > most:
        yield Line(f"and {count - most:,} more (--all lists them)", "quiet", depth)
