"""Reviewers' answers, and which of them stands."""

from collections.abc import Iterable

import msgspec
import polars as pl

from robust_agent.tasks.base import Standing, Task


class Ruling(msgspec.Struct, frozen=True):
    adjudicator: str
    outcome: str


class Review(msgspec.Struct):
    answers: dict[str, dict[str, str]] = {}
    """By id, then by reviewer."""
    rulings: dict[str, Ruling] = {}
    files: list[str] = []
    """Marks the files that were recorded, so that an old one undoes no correction."""

    def standing(self, task: Task, id: str) -> Standing:
        if id in self.rulings:
            return Standing(self.rulings[id].outcome)
        answers = list(self.answers[id].values())
        return Standing(answers[0]) if len(set(answers)) == 1 else task.consensus(answers)

    def standings(self, task: Task) -> pl.DataFrame:
        """`id`, `outcome` and `tied` of every row that has an answer."""
        rows = [(id, *self.standing(task, id)) for id in self.answers | self.rulings]
        schema = {"id": pl.String(), "outcome": pl.String(), "tied": pl.List(pl.String)}
        return pl.DataFrame(rows, schema, orient="row")

    def remove(self, ids: Iterable[str]) -> None:
        for id in ids:
            self.answers.pop(id, None)
            self.rulings.pop(id, None)
