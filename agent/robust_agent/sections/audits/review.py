"""Reviewers' answers, and which of them stands."""

import statistics
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import polars as pl

from robust_agent.records.answers import labels_text
from robust_agent.tasks.base import TaskKind


class Ruling(msgspec.Struct, frozen=True):
    adjudicator: str
    outcome: str


class Standing(NamedTuple):
    outcome: str | None
    tied: list[str] | None = None
    """The answers that an adjudicator must choose between."""


class Review(msgspec.Struct):
    answers: dict[str, dict[str, str]] = {}
    """By id, then by reviewer."""
    rulings: dict[str, Ruling] = {}
    files: list[str] = []
    """Marks the files that were recorded, so that an old one undoes no correction."""

    def standing(self, kind: TaskKind, id: str) -> Standing:
        if id in self.rulings:
            return Standing(self.rulings[id].outcome)
        return settle(kind, list(self.answers[id].values()))

    def standings(self, kind: TaskKind) -> pl.DataFrame:
        """`id`, `outcome` and `tied` of every row that has an answer."""
        rows = [(id, *self.standing(kind, id)) for id in self.answers | self.rulings]
        schema = {"id": pl.String(), "outcome": pl.String(), "tied": pl.List(pl.String)}
        return pl.DataFrame(rows, schema, orient="row")

    def remove(self, ids: Iterable[str]) -> None:
        for id in ids:
            self.answers.pop(id, None)
            self.rulings.pop(id, None)


def settle(kind: TaskKind, answers: list[str]) -> Standing:
    """The commonest class; label by label, the majority; of numbers, the median."""
    if len(set(answers)) == 1:
        return Standing(answers[0])
    if kind == "regression":
        return Standing(repr(statistics.median(map(float, answers))))
    if kind == "multilabel":
        votes = Counter(label for answer in answers for label in msgspec.json.decode(answer))
        if any(2 * count == len(answers) for count in votes.values()):
            return Standing(None, sorted(set(answers)))
        return Standing(labels_text(label for label, count in votes.items() if 2 * count > len(answers)))
    leaders = statistics.multimode(answers)
    return Standing(leaders[0]) if len(leaders) == 1 else Standing(None, sorted(leaders))
