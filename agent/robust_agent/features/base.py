"""What a kind of input knows.

It reduces its values to lines of numbers and of categories, which histograms and detectors know how to read.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import polars as pl

from robust_agent.core.arrays import Flags
from robust_agent.features.faults import MISSING, ColumnFault
from robust_agent.tasks.base import Signal
from robust_agent.values.cells import as_text
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import fold

MOSTLY = 0.9
ENOUGH_ROWS = 50
"""With fewer rows, a column of values that all differ may still be a category."""


class Role(NamedTuple):
    """How to describe a line of numbers whose median and range would tell a reader nothing."""

    label: str = ""
    stuck: str | None = ""
    """The words for a value that repeats. None where another line shows that."""
    describe: Callable[[str, float], str] | None = None
    """The whole sentence, from the aspect that moved and by how many standard deviations."""


class FeatureType(ABC):
    name: ClassVar[str]
    """Its key under `features`."""
    scalar: ClassVar[bool] = False
    """A value is one number or one category: it can slice rows, and has a place in an unnamed list."""
    ordered: ClassVar[bool] = False
    """Its bins are ranges, and are drawn side by side."""
    caption: ClassVar[str] = ""
    precedence: ClassVar[int] = 0
    """Kinds are asked to recognise a column from the highest down."""
    profile: ClassVar[Any] = None
    """The type of what `fit` gives: plain data, since it is stored."""
    roles: ClassVar[dict[str, Role]] = {}
    perturbations: ClassVar[dict[str, ColumnFault]] = {"missing": MISSING}

    def recognise(self, name: str, column: pl.Series) -> str | None:
        """The kind of a sample without nulls, or why it is of none. None leaves it to the next kind."""
        return None

    def stored(self, column: pl.Series, problems: Problems) -> pl.Series:
        """Compact, and still readable if the configuration changes its kind."""
        return as_text(column)

    def width(self, column: pl.Series) -> int | None:
        """For a kind whose values all have one length. It is kept, and given to `read`."""
        return None

    @abstractmethod
    def read(self, column: pl.Series, width: int) -> tuple[Any, Flags]:
        """An array of any stored column, and the rows of the wrong type, which are missing in it."""

    def fit(self, reference: Any, *, brief: bool) -> Any:
        """What `signals` needs of a reference. `brief`: for histograms, where every line takes room."""
        return None

    def signals(self, values: Any, profile: Any, *, own: bool) -> Iterator[Signal]:
        """The first line says which rows are missing or infinite.

        `profile` is None without a reference. `own`: it was fitted on these very rows.
        """
        yield Signal(values)


REGISTERED: dict[str, FeatureType] = {}
T = TypeVar("T", bound=type[FeatureType])


def register(kind: T) -> T:
    REGISTERED[kind.name] = kind()
    return kind


def named_as_id(name: str) -> bool:
    return bool(re.search(r"(?:^|_)(?:id|uuid|guid)$", fold(name)) or re.search(r"[a-z]I[dD]$", name))
