"""A metric that a model's configuration defines."""

import hashlib
import re
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from msgspec import Struct

from robust_agent.values.expressions import Expression, parse


class Column(NamedTuple):
    """A number for each row, as `Rows.own` holds it."""

    text: str
    """An expression, or a measurement's name."""
    measured: bool = False

    @property
    def tag(self) -> str:
        """What it is stored under, so that a metric can be renamed and a changed one is not mistaken."""
        return _tag(self)

    @property
    def expression(self) -> Expression:
        """A row that was sent no measurement may have been logged with an input of that name."""
        return _parsed(_quoted(f"in:{self.text}") if self.measured else self.text)

    @property
    def needs_outcome(self) -> bool:
        return self.expression.mentions("outcome")

    @property
    def names(self) -> list[str]:
        return [self.text] if self.measured else [name.text for name in self.expression.names.values()]

    @property
    def span(self) -> tuple[float, float] | None:
        """The least and the most that it can be, where the text tells."""
        return None if self.measured else self.expression.span


class OwnMetric(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    mean: str | None = None
    measurement: str | None = None
    metric: str | None = None
    weight_by: str | None = None
    better: Literal["higher", "lower"] | None = None

    @property
    def values(self) -> Column | None:
        """What it is the mean of. None for a built-in metric under other weights."""
        if self.measurement is not None:
            return Column(self.measurement, measured=True)
        return None if self.mean is None else Column(self.mean)

    @property
    def weights(self) -> Column | None:
        if self.weight_by is None:
            return None
        is_a_name = re.fullmatch(r"[^\W\d][\w ]*", self.weight_by) and " END" not in self.weight_by.upper()
        return Column(_quoted(self.weight_by) if is_a_name else self.weight_by)

    @property
    def needs_outcome(self) -> bool:
        return any(column.needs_outcome for column in self.columns)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(filter(None, (self.values, self.weights)))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@lru_cache(maxsize=1024)
def _tag(column: Column) -> str:
    return hashlib.blake2b(f"{column.measured:d}{column.text}".encode(), digest_size=6).hexdigest()


_parsed = lru_cache(maxsize=1024)(partial(parse, lasting=True))
