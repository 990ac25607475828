"""Predictions and outcomes, from any spelling to their one stored text."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Categories, Floats
from robust_agent.records.layout import decoded
from robust_agent.records.meanings import pairing
from robust_agent.tasks.multilabel import labels_text as labels_text
from robust_agent.values.cells import as_text, distinct, only, sole_item, spread, texts, value_text
from robust_agent.values.numbers import NO_VALUE, Numbers, read_numbers, why_unreadable
from robust_agent.values.precision import unwidened
from robust_agent.values.problems import Problems, shown
from robust_agent.values.spelling import classes_of

# Not "none" or "?": those may well be an answer that the classes lack.
NO_ANSWER = frozenset(NO_VALUE) - {"none", "?", "-"}
_QUOTED = r"""'([^']*)'|"([^"]*)\""""
_INDEX = re.compile(r"(?:LABEL_)?(0|[1-9][0-9]{0,3})(?:\.0)?")
_Lookup = Callable[[str], int | None]
_flag = lru_cache(16)(classes_of(("0", "1")).place)


class _Unreadable(ValueError):
    """Its text finishes a sentence that starts with the value."""


def read_answers(column: pl.Series, model: Model, problems: Problems) -> pl.Series:
    """Null where there is no answer."""
    if model.task == "regression":
        values = checked_numbers(column, problems).values
        problems.blame(column, np.isinf(values), "is not a finite number")
        return pl.Series(values + 0.0, nan_to_null=True).cast(pl.String)
    found = distinct(column)
    read = _labels if model.task == "multilabel" else _class
    place_of = cache(classes_of(model.classes).place)  # sets of labels are many, and their labels few
    answers: list[str | None] = [None] * len(found.values)
    causes = answers.copy()
    for place, text in enumerate(found.values):
        try:
            answers[place] = read(text, model.classes, place_of)
        except _Unreadable as error:
            causes[place] = None if text.strip().lower() in NO_ANSWER else str(error)
    problems.blame_values(column, found, causes)
    return texts(found, answers)


def read_predictions(
    fields: dict[str, pl.Series], column: pl.Series, model: Model, problems: Problems
) -> pl.Series:
    """Indices stand for the classes in their order if that is set, or in the order that the outcomes show."""
    indices = class_indices(column, model.classes) if model.task in ("binary", "multiclass") else None
    if indices is None:
        return read_answers(column, model, problems)
    order = list(range(len(model.classes))) if model.predictions == "indices" else None
    if order is None and "outcome" in fields:
        order = pairing(indices, class_places(fields["outcome"], model.classes), len(model.classes), 0)
        pairs = [f"{index} as {model.classes[place]}" for index, place in enumerate(order or ())]
        problems.notes += (
            [f"Going by the outcomes, predictions are read {', '.join(pairs)}."] if pairs else []
        )
    if order is None:
        hint = "if it is a place among them, from 0, set `predictions: indices`"
        problems.blame(column, ~np.isnan(indices), f"{_not_a_class(model.classes)}; {hint}")
        return read_answers(column, model, problems)
    codes = np.nan_to_num(indices, nan=-1).astype(np.int32)
    names = [model.classes[place] for place in order]
    return read_answers(
        texts(Categories(codes, names), names).fill_null(as_text(column)).alias(column.name), model, problems
    )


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


def class_places(column: pl.Series, classes: tuple[str, ...]) -> Floats:
    """NaN where the value is no class."""
    found = distinct(column)
    return spread(found, [_place(text, classes_of(classes).place) for text in found.values], None, np.float64)


def checked_numbers(column: pl.Series, problems: Problems) -> Numbers:
    numbers = read_numbers(column)
    if numbers.unreadable.any():
        found = distinct(only(numbers.unreadable, column))
        problems.blame_values(column, found, [why_unreadable(text) for text in found.values])
    return numbers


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


def _class(text: str, classes: tuple[str, ...], place_of: _Lookup) -> str:
    place = _place(text, place_of)
    if place is None:
        raise _Unreadable(_not_a_class(classes))
    return classes[place]


def _place(text: str, place_of: _Lookup) -> int | None:
    if (place := place_of(text)) is not None:
        return place
    text = re.sub("^LABEL_(?=[0-9]+$)", "", sole_item(text))
    return place_of(repr(unwidened(float(text))) if re.fullmatch(r"-?[0-9]+\.[0-9]{6,}", text) else text)


def _not_a_class(classes: tuple[str, ...]) -> str:
    return f"is not one of the classes ({', '.join(classes[:8])}{', ...' if len(classes) > 8 else ''})"


def _labels(text: str, classes: tuple[str, ...], place_of: _Lookup) -> str:
    if not text.strip():
        raise _Unreadable("is empty")
    labels = [text] if place_of(text) is not None else split_labels(text)
    places = [place_of(label) for label in labels]
    if len(labels) == len(classes) and (None in places or len(set(places)) < len(places)):
        flags = [_flag(label) for label in labels]
        if None not in flags:
            return labels_text(name for name, flag in zip(classes, flags, strict=True) if flag)
    try:
        return labels_text([_class(label, classes, place_of) for label in labels])
    except _Unreadable as error:
        raise _Unreadable(f"has the label {shown(labels[places.index(None)])}, which {error}") from None
