"""What a section of the report is."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from robust_agent.sections.assessment import Assessment, Gauged
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block
from robust_agent.sections.display.series import Series
from robust_agent.sections.report import ModelReport


class Step(StrEnum):
    """The six steps of clause 4.1.2, by which an evidence pack is arranged."""

    STATE = "1. State the goals"
    PLAN = "2. Plan the testing"
    CONDUCT = "3. Conduct the testing"
    ANALYSE = "4. Analyse the outcome"
    INTERPRET = "5. Interpret the results"
    DECIDE = "6. Decide"


Evidence = Iterator[tuple[Step, Block]]
SUPPORTED = "What the evidence supports"
"""Blocks of this title are joined into the summary that leads a pack, so nothing adverse may stay out."""


class Clause(NamedTuple):
    number: str
    subject: str
    evidence: str
    """Empty if there is none."""
    way_out: str
    """What would give some."""


class Alarm(NamedTuple):
    text: str
    to_do: str


R = TypeVar("R", bound=ModelReport)


class Section(Generic[R]):
    """Only `assess` computes; the rest show what it found. All text is plain: each format escapes it."""

    name: ClassVar[str]
    """Of its failure, and of its template if it has one: `<name>.html`, beside its file."""
    place: ClassVar[int]
    """Sections are assessed and shown in this order."""
    place_on_page: ClassVar[int | None] = None
    fields: ClassVar[type[ModelReport]] = ModelReport
    """A subclass with the fields that it adds to the report and its JSON. Each needs a default."""
    gauged: ClassVar[Gauged] = "window"
    essential: ClassVar[bool] = False
    """The page shows it even for a model that it has little room for."""

    def assess(self, asked: Assessment, report: R) -> None:
        """Fill in its fields. Those of earlier sections are there, unless they failed."""
        raise NotImplementedError

    def blocks(self, report: R, most: int | None) -> Iterable[Block]:
        """For text and Markdown, and for the page unless it has a template. None lists everything."""
        return ()

    def gauges(self, series: Series, report: R, asked: Assessment) -> None:
        """They are stored, and erasure does not search them: no label may be a row's id."""

    def alarms(self, report: R) -> Iterable[Alarm]:
        """What needs a person whatever the verdict. It leads the page."""
        return ()

    def evidence(self, report: R, ledger: Ledger) -> Evidence:
        """For the evidence pack, each block under its step."""
        yield from ()

    def clauses(self, report: R) -> Iterable[Clause]:
        """Those of the standard that it speaks to, even where it has nothing to show."""
        return ()


SECTIONS: list[Section[Any]] = []
S = TypeVar("S", bound=type[Section[Any]])


def register(section: S) -> S:
    SECTIONS.append(section())
    SECTIONS.sort(key=lambda known: known.place)
    return section
