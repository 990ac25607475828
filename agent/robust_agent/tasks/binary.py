"""One of two classes, with a score for the positive one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Floats, Rows
from robust_agent.core.errors import UserError
from robust_agent.tasks.base import Columns, S, Settings, register
from robust_agent.tasks.class_guess import (
    IF_TRUE,
    guess_classes,
    in_listed_order,
    score_values,
    with_scale,
    with_threshold,
)
from robust_agent.tasks.classifier import OneClass
from robust_agent.tasks.sample import Sample, in_order, seen_classes
from robust_agent.tasks.scores import (
    SCALE_NOTES,
    Reading,
    Scores,
    are_winners,
    are_winners_of_two,
    as_probabilities,
    chance_higher,
    explained,
    fit_as_logarithms,
    is_number,
    meaning_of,
    trend,
)
from robust_agent.values.answers import class_places
from robust_agent.values.numbers import read_numbers
from robust_agent.values.precision import reaches

_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("negative", "positive"))
"""Classes that come in pairs, the positive one second."""


@register
class Binary(OneClass, frozen=True, tag="binary"):
    per_class = False
    headline = ("accuracy", "precision", "recall", "f1", "roc_auc")
    watched = ("accuracy", "f1")
    example_goals = ("recall", "min: 0.8", "f1")
    settings = ("classes", "positive", "threshold", "predictions")
    score_meanings = (*OneClass.score_meanings, "other_class")
    score_label = ""
    guess_rank = 5

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        if len(model.classes) != 2:
            yield "classes", f"a binary task needs two, like [stay, leave]; it has {len(model.classes)}"
        yield from super().faults(model)
        if not model.positive:
            yield (
                "positive",
                f"is required: the class that the score stands for, {' or '.join(model.classes)}",
            )

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S:
        fields, (classes, scores) = sample.fields, guess_classes(sample)
        if len(classes) > 2:
            classes = in_order(seen_classes(fields["prediction"]))
            sample.notes.append(f"Outcomes other than {' and '.join(classes)} count as errors. {IF_TRUE}")
        pair = next((pair for pair in _PAIRS if {name.lower() for name in classes} <= set(pair)), None)
        if len(classes) == 1:
            if pair is None:
                raise UserError(
                    f"the sample shows only one class, {classes[0]!r}; give one that shows them all"
                )
            classes = in_order([*classes, *(name for name in pair if name != classes[0].lower())])
        winners = {"score", "prediction"} <= fields.keys() and are_winners_of_two(
            fields["score"], fields["prediction"], classes, fields.get("outcome")
        )
        positive, why = _positive(sample, classes, pair, scores, winners)
        sample.notes.append(f"The task is binary. Of {' and '.join(classes)}, {positive} is positive: {why}.")
        if "score" not in fields and positive in scores:
            fields["score"] = scores[positive]
        sample.spare += [column.name for column in scores.values() if column is not fields.get("score")]
        model = replace(model, classes=classes, positive=positive, scores="confidence" if winners else None)
        sample.notes += explained(model.scores)
        model = with_scale(sample, model, scores)
        if {"score", "outcome"} <= fields.keys():
            first, *more = score_values(next(iter(scores.values()), fields["score"]), 2)
            truth, place = class_places(fields["outcome"], classes), classes.index(positive)
            lone = len(scores) < 2 and not more
            if model.scores == "logits" and lone and fit_as_logarithms(first, np.abs(truth - 1 + place)):
                sample.notes[-1] = SCALE_NOTES["log_probabilities"]
                model = replace(model, scores="log_probabilities")
            if "prediction" not in fields and model.scores != "logits":
                _refuse_nameless_winners(as_probabilities(first, model.scores), truth, place)
        return in_listed_order(sample, with_threshold(sample, model, scores), _swapped)

    def score_fields(self, model: Settings, *, listed: bool = False) -> tuple[str, ...]:
        return "score", "scores"

    @property
    def score_widths(self) -> tuple[int, ...]:
        return 1, 2

    def score_column(self, place: int) -> str:
        return "score"

    def lone_place(self, model: Settings) -> int:
        return self.positive

    def kept(self, scores: dict[int, Floats]) -> dict[int, Floats]:
        if (against := scores.get(1 - self.positive)) is None:
            return scores
        score = scores.get(self.positive, np.full(len(against), np.nan))
        if self.logits:  # The softmax of two logits is the sigmoid of their difference.
            return {self.positive: np.where(np.isnan(against), score, score - against)}
        return {self.positive: np.where(np.isnan(score), 1 - against, score)}

    def implied(self, scores: dict[int, Floats], model: Settings) -> Categories | None:
        if model.scores == "confidence":
            return None  # it does not say whose it is
        score = 1 - scores[self.positive] if model.scores == "other_class" else scores[self.positive]
        places = reaches(score, model.threshold or 0) == self.positive
        return Categories(np.where(np.isnan(score), -1, places).astype(np.int32), list(self.classes))

    def evident_columns(self, width: int, model: Settings) -> list[str]:
        return ["score"] if width == 1 and self.decides(model) else super().evident_columns(width, model)

    def scores(self, stored: pl.DataFrame, rows: Rows, model: Settings, *, watched: bool) -> Floats | None:
        """Stored as logged and turned here, so that what is learned or set late holds for earlier rows."""
        scores = super().scores(stored, rows, model, watched=watched)
        if scores is None or model.scores not in ("other_class", "confidence"):
            return scores
        if model.scores == "other_class":
            return 1 - scores
        negative = rows.answered & (rows.predicted != self.positive)
        # A winner has at least a half, so a lower score is the positive's already, as in a list of both.
        loser = negative if (model.threshold or 0) > 0.5 else negative & (scores > 0.5)
        return np.where(loser, 1 - scores, scores)

    def told(self, stored: pl.DataFrame, model: Settings) -> Scores | None:
        rows = stored.drop_nulls("score")
        positive = (rows["prediction"] == model.positive).to_numpy()
        truth = np.abs(self.places(rows, "outcome") - 1 + self.positive)
        return meaning_of(rows["score"].to_numpy(), positive, truth, model.threshold or 0.5)

    def remarks(self, stored: pl.DataFrame, model: Settings, told: set[Reading]) -> list[str]:
        if model.scores in ("confidence", "other_class", "ignored"):
            return []
        if "other_class" in told:
            return ["The scores fall as the positive class is predicted: check `positive` and `scores`."]
        others = stored.filter(pl.col("prediction") != model.positive)["score"].drop_nulls()
        if told or model.scores or model.threshold is not None or not (len(others) and (others > 0.5).all()):
            return []
        return [
            "These rows are too few to tell whose probability the score is. Until more do, it is the "
            "positive class's. If it is the predicted class's, set `scores: confidence`."
        ]

    def served_scores(self, rows: list[Any]) -> dict[str, list[Any]]:
        return {"score": [self._of_positive(row) if isinstance(row, dict) else row for row in rows]}

    def _of_positive(self, row: dict[str, Any]) -> Any:
        score, against = row.get(self.classes[self.positive]), row.get(self.classes[1 - self.positive])
        if not is_number(against):
            return score
        if self.logits:
            return score - against if is_number(score) else score
        return round(1 - against, 15) if score is None else score

    def served_ranking(self, rows: list[dict[str, float]], whole: bool, model: Settings) -> list[Any] | None:
        return None if self.decides(model) else [max(row, key=row.__getitem__, default=None) for row in rows]


def _swapped(scores: Floats, places: Floats) -> list[int] | None:
    return [1, 0] if chance_higher(scores[:, 1] - scores[:, 0], places) < 0.4 else None


def _positive(
    sample: Sample,
    classes: tuple[str, ...],
    pair: tuple[str, str] | None,
    scores: Columns,
    winners: bool,
) -> tuple[str, str]:
    score = read_numbers(sample.fields["score"]).values if "score" in sample.fields else None
    places = [class_places(column, classes) for column in sample.answers]
    if score is not None and not winners:
        # Predictions can be mapped wrongly, so outcomes that are clear come first.
        clear = [found for found in places[1:] if abs(trend(score, found)) > 3]
        for chance in (chance_higher(score, found) for found in (*clear, *places)):
            if abs(chance - 0.5) > 0.1:
                return classes[int(chance > 0.5)], "its rows have the higher scores"
    if len(scores) == 1:
        return next(iter(scores)), "it is the class with a score"
    if pair:
        return next(name for name in classes if name.lower() == pair[1]), "that is usual for these names"
    rarer = int((places[-1] == 1).sum() <= (places[-1] == 0).sum()) if places else 1
    return classes[rarer], "nothing settles it and it is the rarer, so check it"


def _refuse_nameless_winners(scores: Floats, truth: Floats, positive: int) -> None:
    if not are_winners(scores, 2):
        return
    surest = (scores >= np.nanquantile(scores, 0.8)) & ~np.isnan(truth)
    if surest.any() and (truth[surest] == positive).mean() < scores[surest].mean() - 0.15:
        raise UserError(
            "the score is never below 0.5, and is highest for both outcomes, so it seems to be the predicted "
            "class's (`scores: confidence`); but no column says which class that is: name one `prediction`"
        )
