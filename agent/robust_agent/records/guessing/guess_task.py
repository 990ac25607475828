"""Guesses a model's task, classes and scores from a sample of its answers."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.config.models import MAX_CLASSES
from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.core.errors import UserError
from robust_agent.records.answers import (
    NO_ANSWER,
    class_indices,
    class_places,
    read_predictions,
    split_labels,
)
from robust_agent.records.guessing.usual_names import class_scores
from robust_agent.records.lists import check_labels, flag_width, holds_single_values
from robust_agent.records.meanings import (
    are_winners,
    chance_higher,
    explained,
    meaning_of,
    pairing,
    score_order,
)
from robust_agent.records.remarks import ONLY_THE_WINNER
from robust_agent.records.scores import SCALE_NOTES, as_probabilities, told_scale, winners_scores
from robust_agent.values.cells import distinct, is_list, present, sample, sole_item
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import canonical, fold
from robust_agent.values.vectors import read_matrix, usual_width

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
        lists = [column for column in self.answers if _holds_labels(column, self)]
        return not all(map(holds_single_values, lists))

    def has_outputs(self) -> bool:
        """A training set has none, though it may have outcomes."""
        if {"prediction", "score", "scores"} & self.fields.keys():
            return True
        return bool(self.groups) and bool(_class_scores(self, self.multilabel)[1])


def settle_label(evidence: Evidence) -> None:
    """A pipeline that logs `label` and `score` means its own answer, and how sure it is of that."""
    fields = evidence.fields
    if "prediction" in fields or not {"score", "outcome"} <= fields.keys():
        return
    classes = tuple(_seen_classes([fields["outcome"]], False))
    if fold(fields["outcome"].name) != "label" or not 2 <= len(classes) <= MAX_CLASSES:
        return
    if len(classes) == 2:
        winners = _are_winners(fields["score"], fields["outcome"], classes)
    else:
        winners = are_winners(read_numbers(fields["score"]).values, Model(task="multiclass", classes=classes))
    if winners:
        fields["prediction"] = fields.pop("outcome")


def _are_winners(
    score: pl.Series, predicted: pl.Series, classes: tuple[str, ...], outcome: pl.Series | None = None
) -> bool:
    """Which class is positive is not known yet, so neither may have a score below a half."""
    values, places = read_numbers(score).values, class_places(predicted, classes)
    truth = np.full(len(values), np.nan) if outcome is None else class_places(outcome, classes)
    model = Model(task="binary", classes=classes)
    values = winners_scores(values, model) if told_scale([values], model) else values
    known = ~np.isnan(values + places)
    if not known.any() or (values[known] < 0.4999).any() or (values[known] > 1.001).any():
        return False
    return all(
        meaning_of(values[known], places[known] == place, np.abs(truth[known] - 1 + place)) == "confidence"
        for place in (0, 1)
    )


def guess_task(evidence: Evidence) -> Model:
    """From the model's outputs or, failing those, from the outcomes."""
    fields = evidence.fields
    if _prediction_is_a_score(fields):
        fields["score"] = fields.pop("prediction")
    multilabel = evidence.multilabel
    if multilabel:
        _check_lists(evidence)
    elif (indexed := _indexed_classes(evidence)) is not None:
        return indexed
    if not multilabel and _is_regression(evidence):
        evidence.notes.append("The task is regression: the answers are numbers with many values.")
        return Model(task="regression")
    seen, scores = _class_scores(evidence, multilabel)
    classes = _ordered({*seen, *scores} or _numbered(fields))
    if multilabel and seen and all(map(flag_width, evidence.answers)):
        classes = tuple(seen)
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
    return _in_listed_order(evidence, _with_scale(evidence, model, scores))


def _check_lists(evidence: Evidence) -> None:
    outcome = evidence.fields.get("outcome")
    single = outcome is not None and not _holds_labels(outcome, evidence)
    for column in evidence.answers:
        if _holds_labels(column, evidence):
            check_labels(column, beside_one_class=single and column is not outcome)


def _indexed_classes(evidence: Evidence) -> Model | None:
    """Where the predictions are places, and the outcomes are names."""
    fields = evidence.fields
    if not {"prediction", "outcome"} <= fields.keys() or not _are_words(fields["outcome"], 0.1):
        return None
    names = _ordered(set(_seen_classes([fields["outcome"]], False)))
    indices = class_indices(fields["prediction"], names) if len(names) <= MAX_CLASSES else None
    if indices is None or np.isfinite(indices).sum() < 0.9 * fields["prediction"].count():
        return None
    order = pairing(indices, class_places(fields["outcome"], names), len(names), 0)
    if order is None:
        raise UserError(
            "the predictions are numbers and the outcomes are names, and the sample does not show which is "
            "which; write a configuration with `classes` in the numbers' order, and `predictions: indices`"
        )
    classes, logged = tuple(names[place] for place in order), fields["prediction"]
    model = Model(task="multiclass", classes=classes, predictions="indices")
    fields["prediction"] = read_predictions({}, logged, model, Problems(len(logged))).alias(logged.name)
    named = dict(zip(map(str, range(len(classes))), classes, strict=True))
    evidence.groups = [{named.get(key, key): c for key, c in group.items()} for group in evidence.groups]
    evidence.notes.append(
        f"Going by the outcomes, the predictions count from 0 through {', '.join(classes)}."
    )
    guess = guess_task(evidence)
    return replace(guess, classes=classes, predictions="indices") if {*guess.classes} == {*classes} else guess


def _in_listed_order(evidence: Evidence, model: Model) -> Model:
    """A list of scores is in the order of the classes, which need not be the alphabet's."""
    listed = evidence.fields.get("scores", evidence.fields.get("score"))
    if model.task == "multilabel" or listed is None or usual_width(sample(listed, 100)) != len(model.classes):
        return model
    if not evidence.answers:
        return model
    step = len(listed) // 5_000 + 1
    matrix = read_matrix(listed.gather_every(step), len(model.classes), np.float64)[0].astype(np.float64)
    places = class_places(evidence.answers[0].gather_every(step), model.classes)
    if model.task == "binary":
        order = [1, 0] if chance_higher(matrix[:, 1] - matrix[:, 0], places) < 0.4 else None
    else:
        order = score_order(matrix, places, 0)
    if order is None:
        return model
    classes = tuple(model.classes[place] for place in order)
    evidence.notes.append(f"The classes are in the order of the listed scores: {', '.join(classes)}.")
    return replace(model, classes=classes)


def _class_scores(evidence: Evidence, multilabel: bool) -> tuple[list[str], dict[str, pl.Series]]:
    """The classes that the sample shows, and the columns that score them."""
    flagged = [flag_width(column) if multilabel else 0 for column in evidence.answers]
    seen = _seen_classes(
        [c for c, width in zip(evidence.answers, flagged, strict=True) if not width], multilabel
    )
    if any(flagged) and len(seen) != max(flagged):
        names = next((group for group in evidence.groups if len(group) == max(flagged)), None)
        seen = list(names or map(str, range(max(flagged))))
    return seen, class_scores(evidence.groups, seen, multilabel)


def _prediction_is_a_score(fields: dict[str, pl.Series]) -> bool:
    if "score" in fields or not {"prediction", "outcome"} <= fields.keys():
        return False
    values = read_numbers(sample(fields["prediction"])).values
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


def _are_words(column: pl.Series, share: float) -> bool:
    return bool(read_numbers(sample(column, 2_000)).unreadable.mean() > share)


def _is_regression(evidence: Evidence) -> bool:
    only_scores = "prediction" not in evidence.fields and evidence.has_outputs()
    if only_scores or any(_are_words(column, 0.1) for column in evidence.answers):
        return False
    numbers = [read_numbers(column) for column in evidence.answers]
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
                {
                    canonical(label) or "": rows
                    for label in (split_labels(text) if multilabel else [sole_item(text)])
                }
            )
    spellings = {name.casefold(): name for name, _ in reversed(counts.most_common())}
    if {"0", "1", "false", "true"} <= spellings.keys():
        del spellings["false"], spellings["true"]
    aliases = {f"label_{key}" for key in spellings if key.isdigit()}
    return [name for key, name in spellings.items() if key not in NO_ANSWER and key not in aliases]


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
    if "score" in evidence.fields and usual_width(sample(evidence.fields["score"], 100)) < 2:
        values = winners_scores(read_numbers(evidence.fields["score"]).values, model)
        alone = not scores and "scores" not in evidence.fields and "prediction" in evidence.fields
        if model.task == "multiclass" and alone and are_winners(values, model):
            evidence.notes += [*explained("confidence"), ONLY_THE_WINNER]
            return replace(model, scores="confidence")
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
    winners = {"score", "prediction"} <= fields.keys() and _are_winners(
        fields["score"], fields["prediction"], classes, fields.get("outcome")
    )
    positive, why = _positive(evidence, classes, pair, scores, winners)
    evidence.notes.append(f"The task is binary. Of {' and '.join(classes)}, {positive} is positive: {why}.")
    if "score" not in fields and positive in scores:
        fields["score"] = scores[positive]
    evidence.spare += [column.name for column in scores.values() if column is not fields.get("score")]
    evidence.notes += explained("confidence") if winners else []
    return Model(task="binary", classes=classes, positive=positive, scores="confidence" if winners else None)


def _positive(
    evidence: Evidence,
    classes: tuple[str, ...],
    pair: tuple[str, str] | None,
    scores: dict[str, pl.Series],
    winners: bool,
) -> tuple[str, str]:
    score = read_numbers(evidence.fields["score"]).values if "score" in evidence.fields else None
    places = [class_places(column, classes) for column in evidence.answers]
    if score is not None and not winners:
        for chance in (chance_higher(score, found) for found in places):
            if abs(chance - 0.5) > 0.1:
                return classes[int(chance > 0.5)], "its rows have the higher scores"
    if len(scores) == 1:
        return next(iter(scores)), "it is the class with a score"
    if pair:
        return next(name for name in classes if name.lower() == pair[1]), "that is usual for these names"
    rarer = int((places[-1] == 1).sum() <= (places[-1] == 0).sum()) if places else 1
    return classes[rarer], "nothing settles it and it is the rarer, so check it"


def _score_splits_predictions(fields: dict[str, pl.Series]) -> bool:
    """Two predicted classes on either side of one score make a binary model, whatever the outcomes hold."""
    predicted = tuple(_seen_classes([fields["prediction"]], False)) if "prediction" in fields else ()
    if len(predicted) != 2 or "score" not in fields:
        return False
    chance = chance_higher(
        read_numbers(fields["score"]).values, class_places(fields["prediction"], predicted)
    )
    if abs(chance - 0.5) > 0.49 or "outcome" not in fields:
        return abs(chance - 0.5) > 0.49
    strays = np.isnan(class_places(fields["outcome"], predicted)) & present(fields["outcome"])
    return strays.mean() < 0.02 and _are_winners(fields["score"], fields["prediction"], predicted)


def _with_scale(evidence: Evidence, model: Model, scores: dict[str, pl.Series]) -> Model:
    columns = [*scores.values(), *(evidence.fields[n] for n in ("score", "scores") if n in evidence.fields)]
    if not columns or model.scores:
        return model
    logged = [values for column in columns for values in _score_values(column, model)]
    values = np.concatenate(logged)
    if scale := told_scale(logged[: len(model.classes)], model):
        model = replace(model, scores=scale)
        evidence.notes.append(SCALE_NOTES[scale])
    elif ((values < 0) | (values > 1.000001)).sum() > 0.05 * np.isfinite(values).sum():
        if not (values < 0).any():
            raise UserError(
                "the scores go above 1 but never below 0, and the sample does not show that they are "
                "percentages; log probabilities, or configure `scores: percentages` or `logits`"
            )
        model = replace(model, scores="logits")
        doubt = (
            "" if (values > 0).any() else " None is above 0, so they may be `log_probabilities`: check it."
        )
        evidence.notes.append(f"The scores are logits: they lie outside 0 to 1.{doubt}")
    if "prediction" not in evidence.fields and model.task != "multiclass":
        _refuse_nameless_winners(evidence, model, as_probabilities(logged[0], model.scores))
        model = replace(model, threshold=0.0 if model.scores == "logits" else 0.5)
        evidence.notes.append(
            f"There is no prediction, so the threshold is taken as {model.threshold:g}: check it."
        )
    return model


def _refuse_nameless_winners(evidence: Evidence, model: Model, scores: Floats) -> None:
    if (
        model.task != "binary"
        or model.scores == "logits"
        or not {"score", "outcome"} <= evidence.fields.keys()
    ):
        return
    if not are_winners(scores, model):
        return
    places = class_places(evidence.fields["outcome"], model.classes)
    surest = (scores >= np.nanquantile(scores, 0.8)) & ~np.isnan(places)
    if surest.any() and (places[surest] == model.as_task().positive).mean() < scores[surest].mean() - 0.15:
        raise UserError(
            "the score is never below 0.5, and is highest for both outcomes, so it seems to be the predicted "
            "class's (`scores: confidence`); but no column says which class that is: name one `prediction`"
        )


def _score_values(column: pl.Series, model: Model) -> list[Floats]:
    values, unreadable = read_numbers(column)
    if unreadable.mean() > 0.5:
        return list(read_matrix(column, len(model.classes), np.float64)[0].astype(np.float64).T)
    return [values]
