"""One of several classes, with a score for each."""

from collections.abc import Iterator
from functools import reduce
from typing import Self

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Floats, Rows
from robust_agent.tasks.base import Columns, S, Settings, register
from robust_agent.tasks.class_guess import (
    answerable,
    guess_classes,
    in_listed_order,
    take_class_scores,
    with_scale,
)
from robust_agent.tasks.classifier import OneClass
from robust_agent.tasks.sample import Sample, seen_classes
from robust_agent.tasks.scores import (
    ONLY_THE_WINNER,
    Reading,
    are_winners,
    are_winners_of_two,
    chance_higher,
    explained,
    gain_of_order,
    score_order,
    winners_scores,
)
from robust_agent.values.answers import class_places
from robust_agent.values.cells import is_empty, present
from robust_agent.values.columns import CLASS_SCORE, INPUT
from robust_agent.values.numbers import read_numbers

_LONE = pl.selectors.by_name("score", INPUT + "score", require_all=False)


@register
class Multiclass(OneClass, frozen=True, tag="multiclass"):
    k: int | UnsetType = UNSET
    """Unset, it is no part of a fingerprint."""

    headline = ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc_macro", "log_loss")
    watched = ("accuracy",)
    example_goals = ("accuracy", "min: 0.8", "f1_macro")
    settings = ("classes", "predictions")
    guess_rank = 4

    @property
    def lasting(self) -> Self:
        return replace(super().lasting, k=UNSET)

    @property
    def leading(self) -> tuple[str, ...]:
        return *super().leading, *["top_k_accuracy"] * bool(self.k)

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        yield from super().faults(model)
        if model.k is not None and not 1 <= model.k < len(model.classes):
            yield (
                "k",
                f"must be from 1 to {len(model.classes) - 1}, one less than the classes",
            )

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        fields, (classes, scores) = sample.fields, guess_classes(sample)
        if len(classes) <= 2 or _score_splits_predictions(fields):
            return None
        classes = answerable(sample, classes, scores)
        model = replace(model, classes=classes)
        alone = not scores and "scores" not in fields and {"score", "prediction"} <= fields.keys()
        lone = read_numbers(fields["score"]).values if alone else np.empty(0)
        winners = are_winners(winners_scores(lone, len(classes)), len(classes))
        take_class_scores(sample, model, scores, with_lone=winners)
        if winners:
            sample.notes += [*explained("confidence"), ONLY_THE_WINNER]
            return replace(model, scores="confidence")
        model = with_scale(sample, model, scores, exclusive=True)
        return in_listed_order(sample, model, lambda matrix, places: score_order(matrix, places, 0))

    def implied(self, scores: dict[int, Floats], model: Settings) -> Categories:
        """Each row's first class with the highest score."""
        rows = len(next(iter(scores.values())))
        top, highest = np.full(rows, -1, np.int32), np.full(rows, -np.inf)
        for place, values in scores.items():
            top[values > highest] = place
            np.fmax(highest, values, out=highest)
        return Categories(top, list(self.classes))

    def scores(self, stored: pl.DataFrame, rows: Rows, model: Settings, *, watched: bool) -> Floats | None:
        scores = super().scores(stored, rows, model, watched=watched)
        if not watched or model.scores != "confidence":
            return scores
        # Before it was known to be the winner's, it was stored as an input.
        logged = [column for column in stored.select(_LONE) if not is_empty(column)]
        found = [read_numbers(column).values for column in logged] + ([] if scores is None else [scores])
        return reduce(np.fmax, found) if found else None

    def told(self, stored: pl.DataFrame, model: Settings) -> Reading | None:
        columns = [stored.get_column(CLASS_SCORE + name, default=pl.Series()) for name in self.classes]
        if any(map(is_empty, columns)):
            return "confidence" if self._are_winners(stored, pl.Series()) else None
        scores = pl.DataFrame(columns).to_numpy()
        if (order := score_order(scores, self.places(stored, "prediction"))) is None:
            return "probabilities"
        # Either the scores or the predictions are mapped wrongly, and only outcomes can say which.
        if abs(gain := gain_of_order(scores, self.places(stored, "outcome"), order)) < 3:
            return "ignored"
        return tuple(self.classes[place] for place in order) if gain > 0 else "probabilities"

    def remarks(self, stored: pl.DataFrame, model: Settings, told: set[Reading]) -> list[str]:
        return [ONLY_THE_WINNER] if self._are_winners(stored, stored["score"]) else []

    def _are_winners(self, stored: pl.DataFrame, otherwise: pl.Series) -> bool:
        lone = stored.get_column(INPUT + "score", default=otherwise)
        return are_winners(read_numbers(lone).values, len(self.classes))


def _score_splits_predictions(fields: Columns) -> bool:
    """Two predicted classes on either side of one score make a binary model, whatever the outcomes hold."""
    predicted = tuple(seen_classes(fields["prediction"])) if "prediction" in fields else ()
    if len(predicted) != 2 or "score" not in fields:
        return False
    score, prediction = fields["score"], fields["prediction"]
    split = abs(chance_higher(read_numbers(score).values, class_places(prediction, predicted)) - 0.5) > 0.49
    if split or "outcome" not in fields:
        return split
    strays = np.isnan(class_places(fields["outcome"], predicted)) & present(fields["outcome"])
    return strays.mean() < 0.02 and are_winners_of_two(score, prediction, predicted)
