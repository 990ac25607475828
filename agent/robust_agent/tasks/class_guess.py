"""The steps that the tasks with classes share when they are guessed."""

from collections.abc import Callable

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.errors import UserError
from robust_agent.tasks.base import Columns, S, Settings
from robust_agent.tasks.classifier import MAX_CLASSES
from robust_agent.tasks.sample import Sample, in_order, seen_classes
from robust_agent.tasks.scores import (
    SCALE_NOTES,
    gain_of_order,
    told_scale,
)
from robust_agent.values.answers import (
    class_places,
    flag_width,
)
from robust_agent.values.cells import sample as some
from robust_agent.values.numbers import read_numbers
from robust_agent.values.spelling import classes_of, closest
from robust_agent.values.vectors import read_matrix, usual_width

IF_TRUE = "If they are true answers, list them in `outcomes.out_of_scope`."
_MOST_NAMED = 5


def guess_classes(sample: Sample, *, sets: bool = False) -> tuple[tuple[str, ...], Columns]:
    """The classes, and the columns that score them. With a list of scores alone, they are its places."""
    seen, scores = sample.class_scores(sets)
    if sets and seen and all(map(flag_width, sample.answers)):
        classes = tuple(seen)
    elif not (classes := in_order([*seen, *scores])):
        if sample.listed_scores is None:
            raise UserError("the sample shows no class; give one that shows them all")
        classes = tuple(map(str, range(max(2, usual_width(sample.listed_scores)))))
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"the answers have {len(classes):,} different values; the limit is {MAX_CLASSES:,} classes"
        )
    return classes, scores


def answerable(
    sample: Sample, classes: tuple[str, ...], scores: Columns, *, sets: bool = False
) -> tuple[str, ...]:
    """Without the outcomes that the scores leave no room for: as classes, they would cost all the scores."""
    if "prediction" in sample.fields and not (sets and any(map(flag_width, sample.answers))):
        given = tuple({*seen_classes(sample.fields["prediction"], sets=sets), *scores})
    else:
        given = tuple(scores) or classes
    lookup = classes_of(given)
    if not (never := [name for name in classes if lookup.place(name) is None]):
        return classes
    listed = sample.listed_scores
    width = len(scores) or (0 if listed is None else usual_width(some(listed, 100)))
    named = ", ".join(
        name + (f" (did you mean {near}?)" if (near := closest(name, given)) and not near.isdigit() else "")
        for name in never[:_MOST_NAMED]
    )
    if width == len(classes) - len(never) > 1:
        sample.notes.append(f"Outcomes that have no score count as errors: {named}. {IF_TRUE}")
        return tuple(name for name in classes if name not in never)
    sample.notes.append(f"These outcomes are never predicted, so check that they are classes: {named}.")
    return classes


def take_class_scores(sample: Sample, model: Settings, scores: Columns, *, with_lone: bool = False) -> None:
    """`with_lone`: a single `score` is kept too."""
    count = len(model.classes)
    if count < 2:
        raise UserError("the sample shows fewer than two labels; give a larger one")
    sample.notes.append(f"The task is {model.task}, with the {count:,} classes that the sample shows.")
    sample.fields |= {f"score_{name}": column for name, column in scores.items()}
    if not with_lone and "score" in sample.fields and usual_width(some(sample.fields["score"], 100)) < 2:
        sample.spare.append(sample.fields.pop("score").name)


def with_scale(sample: Sample, model: S, scores: Columns, *, exclusive: bool = False) -> S:
    columns = [*scores.values(), *(sample.fields[n] for n in ("score", "scores") if n in sample.fields)]
    if not columns or model.scores:
        return model
    logged = [values for column in columns for values in score_values(column, len(model.classes))]
    values = np.concatenate(logged)
    if scale := told_scale(logged[: len(model.classes)], exclusive):
        sample.notes.append(SCALE_NOTES[scale])
        return replace(model, scores=scale)
    if ((values < 0) | (values > 1.000001)).sum() <= 0.05 * np.isfinite(values).sum():
        return model
    if not (values < 0).any():
        raise UserError(
            "the scores go above 1 but never below 0, and the sample does not show that they are "
            "percentages; log probabilities, or configure `scores: percentages` or `logits`"
        )
    doubt = "" if (values > 0).any() else " None is above 0, so they may be `log_probabilities`: check it."
    sample.notes.append(f"The scores are logits: they lie outside 0 to 1.{doubt}")
    return replace(model, scores="logits")


def score_values(column: pl.Series, classes: int) -> list[Floats]:
    values, unreadable = read_numbers(column)
    if unreadable.mean() > 0.5:
        return list(read_matrix(column, classes, np.float64)[0].astype(np.float64).T)
    return [values]


def with_threshold(sample: Sample, model: S, scores: Columns) -> S:
    if "prediction" in sample.fields or (not scores and sample.listed_scores is None):
        return model
    threshold = 0.0 if model.scores == "logits" else 0.5
    sample.notes.append(f"There is no prediction, so the threshold is taken as {threshold:g}: check it.")
    return replace(model, threshold=threshold)


def in_listed_order(sample: Sample, model: S, order_of: Callable[[Floats, Floats], list[int] | None]) -> S:
    """A list of scores is in the order of the classes, which need not be the alphabet's."""
    listed = sample.listed_scores
    if listed is None or not sample.answers or usual_width(some(listed, 100)) != len(model.classes):
        return model
    step = len(listed) // 5_000 + 1
    matrix = read_matrix(listed.gather_every(step), len(model.classes), np.float64)[0].astype(np.float64)
    if (order := order_of(matrix, class_places(sample.answers[0].gather_every(step), model.classes))) is None:
        return model
    if gain_of_order(matrix, class_places(sample.answers[-1].gather_every(step), model.classes), order) < -2:
        return model  # It is the predictions that are mapped wrongly.
    classes = tuple(model.classes[place] for place in order)
    sample.notes.append(f"The classes are in the order of the listed scores: {', '.join(classes)}.")
    return replace(model, classes=classes)
