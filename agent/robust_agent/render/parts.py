"""What a report is laid out in."""

from dataclasses import dataclass, field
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
    rows: list[list[str | Line]]


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Line | Table] = field(default_factory=list)
