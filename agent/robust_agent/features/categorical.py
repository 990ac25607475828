"""One of some values that recur."""

from typing import ClassVar

import msgspec
import numpy as np
import polars as pl
from numpy.random import Generator

from robust_agent.core.arrays import Categories, Flags
from robust_agent.features.base import ENOUGH_ROWS, FeatureType, named_as_id, register
from robust_agent.features.faults import MISSING, SHARES, Fault, Whole, some
from robust_agent.values.cells import categories, category_text, distinct, respelled, sole_item, spread

_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}|^[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{4}"


def _swap(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    count = len(whole.categories)
    if count < 2:
        return column
    own = whole.categories.search_sorted(column.fill_null(whole.categories[0])).to_numpy()
    others = whole.categories.gather((own + random.integers(1, count, len(column))) % count)
    return others.zip_with(some(column, severity, random) & column.is_not_null(), column)


@register
class Categorical(FeatureType):
    name = "categorical"
    scalar = True
    precedence = -1  # It has an answer for any column.
    perturbations: ClassVar = {
        "missing": MISSING,
        "swap": Fault(
            _swap, "share of categories swapped", SHARES, most=1, takes=lambda it: not it.is_nested()
        ),
    }

    def recognise(self, name: str, column: pl.Series) -> str:
        """Identifiers, names and times are left out: their values are new in every row."""
        values = pl.Series(categories(column).values, dtype=pl.String)
        if not len(values):
            return "empty"
        if values.str.contains(_TIME).all():
            return "time"
        varied = len(column) >= ENOUGH_ROWS and len(values) > 0.5 * len(column)
        if varied or (named_as_id(name) and (len(values) > 100 or len(values) == len(column) > 1)):
            return "free text" if values.str.contains(" ").sum() > len(values) / 2 else "identifier"
        return self.name

    def read(self, column: pl.Series, width: int) -> tuple[Categories, Flags]:
        found = read_categories(column)
        if not any(nested := list(map(_is_nested, found.values))):
            return found, np.zeros(len(column), np.bool_)
        wrong = spread(found, nested, False, np.bool_)
        return Categories(np.where(wrong, np.int32(-1), found.codes), found.values), wrong


def read_categories(column: pl.Series) -> Categories:
    return respelled(distinct(column), lambda text: category_text(sole_item(text)))


def _is_nested(text: str) -> bool:
    """A list or an object is of the wrong type; a category such as `[18, 25)` or `[deleted]` is not."""
    try:
        return text[0] in "[{" and isinstance(msgspec.json.decode(text), list | dict)
    except (ValueError, RecursionError):
        return False
