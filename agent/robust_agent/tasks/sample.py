"""Logged rows from which a task, its classes and its scores are guessed."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robust_agent.values.answers import (
    NO_ANSWER,
    flag_width,
    holds_single_values,
    split_labels,
)
from robust_agent.values.cells import (
    distinct,
    is_list,
    sample,
    sole_item,
)
from robust_agent.values.columns import CLASS_SCORE
from robust_agent.values.numbers import read_numbers
from robust_agent.values.spelling import canonical, classes_of

_JOINED = re.compile(
    r"[^;|]{1,80}(?:[;|][^;| ][^;|]{0,80}){2,}|[A-Za-z_-]*\d[\w-]*(?:(?:, ?| )[A-Za-z_-]*\d[\w-]*){2,}"
)
"""Three or more items without brackets. Only those with a digit can be told from the words of a sentence."""
_THOUSANDS = re.compile(r"-?\d{1,3}(?:[, ]\d{3}){2}")


@dataclass
class Sample:
    fields: dict[str, pl.Series]
    """By record field. The guess adds the score columns that it settles on."""
    groups: list[dict[str, pl.Series]]
    """Columns that may score the classes, by class; the likeliest group first."""
    notes: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)
    """Columns that are outputs of the model, though no field needs them."""
    others: list[pl.Series] = field(default_factory=list)
    """The columns that are no field."""

    @property
    def answers(self) -> list[pl.Series]:
        return [self.fields[name] for name in ("prediction", "outcome") if name in self.fields]

    @property
    def lists(self) -> list[pl.Series]:
        """The answers that are lists. None, if no list has several items."""
        lists = list(filter(self.holds_lists, self.answers))
        return [] if all(map(holds_single_values, lists)) else lists

    @property
    def listed_scores(self) -> pl.Series | None:
        """The column that would hold a list of scores."""
        return self.fields.get("scores", self.fields.get("score"))

    def has_outputs(self) -> bool:
        """A training set has none, though it may have outcomes."""
        if {"prediction", "score", "scores"} & self.fields.keys():
            return True
        return bool(self.groups and self.class_scores(bool(self.lists))[1])

    def class_scores(self, sets: bool) -> tuple[list[str], dict[str, pl.Series]]:
        """The classes seen, and the first group that scores them. It may bring classes that no row has."""
        flagged = [flag_width(column) if sets else 0 for column in self.answers]
        seen = seen_classes(
            *(c for c, width in zip(self.answers, flagged, strict=True) if not width), sets=sets
        )
        if any(flagged) and len(seen) != max(flagged):
            names = next((group for group in self.groups if len(group) == max(flagged)), None)
            seen = list(names or map(str, range(max(flagged))))
        for group in self.groups:
            places = {suffix: classes_of(tuple(seen)).place(suffix) for suffix in group}
            scores = {seen[place]: group[suffix] for suffix, place in places.items() if place is not None}
            others = {suffix: group[suffix] for suffix, place in places.items() if place is None}
            if 2 * len(scores) >= len(seen) and (scores or len(others) > 1):
                return seen, scores | _unseen_classes(scores, others, sets)
        return seen, {}

    def holds_lists(self, column: pl.Series) -> bool:
        if is_list(column):
            return True
        values = [text.strip() for text in distinct(column).values[:1000]]
        if values and all(text[:1] + text[-1:] in ("[]", "{}", "") for text in values):
            return True
        joined = [text for text in values if _JOINED.fullmatch(text) and not _THOUSANDS.fullmatch(text)]
        if len(joined) > max(10, len(values) / 2):
            return True
        # `a;b` is two labels if each also stands alone, or has a score.
        known = set(values).union(*self.groups)
        return any(re.search("[,;|]", text) and known.issuperset(split_labels(text)) for text in values) and (
            read_numbers(column).unreadable.any().item()
        )


def seen_classes(*answers: pl.Series, sets: bool = False) -> list[str]:
    """Spellings that differ only in letter case are one class, spelled as most rows spell it."""
    counts: Counter[str] = Counter()
    for found in map(distinct, answers):
        for text, rows in zip(found.values, np.bincount(found.codes + 1)[1:], strict=True):
            labels = split_labels(text) if sets else [sole_item(text)]
            counts.update({canonical(label) or "": rows for label in labels})
    spellings = {name.casefold(): name for name, _ in reversed(counts.most_common())}
    if {"0", "1", "false", "true"} <= spellings.keys():
        del spellings["false"], spellings["true"]
    aliases = {f"label_{key}" for key in spellings if key.isdigit()}
    return [name for key, name in spellings.items() if key not in NO_ANSWER and key not in aliases]


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    names = sorted(set(classes))
    return tuple(sorted(names, key=int) if all(re.fullmatch("-?[0-9]{1,18}", n) for n in names) else names)


def are_words(column: pl.Series) -> bool:
    return bool(read_numbers(sample(column, 2_000)).unreadable.mean() > 0.1)


def _unseen_classes(
    scores: dict[str, pl.Series], others: dict[str, pl.Series], sets: bool
) -> dict[str, pl.Series]:
    """`score_credit` beside the classes' scores is an input, unless it behaves as one of them."""
    if any(column.name.startswith(CLASS_SCORE) for column in others.values()):
        return others
    values = {name: read_numbers(column).values for name, column in (scores | others).items()}
    chances = {name: others[name] for name in others if not ((values[name] < 0) | (values[name] > 1)).any()}
    if not scores:
        return others if len(chances) < 2 else chances
    exceeds = (np.sum([values[name] for name in scores | chances], axis=0) > 1.02).any()
    return chances if sets or not exceeds else {}
