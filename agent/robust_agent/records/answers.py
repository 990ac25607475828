"""Predictions and outcomes, from any spelling to their one stored text."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

import msgspec
import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.config.spelling import classes_of
from robust_agent.records.cells import distinct, only, texts, value_text
from robust_agent.records.layout import decoded
from robust_agent.records.numbers import NO_VALUE, Numbers, read_numbers, why_unreadable
from robust_agent.records.problems import Problems, shown

# Not "none" or "?": those may well be an answer that the classes lack.
NO_ANSWER = frozenset(NO_VALUE) - {"none", "?", "-"}
_QUOTED = r"""'([^']*)'|"([^"]*)\""""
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


def checked_numbers(column: pl.Series, problems: Problems) -> Numbers:
    numbers = read_numbers(column)
    if numbers.unreadable.any():
        found = distinct(only(numbers.unreadable, column))
        problems.blame_values(column, found, [why_unreadable(text) for text in found.values])
    return numbers


def labels_text(labels: Iterable[str]) -> str:
    return msgspec.json.encode(sorted(set(labels))).decode()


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
    place = place_of(text)
    if place is None:
        listed = ", ".join(classes[:8]) + (", ..." if len(classes) > 8 else "")
        raise _Unreadable(f"is not one of the classes ({listed})")
    return classes[place]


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
