"""Answers that are lists, but not of labels."""

from itertools import combinations

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.records.answers import split_labels
from robust_agent.records.meanings import ENOUGH_ROWS
from robust_agent.values.cells import as_text, sample, sole_item


def holds_single_values(column: pl.Series) -> bool:
    """Every cell is a list of one."""
    texts = as_text(sample(column, 2_000))
    return len(texts) > 0 and all(sole_item(text) != text for text in texts)


def flag_width(column: pl.Series) -> int:
    """The number of labels, where each row has a flag for each; otherwise 0."""
    rows = _rows(column)
    flags = {item.lower().removesuffix(".0") for row in rows for item in row} <= {"0", "1", "true", "false"}
    return len(rows[0]) if flags and len(set(map(len, rows))) == 1 and len(rows[0]) > 1 else 0


def check_labels(column: pl.Series, *, beside_one_class: bool) -> None:
    if not flag_width(column) and (cause := _other_than_labels(_rows(column), beside_one_class)):
        raise UserError(
            f"column {column.name!r} holds lists that are not sets of labels: {cause}. Only classes, sets of "
            "labels and single numbers can be judged. If they are labels, configure `task: multilabel`"
        )


def _rows(column: pl.Series) -> list[list[str]]:
    return [split_labels(text) for text in as_text(sample(column, 1_000)) if text.strip()]


def _other_than_labels(rows: list[list[str]], beside_one_class: bool) -> str | None:
    items = pl.Series([item for row in rows for item in row], dtype=pl.String)
    if items.str.contains(r"^\s*[\[{(]").any():
        return "their items are lists or objects, as boxes and spans are"
    numbers = items.cast(pl.Float64, strict=False)
    if not numbers.null_count() and (numbers % 1 != 0).any():
        return (
            "their items are measurements, as in a box or a forecast (name a list of class scores `scores`)"
        )
    if sum(len(set(row)) < len(row) for row in rows) > max(1, 0.05 * len(rows)):
        return "items repeat within a row, as tokens and their tags do"
    if len(rows) < ENOUGH_ROWS:
        return None
    if beside_one_class and min(map(len, rows)) > 1:
        return "each has several items for an outcome that is one, as a ranking has"
    if len(set(map(len, rows))) == 1 and len(rows[0]) > 1:
        pairs = {pair for row in rows for pair in combinations(row[:20], 2)}
        if any((second, first) in pairs for first, second in pairs) or items.n_unique() > len(items) / 4:
            return f"each has {len(rows[0]):,} items in an order of its own, as a ranking or a box has"
    if items.n_unique() > max(100, len(items) / 2):
        return "few items ever recur, as with tokens or recommended items"
    return None
