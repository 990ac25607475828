"""Any answer, such as a text, boxes or an object. It is kept as text, and judged through measurements."""

import json
import re
import statistics
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.tasks.base import Answers, S, Standing, register
from robust_agent.tasks.open_ended import OpenEnded
from robust_agent.tasks.own import OwnMetric
from robust_agent.tasks.sample import Sample
from robust_agent.tasks.shapes import why_freeform
from robust_agent.values.cells import as_text, decoded, distinct, present, shortened, texts
from robust_agent.values.columns import INPUT, MEASURED
from robust_agent.values.limits import MAX_ANSWER_CHARS
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems, shown
from robust_agent.values.spelling import fold, storable

OUTCOME = "outcome"
"""Beside the measurements in a reviewer's answer, where a metric reads it."""
_OPENING = re.compile(r"[\W\d_]*([^\W\d_]{0,20}(?: [^\W\d_]{1,20})?)")
_RATINGS = re.compile(
    r"(?:(?:user|human|judge|expert)_)?(?:rating|stars|thumbs(?:_up)?|feedback|helpful|correct|passed|liked)"
    r"|(?:judge|quality|eval|human)_score"
)
_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
_LARGEST = 1e100


@register
class Freeform(OpenEnded, frozen=True, tag="freeform"):
    headline = ("accuracy",)
    watched = ("accuracy",)
    example_goals = ("error_rate", "max: 0.01", "latency_p95")
    size_label, start_label = "length", "opening words"
    awaits_outcomes = False
    answers_freely = True
    guess_rank = 1

    @property
    def leading(self) -> tuple[str, ...]:
        """Few free answers equal an outcome letter for letter, so `accuracy` is the last resort."""
        return tuple(own.name for own in self.own or ()) or self.headline

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        if not (why := why_freeform(sample)):
            return None
        sample.notes.append(f"The task is freeform: {why}.")
        rated = {
            name: column
            for column in sample.others
            if _RATINGS.fullmatch(name := fold(column.name.removeprefix(INPUT)))
            and column.count()
            and not read_numbers(column).unreadable.any()
        }
        if not rated:
            sample.notes.append("To judge the answers, name a rating or a check under `metrics`.")
            return model
        sample.spare += [column.name for column in rated.values()]
        sample.notes.append(
            f"The answers are judged by the mean of {' and of '.join(rated)}; higher is better."
        )
        metrics = (
            OwnMetric(name=name, measurement=its.name.removeprefix(INPUT)) for name, its in rated.items()
        )
        return replace(model, metrics=tuple(metrics))

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        text = as_text(column)
        odd = (text.str.len_bytes() > MAX_ANSWER_CHARS) | text.str.contains("\0", literal=True)
        if not len(rows := odd.arg_true()):
            return text
        return text.clone().scatter(rows, [shortened(storable(its), MAX_ANSWER_CHARS) for its in text[rows]])

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        return as_text(stored).fill_null("").to_numpy(), present(stored)

    def sizes(self, answers: Answers) -> Floats:
        return np.fromiter(map(len, answers), float, len(answers))

    def starts(self, answers: Answers) -> list[str]:
        return [found[1] if (found := _OPENING.match(text, 0, 200)) else "" for text in answers]

    # Reviewers

    @property
    def reviewers_give(self) -> tuple[str, ...]:
        columns = [column for own in self.own or () for column in own.columns]
        measured = (column.text for column in columns if column.measured)
        return tuple(dict.fromkeys([*measured, *(OUTCOME for its in columns if its.needs_outcome)]))

    def is_audited(self, own: OwnMetric | None, needs_labels: bool) -> bool:
        return own is not None and own.values is not None and (needs_labels or own.values.measured)

    @property
    def asked_for(self) -> str:
        if self.reviewers_give == (OUTCOME,):
            return "their verdict, as the model's metrics spell it"
        return f"the answer's {' and '.join(self.reviewers_give)}, as a number, or yes or no"

    def put_to_reviewers(self, predictions: pl.Series) -> pl.Series:
        return predictions

    def read_reviews(self, cells: pl.Series, out_of_scope: tuple[str, ...], problems: Problems) -> pl.Series:
        found = distinct(cells)
        read = [self._review(cell) for cell in found.values]
        problems.blame_values(cells, found, [its if isinstance(its, str) else None for its in read])
        return texts(found, [None if isinstance(its, str) else _stored(its) for its in read])

    def _review(self, cell: str) -> dict[str, Any] | str:
        """What the cell gives, or why it cannot be used."""
        names = {fold(name): name for name in self.reviewers_give}
        given = decoded(cell)
        if not (isinstance(given, dict) and given):
            parts = [part.partition("=") for part in cell.split(";") if part.strip()]
            given = {name: value for name, _, value in parts}
            if not (parts and all(equals for _, equals, _ in parts)) or self.reviewers_give == (OUTCOME,):
                if len(names) != 1:
                    return (
                        f"does not say what it is of; write {'; '.join(f'{n}=...' for n in names.values())}"
                    )
                given = dict.fromkeys(names, cell)
        review: dict[str, Any] = {}
        for key, value in given.items():
            if (name := names.get(fold(key))) is None:
                return f"names {shown(key.strip())}, which no metric reads"
            text = shortened(storable(str(value).strip()))
            review[name] = text if name == OUTCOME else _number(text)
            if review[name] is None:
                return f"has no number, yes or no for {name}"
        return f"lacks the {OUTCOME}" if OUTCOME in names and OUTCOME not in review else review

    def as_reviewed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """What was measured in production must not fill in for what a reviewer left open."""
        reviews = [its if isinstance(its := decoded(text), dict) else {} for text in rows["outcome"]]
        measured = [name for name in self.reviewers_give if name != OUTCOME]
        logged = {fold(INPUT + prefix + name) for name in measured for prefix in ("", MEASURED)}
        return rows.drop(name for name in rows.columns if fold(name) in logged).with_columns(
            *(
                pl.Series(MEASURED + name, [its.get(name) for its in reviews], pl.Float64)
                for name in measured
            ),
            pl.Series("outcome", [its.get(OUTCOME, "") if its else None for its in reviews], pl.String),
        )

    def consensus(self, answers: list[str]) -> Standing:
        """Of each measurement, the median."""
        reviews = [its if isinstance(its := decoded(text), dict) else {} for text in answers]
        if not all(reviews):
            return super().consensus(answers)
        agreed: dict[str, Any] = {}
        for name in set().union(*reviews):
            given = [its[name] for its in reviews if name in its]
            if name == OUTCOME and len(statistics.multimode(given)) > 1:
                return Standing(None, sorted(set(answers)))
            agreed[name] = statistics.mode(given) if name == OUTCOME else statistics.median(given)
        return Standing(_stored(agreed))


def _number(text: str) -> float | None:
    try:
        number = _WORDS.get(text.lower())
        number = float(text.lstrip("'").replace(",", ".")) if number is None else number
    except ValueError:
        return None
    return number if abs(number) <= _LARGEST else None


def _stored(review: dict[str, Any]) -> str:
    plain = {
        name: int(its) if isinstance(its, float) and its.is_integer() else its for name, its in review.items()
    }
    return json.dumps(plain, sort_keys=True, ensure_ascii=False)
