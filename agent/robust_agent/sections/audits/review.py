"""Reviewers' answers: which of them stands, and how far they agree."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.config.schema import Model
from robust_agent.metrics.sampling.reviewers import among_all, between_two
from robust_agent.records.observe import to_rows
from robust_agent.sections.audits.report import Agreement, Disagreement, ReviewerPair
from robust_agent.tasks.base import Standing, Task

_PAIRS_SHOWN = 45


class Ruling(msgspec.Struct, frozen=True):
    adjudicator: str
    outcome: str


class Review(msgspec.Struct):
    answers: dict[str, dict[str, str]] = {}
    """By id, then by reviewer."""
    rulings: dict[str, Ruling] = {}
    files: list[str] = []
    """Marks the files that were recorded, so that an old one undoes no correction."""
    edits: int = 0
    """How many times an answer was given, corrected or withdrawn on the page."""
    skipped: dict[str, list[str]] = {}
    """By id, the reviewers who were unsure on the page."""
    reached: dict[str, int] = {}
    """By reviewer, the place of the row that the page has set before them."""

    @property
    def revision(self) -> int:
        return len(self.files) + self.edits

    def spellings(self) -> dict[str, str]:
        """Each reviewer's name, by its folded case."""
        groups = (*self.answers.values(), *self.skipped.values(), self.reached)
        return {name.casefold(): name for names in groups for name in names}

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
            self.skipped.pop(id, None)


def agreement(model: Model, review: Review) -> Agreement | None:
    shared = [answers for answers in review.answers.values() if len(answers) > 1]
    if not shared:
        return None
    task, given = model.as_task(), [answer for answers in shared for answer in answers.values()]
    if task.truth(pl.Series(given), ()).outside is not None:
        task = task.among_reviewers()
    row = np.repeat(np.arange(len(shared)), [len(answers) for answers in shared])
    overall, kappa = among_all(task, row, _coded(model, given))
    together = defaultdict(list)
    for answers in shared:
        for pair in combinations(sorted(answers), 2):
            together[pair].append(answers)
    pairs = []
    for pair in sorted(sorted(together, key=lambda pair: -len(together[pair]))[:_PAIRS_SHOWN]):
        rows = together[pair]
        same, cohen = between_two(
            task, *(_coded(model, [answers[name] for answers in rows]) for name in pair)
        )
        pairs.append(ReviewerPair(reviewers=pair, rows=len(rows), agreement=same, cohen_kappa=cohen))
    return Agreement(rows=len(shared), agreement=overall, fleiss_kappa=kappa, pairs=pairs)


def disagreements(model: Model, review: Review) -> list[Disagreement]:
    found = [
        Disagreement(
            id=id,
            answers=dict(sorted(answers.items())),
            outcome=review.standing(model.as_task(), id).outcome,
            adjudicator=review.rulings[id].adjudicator if id in review.rulings else None,
        )
        for id, answers in review.answers.items()
        if len(set(answers.values())) > 1
    ]
    return sorted(found, key=lambda one: (one.outcome is not None, one.id))


def _coded(model: Model, answers: list[str]) -> NDArray[Any]:
    return to_rows(pl.DataFrame({"outcome": answers}), model).outcome
