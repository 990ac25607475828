"""Classes and lists of labels, in any spelling."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Floats
from robust_agent.values.cells import (
    as_text,
    decoded,
    distinct,
    sample,
    sole_item,
    spread,
    texts,
    value_text,
)
from robust_agent.values.numbers import NO_VALUE
from robust_agent.values.precision import unwidened
from robust_agent.values.spelling import classes_of

# Not "none" or "?": those may well be an answer that the classes lack.
NO_ANSWER = frozenset(NO_VALUE) - {"none", "?", "-"}
_QUOTED = r"""'([^']*)'|"([^"]*)\""""
_INDEX = re.compile(r"(?:LABEL_)?(0|[1-9][0-9]{0,3})(?:\.0)?")


def class_indices(column: pl.Series, classes: tuple[str, ...]) -> Floats | None:
    """`1` or `LABEL_1` among classes with other names; NaN in other rows. None if no row has one."""
    if any(_INDEX.fullmatch(name) for name in classes):
        return None
    found = distinct(column)
    matches = [_INDEX.fullmatch(sole_item(text).strip()) for text in found.values]
    indices = [
        int(match[1])
        if match and int(match[1]) < len(classes) and classes_of(classes).place(text) is None
        else None
        for match, text in zip(matches, found.values, strict=True)
    ]
    return spread(found, indices, None, np.float64) if indices.count(None) < len(indices) else None


def at_indices(column: pl.Series, indices: Floats, names: list[str]) -> pl.Series:
    """The column with these names for its `class_indices`."""
    codes = np.nan_to_num(indices, nan=-1).astype(np.int32)
    return texts(Categories(codes, names), names).fill_null(as_text(column)).alias(column.name)


def class_places(column: pl.Series, classes: tuple[str, ...]) -> Floats:
    """NaN where the value is no class."""
    found = distinct(column)
    return spread(
        found, [class_place(text, classes_of(classes).place) for text in found.values], None, np.float64
    )


def class_place(text: str, place_of: Callable[[str], int | None]) -> int | None:
    if (place := place_of(text)) is not None:
        return place
    text = re.sub("^LABEL_(?=[0-9]+$)", "", sole_item(text))
    return place_of(repr(unwidened(float(text))) if re.fullmatch(r"-?[0-9]+\.[0-9]{6,}", text) else text)


def split_labels(text: str) -> list[str]:
    """The labels in a cell: JSON, a list as Python, numpy or PostgreSQL prints it, or `a;b`, `a|b`, `a,b`."""
    text = text.strip()
    if isinstance(items := decoded(text), list):
        return [value_text(item) or "" for item in items]
    if isinstance(items, dict):
        return [label for label, flag in items.items() if flag]
    if text == "set()":
        return []
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1]
        if "'" in text and not re.sub(_QUOTED, "", text).strip(", \r\n"):
            return [single or double for single, double in re.findall(_QUOTED, text)]
        if not re.search("[,;|]", text) and re.fullmatch(r"[\s0-9.]+", text):
            return text.split()
    return [label for part in re.split("[,;|]", text) if (label := part.strip().strip('"'))]


def holds_single_values(column: pl.Series) -> bool:
    """Every cell is a list of one."""
    texts = as_text(sample(column, 2_000))
    return len(texts) > 0 and all(sole_item(text) != text for text in texts)


def flag_width(column: pl.Series) -> int:
    """The number of labels, where each row has a flag for each; otherwise 0."""
    rows = listed_items(column)
    flags = {item.lower().removesuffix(".0") for row in rows for item in row} <= {"0", "1", "true", "false"}
    return len(rows[0]) if flags and len(set(map(len, rows))) == 1 and len(rows[0]) > 1 else 0


def listed_items(column: pl.Series) -> list[list[str]]:
    return [split_labels(text) for text in as_text(sample(column, 1_000)) if text.strip()]
