"""What the tasks with classes share."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any, ClassVar

import numpy as np
import polars as pl

from robust_agent.core.arrays import OUT_OF_SCOPE, UNKNOWN, Categories, Flags, Floats, Rows
from robust_agent.tasks.base import TASKS, Answers, Columns, Settings, Signal, Task, Truth
from robust_agent.tasks.scores import (
    SCALE_NOTES,
    as_probabilities,
    in_range,
    pairing,
    scale_of,
    winners_scores,
)
from robust_agent.values.answers import (
    NO_ANSWER,
    at_indices,
    class_indices,
    class_place,
    class_places,
)
from robust_agent.values.cells import (
    category_text,
    distinct,
    is_empty,
    is_list,
    only,
    present,
    sole_item,
    spread,
    texts,
)
from robust_agent.values.columns import CLASS_SCORE
from robust_agent.values.numbers import checked_numbers, read_numbers
from robust_agent.values.problems import Problems, shown
from robust_agent.values.spelling import classes_of, closest
from robust_agent.values.vectors import lengths, number_lists, read_matrix

MAX_CLASSES = 10_000
NO_CLASS = "(no class)"
"""Stands for every outcome outside the classes."""
_MOST_HINTS = 100
"""For one column: finding the nearest of many classes is slow."""
WINNER = -1
"""The place of a score that belongs to whichever class was predicted."""
Logged = list[tuple[int, pl.Series, Floats]]
"""A class's place, the column for messages, and its scores."""
Lookup = Callable[[str], int | None]


class Unreadable(ValueError):
    """Its text finishes a sentence that starts with the value."""


class Classifier(Task, frozen=True):
    """Unless a subclass says otherwise, each class has a score of its own."""

    per_class = True
    score_meanings = (*Task.score_meanings, "logits", "percentages", "log_probabilities")
    score_label: ClassVar[str] = "highest score"

    def listed(self, most: int) -> str:
        return ", ".join(self.classes[:most]) + (", ..." if len(self.classes) > most else "")

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        if not 2 <= (count := len(model.classes)) <= MAX_CLASSES:
            wanted = f"2 to {MAX_CLASSES:,}, like [cat, dog, bird]"
            yield "classes", f"a {model.task} task needs {wanted}; it has {count:,}"
        if model.threshold is not None and model.scores != "logits" and not 0 <= model.threshold <= 1:
            yield "threshold", "must lie from 0 to 1, unless the model has `scores: logits`"

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        found = distinct(column)
        place_of = cache(classes_of(self.classes).place)  # sets of labels are many, and their labels few
        answers: list[str | None] = [None] * len(found.values)
        causes = answers.copy()
        for place, text in enumerate(found.values):
            try:
                answers[place] = self.read_answer(text, place_of)
            except Unreadable as error:
                causes[place] = None if text.strip().lower() in NO_ANSWER else str(error)
        problems.blame_values(column, found, causes)
        return texts(found, answers)

    def read_answer(self, text: str, place_of: Lookup) -> str:
        if (place := class_place(text, place_of)) is None:
            raise Unreadable(f"is not one of the classes ({self.listed(8)})")
        return self.classes[place]

    def read_outcomes(self, column: pl.Series, out_of_scope: tuple[str, ...], strays: Problems) -> pl.Series:
        plain = self.read_answers(column, problems := Problems(len(column)))
        if problems.good.all():
            return plain
        found, names = distinct(column), (*self.classes, *out_of_scope)
        place_of, hints = self._finder(out_of_scope), _MOST_HINTS
        answers: list[str | None] = [None] * len(found.values)
        causes = answers.copy()
        for code, text in enumerate(found.values):
            if text.strip().lower() in NO_ANSWER and place_of(text) is None:
                continue
            labels = [(label, place_of(label)) for label in self.labels_in(text, place_of)]
            spelled = [category_text(sole_item(it)) or it if at is None else names[at] for it, at in labels]
            answers[code] = self.stored_text(spelled)
            if unknown := [label for label, place in labels if place is None]:
                near = closest(unknown[0], names) if (hints := hints - 1) >= 0 else None
                which = "" if self.exclusive else f"has the label {shown(unknown[0])}, which "
                hint = (
                    f"did you mean {near!r}?" if near else "if it is true, list it in `outcomes.out_of_scope`"
                )
                causes[code] = f"{which}is not one of the classes ({self.listed(8)}); {hint}"
        strays.blame_values(column, found, causes)
        return texts(found, answers)

    def _finder(self, out_of_scope: tuple[str, ...]) -> Lookup:
        """Of a place among the classes, followed by what is out of scope."""

        @cache
        def place_of(text: str) -> int | None:
            if (place := class_place(text, classes_of(self.classes).place)) is not None:
                return place
            place = class_place(text, classes_of(out_of_scope).place) if out_of_scope else None
            return None if place is None else len(self.classes) + place

        return place_of

    def labels_in(self, text: str, place_of: Lookup) -> list[str]:
        return [text]

    def stored_text(self, labels: list[str]) -> str:
        return labels[0]

    def stored_labels(self, stored: str) -> list[str]:
        return [stored]

    def strays(self, stored: str, out_of_scope: tuple[str, ...]) -> list[str]:
        place_of = self._finder(out_of_scope)
        return [label for label in self.stored_labels(stored) if place_of(label) is None]

    def truth(self, stored: pl.Series, out_of_scope: tuple[str, ...]) -> Truth:
        """Read under today's settings, so that declaring a value or adding a class mends stored rows."""
        answers, known = self.to_array(stored)
        if np.count_nonzero(known) == stored.count():
            return Truth(answers, known)
        found, place_of, count = distinct(stored), self._finder(out_of_scope), len(self.classes)
        places = [list(map(place_of, self.stored_labels(text))) for text in found.values]
        kinds = [
            OUT_OF_SCOPE if any(place and place >= count for place in its) else UNKNOWN * (None in its)
            for its in places
        ]
        inside = [[place for place in its if place is not None and place < count] for its in places]
        outside = spread(found, kinds, 0, np.int8) if any(kinds) else None
        return Truth(self.from_places(inside)[found.codes], found.codes >= 0, outside)

    def from_places(self, places: list[list[int]]) -> Answers:
        """An answer for each list of classes, and then one for a row that has none."""
        return np.array([*(its[0] if its else len(self.classes) for its in places), 0], np.int64)

    def score_fields(self, model: Settings, *, listed: bool = False) -> tuple[str, ...]:
        lone = ("score",) if listed or model.scores == "confidence" else ()
        return (*lone, "scores", *(f"score_{name}" for name in self.classes))

    @property
    def score_widths(self) -> tuple[int, ...]:
        """How many numbers make up a row's scores."""
        return (len(self.classes),)

    def score_column(self, place: int) -> str:
        return "score" if place == WINNER else CLASS_SCORE + self.classes[place]

    def read_scores(
        self, fields: Columns, nested: Columns, predictions: pl.Series, model: Settings, problems: Problems
    ) -> Columns:
        logged: Logged = []
        for name in ("score", "scores"):
            if name in fields and not is_empty(column := fields[name]):
                place = self.lone_place(model) if name == "score" else None
                logged += self._unnamed(column, place, problems)
        named = [(place, fields.get(f"score_{name}")) for place, name in enumerate(self.classes)]
        for name, column in nested.items():
            if (place := classes_of(self.classes).place(name)) is None:
                problems.blame(column, present(column), "is the score of a class that is not declared")
            else:
                named.append((place, column))
        logged += [(place, c, checked_numbers(c, problems).values) for place, c in named if c is not None]
        if model.scores == "confidence" and len(logged) == 1 and "score" in fields:
            logged = [(place, c, winners_scores(values, len(self.classes))) for place, c, values in logged]
        whole = self.exclusive and self.per_class
        scale = scale_of([values for _, _, values in logged], model.scores, whole, predictions)
        if scale != model.scores and scale in SCALE_NOTES:
            problems.notes.append(SCALE_NOTES[scale])
        scores: dict[int, Floats] = {}
        for place, column, values in logged:
            values = in_range(column, as_probabilities(values, scale), self.logits, problems)
            scores[place] = (
                np.where(np.isnan(scores[place]), values, scores[place]) if place in scores else values
            )
        scores = dict(sorted(self.kept(scores).items()))
        columns = {
            self.score_column(place): pl.Series(its, nan_to_null=True) for place, its in scores.items()
        }
        scores.pop(WINNER, None)
        if (
            scores
            and predictions.null_count()
            and self.decides(model)
            and (found := self.implied(scores, model))
        ):
            columns["prediction"] = predictions.fill_null(texts(found, found.values))
        return columns

    def lone_place(self, model: Settings) -> int | None:
        """Whose a single `score` is. None if there can be no such thing."""
        return WINNER if model.scores == "confidence" else None

    def _unnamed(self, column: pl.Series, place: int | None, problems: Problems) -> Logged:
        """In each row, the one score of `place`, or a list with one for each class in the declared order."""
        lists = np.ones(len(column), np.bool_) if place is None else _several(column)
        logged: Logged = []
        if lists.any():
            listed, count = column if lists.all() else only(lists, column), len(self.classes)
            matrix, wrong = read_matrix(listed, count, np.float64)
            problems.blame(listed, wrong, f"is not a list of {count} numbers, one for each class")
            logged += [(at, listed, its) for at, its in enumerate(np.ascontiguousarray(matrix.T, np.float64))]
        if place is not None and not lists.all():
            lone = only(~lists, column) if logged else column
            logged.append((place, lone, checked_numbers(lone, problems).values))
        return logged

    def kept(self, scores: dict[int, Floats]) -> dict[int, Floats]:
        return scores

    def decides(self, model: Settings) -> bool:
        """Whether the scores are enough for a prediction."""
        return model.threshold is not None or "threshold" not in self.settings

    def implied(self, scores: dict[int, Floats], model: Settings) -> Categories | None:
        """The predictions that the scores settle. None if they settle no row."""
        raise NotImplementedError

    def advice(self, fields: Columns, scored: bool, model: Settings) -> str | None:
        undecided = scored and not self.decides(model)
        return "to predict from the scores, give the model a `threshold`" if undecided else None

    def evident_columns(self, width: int, model: Settings) -> list[str]:
        whole = width == len(self.classes) and self.decides(model)
        return [CLASS_SCORE + name for name in self.classes] if whole else []

    def served_scores(self, rows: list[Any]) -> dict[str, list[Any]]:
        """A server's scores as a record field. A row is one number, or has them by class."""
        return {"scores": rows}

    def served_ranking(self, rows: list[dict[str, float]], whole: bool, model: Settings) -> list[Any] | None:
        """The decisions of a server that ranks its classes, where the scores alone would not settle them."""
        return None

    def scores(self, stored: pl.DataFrame, rows: Rows, model: Settings, *, watched: bool) -> Floats | None:
        names = dict.fromkeys(map(self.score_column, range(len(self.classes))))
        columns = [stored.get_column(name, default=_NOTHING) for name in names]
        if model.scores == "ignored" or any(map(is_empty, columns)):
            return None
        if watched or len(columns) == 1:
            return reduce(np.maximum, (read_numbers(column).values for column in columns))
        # A class's scores stay side by side, as the statistics read them.
        scores = pl.DataFrame(columns).to_numpy(order="fortran", writable=True)
        if any(column.null_count() for column in columns):
            scores[np.isnan(scores).any(axis=1)] = np.nan
        return scores

    def score_signals(self, rows: Rows) -> list[Signal]:
        scores = np.full(len(rows), np.nan) if rows.scores is None else rows.scores
        return [Signal(scores if scores.ndim == 1 else scores.max(axis=1), label=self.score_label)]


_NOTHING = pl.Series(dtype=pl.Float64)


def _several(column: pl.Series) -> Flags:
    """Where a cell is a list, and not of one number."""
    if is_list(column):
        lists = present(column)
    elif column.dtype == pl.String:
        lists = column.str.starts_with("[").fill_null(False).to_numpy(writable=True)
    else:
        return np.zeros(len(column), np.bool_)
    if lists.any():
        lists &= lengths(number_lists(column)[0]) != 1
    return lists


class OneClass(Classifier, frozen=True):
    """An answer is exactly one of the classes."""

    exclusive = True
    score_meanings = (*Classifier.score_meanings, "confidence")

    def read_predictions(self, fields: Columns, model: Settings, problems: Problems) -> pl.Series:
        """Indices stand for the classes in their order if that is set, or in the order that outcomes show."""
        column, count = fields["prediction"], len(self.classes)
        if (indices := class_indices(column, self.classes)) is None:
            return self.read_answers(column, problems)
        order = list(range(count)) if model.predictions == "indices" else None
        if order is None and "outcome" in fields:
            order = pairing(indices, class_places(fields["outcome"], self.classes), count, 0)
            if pairs := [f"{index} as {self.classes[place]}" for index, place in enumerate(order or ())]:
                problems.notes.append(f"Going by the outcomes, predictions are read {', '.join(pairs)}.")
        if order is None:
            hint = "if it is a place among them, from 0, set `predictions: indices`"
            problems.blame(
                column, ~np.isnan(indices), f"is not one of the classes ({self.listed(8)}); {hint}"
            )
            return self.read_answers(column, problems)
        return self.read_answers(at_indices(column, indices, [self.classes[at] for at in order]), problems)

    def places(self, stored: pl.DataFrame, field: str) -> Floats:
        """NaN where a row has no class."""
        codes, known = self.to_array(stored.get_column(field, default=pl.Series([None] * stored.height)))
        return np.where(known, codes, np.nan)

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        found, lookup = distinct(stored), classes_of(self.classes)
        places = [-1 if (place := lookup.place(text)) is None else place for text in found.values]
        codes = spread(found, places, -1, np.int64)
        return np.maximum(codes, 0), codes >= 0

    def wrong(self, outcomes: Answers) -> Answers:
        return np.asarray((outcomes + 1) % len(self.classes))

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        codes = np.where(known, answers, -1).astype(np.int32)
        beyond = [NO_CLASS] if codes.max(initial=0) == len(self.classes) else []
        return [Signal(Categories(codes, [*self.classes, *beyond]), "category")]

    def among_reviewers(self) -> Task:
        return TASKS["multiclass"]((*self.classes, NO_CLASS))

    @property
    def asked_for(self) -> str:
        return f"one of {self.listed(12)}"
