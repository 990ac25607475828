"""How a reviewer is shown an input (with `shown_inputs.html`) and asked an answer (`answer_form.html`)."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from robust_agent.config.schema import Media, Model
from robust_agent.render.terminal import printable
from robust_agent.sections.audits.record import read_outcomes
from robust_agent.server.pages.media import Medium, medium
from robust_agent.tasks.open_ended import OpenEnded
from robust_agent.tasks.ranking import Ranking
from robust_agent.values.answers import split_labels
from robust_agent.values.cells import as_text
from robust_agent.values.items import grades_in

KEYS = "1234567890"
_MOST_BUTTONS, _MOST_BOXES = 20, 60
_LONGEST_INPUT = 100_000
_LABEL, _NAME, _VALUE = "label-", "name-", "value-"


class Shown(NamedTuple):
    name: str
    kind: Literal["text", "missing", "image", "audio", "link"]
    text: str = ""
    """Of a medium, its URL; empty for a file that the agent serves."""
    note: str = ""


def shown_input(name: str, cell: pl.Series, media: Media) -> Shown:
    if (text := as_text(cell)[0]) is None:
        return Shown(name, "missing")
    if isinstance(found := medium(text, media), Medium):
        return Shown(name, found.kind, found.url or "")
    if cell.dtype == pl.Float64 and abs(cell[0]) < 1e6:  # Larger ones may be amounts or codes.
        text = f"{cell[0]:.8g}"
    lines = "\n".join(map(printable, text[:_LONGEST_INPUT].expandtabs(4).splitlines()))
    cut = len(text) - _LONGEST_INPUT
    return Shown(name, "text", lines + (f"… and {cut:,} more characters" if cut > 0 else ""), found or "")


class Given(NamedTuple):
    outcome: str | None
    """As it is stored. None if it cannot be."""
    problem: str = ""
    """With an outcome: it is none of the model's classes, and may be a slip of the finger."""


@dataclass(frozen=True)
class Question:
    model: Model

    @property
    def kind(self) -> Literal["class", "labels", "value", "items", "measurements"]:
        task = self.model.as_task()
        if isinstance(task, OpenEnded):
            return "items" if isinstance(task, Ranking) else "measurements"
        return "class" if task.exclusive else "labels" if task.classes else "value"

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.model.classes, *self.model.outcomes.out_of_scope) if self.model.classes else ()

    @property
    def choices(self) -> tuple[str, ...]:
        """Too many are quicker typed than looked for."""
        return (
            self.names if len(self.names) <= (_MOST_BOXES if self.kind == "labels" else _MOST_BUTTONS) else ()
        )

    def parts(self, outcome: str | None) -> list[str]:
        return [] if outcome is None else split_labels(outcome) if self.kind == "labels" else [outcome]

    def entries(self, outcome: str | None) -> dict[str, Any]:
        """The grade of each item, or the value of each measurement."""
        return grades_in(outcome) if outcome else {}

    def in_words(self, outcome: str) -> str:
        if self.kind in ("items", "measurements"):
            return "; ".join(f"{name}={its}" for name, its in self.entries(outcome).items()) or "none"
        return "; ".join(self.parts(outcome)) or "none"

    def typed(self, outcome: str | None) -> str:
        """The part of an answer that no choice stands for."""
        return "; ".join(part for part in self.parts(outcome) if part not in self.choices)

    def read(self, form: Mapping[str, str]) -> Given:
        cell = form.get("choice") or form.get("typed", "").strip()
        if self.kind in ("labels", "items") and "none" in form:
            cell = "[]"
        elif self.kind in ("items", "measurements"):
            names = {key.removeprefix(_NAME): name for key, name in form.items() if key.startswith(_NAME)}
            given = {name: its for at, name in names.items() if (its := form.get(_VALUE + at, "").strip())}
            (more,), _ = read_outcomes(self.model, [cell]) if cell else ([None], None)
            if cell and more is None:
                return Given(None, "The other items cannot be read. Write them like a=2; b.")
            given = self.entries(more) | {
                name: its for name, its in given.items() if its != "0" or self.kind != "items"
            }
            cell = json.dumps(given) if given else ""
        elif self.kind == "labels":
            labels = [value for name, value in form.items() if name.startswith(_LABEL)]
            labels += filter(None, map(str.strip, cell.split(";")))
            cell = json.dumps(labels) if labels else ""
        if not cell:
            return Given(None, "Give an answer, or skip the row.")
        (outcome,), problems = read_outcomes(self.model, [cell])
        for reject in problems.rejects():
            # Its advice on the configuration is not for reviewers.
            return Given(outcome, reject.reason.partition(": ")[2].partition("; if it is true")[0])
        return Given(
            outcome, "" if outcome is not None else "That stands for no answer. Skip the row instead."
        )
