"""One reviewer's way through an audit, a row at a time. Nothing that it gives out would unblind them."""

from typing import NamedTuple

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.sections.audits import store
from robust_agent.sections.audits.record import check_fits, tidied
from robust_agent.sections.audits.sheet import shown_inputs
from robust_agent.sections.audits.store import PLACE, Audit
from robust_agent.store.database import Session
from robust_agent.store.evidence import audits


class Case(NamedTuple):
    """What a reviewer is to judge."""

    place: int
    id: str
    inputs: dict[str, pl.Series]
    """Each of one row. A free-form answer is among them."""
    items: list[str]
    """Those to grade one by one."""


class Desk:
    """Reviewers share the rows out, unless one is to judge `every` row. Writing needs the model's lock."""

    def __init__(self, session: Session, model: Model, audit: Audit, reviewer: str, *, every: bool) -> None:
        self._session, self._task, self._audit, self._every = session, model.as_task(), audit, every
        check_fits(audit, self._task)
        if not (reviewer := tidied(reviewer)):
            raise UserError("a reviewer needs a name")
        self._review = audit.review
        self.reviewer = self._review.spellings().get(reviewer.casefold(), reviewer)
        rows = store.read_sample(session, audit, ())
        none = pl.DataFrame(schema={PLACE: pl.Int64, "id": pl.String, "timestamp": pl.Int64})
        self._asked = rows[none.columns].drop_nulls(PLACE).sort(PLACE) if rows.height else none
        self.ids: dict[int, str] = dict(self._asked[PLACE, "id"].iter_rows())
        """By place, in order."""

    def done(self) -> dict[int, str | None]:
        """This reviewer's own answers by place; None for a row that they skipped."""
        answers, skipped, name = self._review.answers, self._review.skipped, self.reviewer
        return {
            place: answers.get(id, {}).get(name)
            for place, id in self.ids.items()
            if name in answers.get(id, ()) or name in skipped.get(id, ())
        }

    def waiting(self) -> list[int]:
        """From the top down, which keeps the sample fair; but the rows that others have open come last."""
        done, reached = self.done(), self._review.reached
        places = [place for place in self.ids if place not in done]
        if self._every:
            return places
        own = reached.get(self.reviewer)
        taken = set(reached.values()) - {own}
        unsettled = (place for place in places if not self._is_settled(self.ids[place]))
        return sorted(unsettled, key=lambda place: (place != own, place in taken))

    def case(self, place: int) -> Case:
        timestamps = self._asked.filter(pl.col(PLACE) == place)["timestamp"]
        row = store.read_around(self._session, self._audit, timestamps).filter(pl.col(PLACE) == place)
        inputs, items = shown_inputs(self._task, row), self._task.choices(row["prediction"][0])
        if not items and (judged := self._task.put_to_reviewers(row["prediction"])) is not None:
            inputs[f"The model's {judged.name}"] = judged
        return Case(place, self.ids[place], inputs, items)

    def answer(self, place: int, outcome: str | None) -> int | None:
        """None skips the row, and withdraws an earlier answer. Gives the next row, as `begin` does."""
        review, id, name = self._review, self.ids[place], self.reviewer
        answers, unsure = review.answers.pop(id, {}), set(review.skipped.pop(id, ())) - {name}
        changed = answers.pop(name, None) != outcome
        if outcome is None:
            unsure.add(name)
        else:
            answers[name] = outcome
        if answers:
            review.answers[id] = answers
        if unsure:
            review.skipped[id] = sorted(unsure)
        review.edits += changed
        return self._go_on(changed)

    def begin(self) -> int | None:
        """Set a row aside for this reviewer, so that two who work at once do not both get it."""
        return self._go_on(False)

    def _go_on(self, changed: bool) -> int | None:
        place = next(iter(self.waiting()), None)
        self._review.reached.pop(self.reviewer, None)
        if place is not None and not self._every:
            self._review.reached[self.reviewer] = place
        with self._session.transaction():
            audits.save_review(self._session, self._audit.id, self._review, outdates=changed)
        return place

    def _is_settled(self, id: str) -> bool:
        answered = id in self._review.answers or id in self._review.rulings
        return answered and self._review.standing(self._task, id).outcome is not None
