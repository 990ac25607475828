"""Guesses a model's task, classes and scores from a sample of its answers."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.arrays import Floats
from robust_agent.config.models import MAX_CLASSES
from robust_agent.config.schema import Model
from robust_agent.config.spelling import canonical, classes_of
from robust_agent.errors import UserError
from robust_agent.records.answers import NO_ANSWER, split_labels
from robust_agent.records.cells import categories, distinct, is_list, spread
from robust_agent.records.numbers import read_numbers
from robust_agent.records.usual_names import class_scores
from robust_agent.records.vectors import read_matrix, usual_width

_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("negative", "positive"))
"""Classes that come in pairs, the positive one second."""
_MOST_NUMBERED_CLASSES = 20


@dataclass
class Evidence:
    fields: dict[str, pl.Series]
    """By record field. The guess adds the score columns that it settles on."""
    groups: list[dict[str, pl.Series]]
    notes: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)
    """Columns that are outputs of the model, though no field needs them."""

    @property
    def answers(self) -> list[pl.Series]:
        return [self.fields[name] for name in ("prediction", "outcome") if name in self.fields]

    @property
    def multilabel(self) -> bool:
        return any(_holds_labels(column, self) for column in self.answers)

    def has_outputs(self) -> bool:
        """A training set has none, though it may have outcomes."""
        if {"prediction", "score", "scores"} & self.fields.keys():
            return True
        return bool(self.groups) and bool(_class_scores(self, self.multilabel)[1])


def guess_task(evidence: Evidence) -> Model:
    """From the model's outputs or, failing those, from the outcomes."""
    fields = evidence.fields
    if _prediction_is_a_score(fields):
        fields["score"] = fields.pop("prediction")
    multilabel = evidence.multilabel
    if not multilabel and _is_regression(evidence):
        evidence.notes.append("The task is regression: the answers are numbers with many values.")
        return Model(task="regression")
    seen, scores = _class_scores(evidence, multilabel)
    classes = _ordered({*seen, *scores} or _numbered(fields))
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"the answers have {len(classes):,} different values; the limit is {MAX_CLASSES:,} classes"
        )
    if multilabel or (len(classes) > 2 and not _score_splits_predictions(fields)):
        model = _each_class_scored(
            evidence, Model(task="multilabel" if multilabel else "multiclass", classes=classes), scores
        )
    else:
        model = _binary(evidence, classes, scores)
    return _with_scale(evidence, model, scores)


def _class_scores(evidence: Evidence, multilabel: bool) -> tuple[list[str], dict[str, pl.Series]]:
    """The classes that the sample shows, and the columns that score them."""
    seen = _seen_classes(evidence.answers, multilabel)
    return seen, class_scores(evidence.groups, seen, multilabel)


def _prediction_is_a_score(fields: dict[str, pl.Series]) -> bool:
    if "score" in fields or not {"prediction", "outcome"} <= fields.keys():
        return False
    values = read_numbers(fields["prediction"]).values
    chances = ((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any()
    return bool(chances) and len(_seen_classes([fields["outcome"]], False)) == 2


def _holds_labels(column: pl.Series, evidence: Evidence) -> bool:
    values = [text.strip() for text in distinct(column).values[:1000]]
    if is_list(column) or (values and all(text[:1] + text[-1:] in ("[]", "{}", "") for text in values)):
        return True
    # `a;b` is two labels if each also stands alone, or has a score.
    known = set(values).union(*evidence.groups)
    return any(re.search("[,;|]", text) and known.issuperset(split_labels(text)) for text in values) and (
        read_numbers(column).unreadable.any().item()
    )


def _is_regression(evidence: Evidence) -> bool:
    numbers = [read_numbers(column) for column in evidence.answers]
    only_scores = "prediction" not in evidence.fields and evidence.has_outputs()
    if only_scores or any(n.unreadable.mean() > 0.1 for n in numbers):
        return False
    values = np.unique(np.concatenate([n.values[np.isfinite(n.values)] for n in numbers]))
    if (values % 1 != 0).any():
        return True
    scored = (
        any(len(group) >= max(2, len(values)) for group in evidence.groups) or "scores" in evidence.fields
    )
    few = len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, len(numbers[0].values) / 2))
    often_exact = len(numbers) == 2 and (numbers[0].values == numbers[1].values).mean() > 0.5
    return not (scored or few or (often_exact and values[-1] < 2 * len(values)))


def _seen_classes(answers: list[pl.Series], multilabel: bool) -> list[str]:
    """Spellings that differ only in letter case are one class, spelled as most rows spell it."""
    counts: Counter[str] = Counter()
    for column in answers:
        found = distinct(column)
        for text, rows in zip(found.values, np.bincount(found.codes + 1)[1:], strict=True):
            counts.update(
                {canonical(label) or "": rows for label in (split_labels(text) if multilabel else [text])}
            )
    spellings = {name.casefold(): name for name, _ in reversed(counts.most_common())}
    if {"0", "1", "false", "true"} <= spellings.keys():
        del spellings["false"], spellings["true"]
    return [name for key, name in spellings.items() if key not in NO_ANSWER]


def _numbered(fields: dict[str, pl.Series]) -> set[str]:
    """With scores alone to go by, the classes are their places."""
    scores = fields.get("scores", fields.get("score"))
    if scores is None:
        raise UserError("the sample shows no class; give one that shows them all")
    return {str(place) for place in range(max(2, usual_width(scores)))}


def _ordered(classes: set[str]) -> tuple[str, ...]:
    numbered = all(re.fullmatch("-?[0-9]{1,18}", name) for name in classes)
    return tuple(sorted(sorted(classes), key=int) if numbered else sorted(classes))


def _each_class_scored(evidence: Evidence, model: Model, scores: dict[str, pl.Series]) -> Model:
    if len(model.classes) < 2:
        raise UserError("the sample shows fewer than two labels; give a larger one")
    evidence.notes.append(
        f"The task is {model.task}, with the {len(model.classes):,} classes that the sample shows."
    )
    evidence.fields |= {f"score_{name}": column for name, column in scores.items()}
    if "score" in evidence.fields and not is_list(evidence.fields["score"]):
        evidence.spare.append(evidence.fields.pop("score").name)
    return model


def _binary(evidence: Evidence, classes: tuple[str, ...], scores: dict[str, pl.Series]) -> Model:
    fields = evidence.fields
    if len(classes) > 2:
        classes = _ordered(set(_seen_classes([fields["prediction"]], False)))
        evidence.notes.append(f"Outcomes other than {' and '.join(classes)} will be set aside.")
    pair = next((pair for pair in _PAIRS if {name.lower() for name in classes} <= set(pair)), None)
    if len(classes) == 1:
        if pair is None:
            raise UserError(f"the sample shows only one class, {classes[0]!r}; give one that shows them all")
        classes = _ordered({classes[0], *(name for name in pair if name != classes[0].lower())})
    positive, why = _positive(evidence, classes, pair, scores)
    evidence.notes.append(f"The task is binary. Of {' and '.join(classes)}, {positive} is positive: {why}.")
    if "score" not in fields and positive in scores:
        fields["score"] = scores[positive]
    evidence.spare += [column.name for column in scores.values() if column is not fields.get("score")]
    return Model(task="binary", classes=classes, positive=positive)


def _positive(
    evidence: Evidence, classes: tuple[str, ...], pair: tuple[str, str] | None, scores: dict[str, pl.Series]
) -> tuple[str, str]:
    score = read_numbers(evidence.fields["score"]).values if "score" in evidence.fields else None
    places = [_places(column, classes) for column in evidence.answers]
    if score is not None:
        for chance in (_chance_higher(score, found) for found in places):
            if abs(chance - 0.5) > 0.1:
                return classes[int(chance > 0.5)], "its rows have the higher scores"
    if len(scores) == 1:
        return next(iter(scores)), "it is the class with a score"
    if pair:
        return next(name for name in classes if name.lower() == pair[1]), "that is usual for these names"
    rarer = int((places[-1] == 1).sum() <= (places[-1] == 0).sum()) if places else 1
    return classes[rarer], "nothing settles it and it is the rarer, so check it"


def _places(column: pl.Series, classes: tuple[str, ...]) -> Floats:
    found = categories(column)
    return spread(found, [classes_of(classes).place(text) for text in found.values], None, np.float64)


def _chance_higher(score: Floats, places: Floats) -> float:
    """That a row of the second class scores above a row of the first."""
    first, second = (np.sort(score[(places == place) & ~np.isnan(score)]) for place in (0, 1))
    if not (len(first) and len(second)):
        return 0.5
    below = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    return float(below.mean() / (2 * len(first)))


def _score_splits_predictions(fields: dict[str, pl.Series]) -> bool:
    """Two predicted classes on either side of one score make a binary model, whatever the outcomes hold."""
    predicted = tuple(_seen_classes([fields["prediction"]], False)) if "prediction" in fields else ()
    if len(predicted) != 2 or "score" not in fields:
        return False
    chance = _chance_higher(read_numbers(fields["score"]).values, _places(fields["prediction"], predicted))
    return abs(chance - 0.5) > 0.49


def _with_scale(evidence: Evidence, model: Model, scores: dict[str, pl.Series]) -> Model:
    columns = [*scores.values(), *(evidence.fields[n] for n in ("score", "scores") if n in evidence.fields)]
    if not columns:
        return model
    values = np.concatenate([_score_values(column, model) for column in columns])
    if ((values < 0) | (values > 1.000001)).sum() > 0.05 * np.isfinite(values).sum():
        if not (values < 0).any():
            raise UserError(
                "the scores go above 1 but never below 0; log probabilities or logits, not percentages"
            )
        model = replace(model, scores="logits")
        evidence.notes.append("The scores are logits: they lie outside 0 to 1.")
    if "prediction" not in evidence.fields and model.task != "multiclass":
        model = replace(model, threshold=0.0 if model.scores == "logits" else 0.5)
        evidence.notes.append(
            f"There is no prediction, so the threshold is taken as {model.threshold:g}: check it."
        )
    return model


def _score_values(column: pl.Series, model: Model) -> Floats:
    values, unreadable = read_numbers(column)
    if unreadable.mean() > 0.5:
        return read_matrix(column, len(model.classes), np.float64)[0].astype(np.float64).ravel()
    return values
