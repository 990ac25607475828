"""Finds record fields that have names of their own, by what their columns hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import logit

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.records.guessing.outcome_signs import (
    Dependence,
    comes_late,
    indicators,
    is_blank,
    is_calibrated,
)
from robust_agent.records.timestamps import read_timestamps
from robust_agent.tasks.classifier import MAX_CLASSES
from robust_agent.tasks.sample import Sample, seen_classes
from robust_agent.tasks.scores import (
    ENOUGH_ROWS,
    are_winners,
    are_winners_of_two,
    as_probabilities,
    chance_higher,
    kappa,
    told_scale,
)
from robust_agent.values.answers import NO_ANSWER, class_places, split_labels
from robust_agent.values.cells import as_text, distinct, is_list
from robust_agent.values.columns import INPUT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import FLAGS, canonical, fold

_WORDS = {
    "prediction": "pred preds predicted prediction predictions forecast forecasted yhat hat",
    "rating": "score risk",
    "score": "prob probs proba probability confidence conf likelihood propensity logprob",
    "outcome": "label labels true actual actuals truth target observed gold outcome real realized realised",
    "time": "at time timestamp ts datetime when on",
    "timestamp": "timestamp ts scored scoring predicted prediction inference served logged log request "
    "requested received event",
    "earlier": "lag lagged prev previous prior last past yesterday ago avg mean median rolling ma baseline "
    "current curr existing old initial original before former",
    "recurring": "user customer client member patient device account store shop product item sku sensor "
    "machine employee person subscriber vehicle site asset",
}
_FLAGS = {"-1"}.union(*FLAGS)
_LIFE_EVENT = re.compile(
    r"(?i)birth|born|dob|sign|join|regist|last|first|expir|opened|hire|since|(?:account|user|customer).?creat"
)
_REQUEST = re.compile(r"(?i)(?:inputs?|request|instances?|payload)\.")
"""What a model was given holds neither its answer nor the truth."""
_MOST_CLASSES = 1_000
_ROWS = 10_000


@dataclass
class _Search:
    sample: Sample
    others: dict[str, pl.Series]

    def settle(self, field: str, fits: Callable[[pl.Series], object], why: str) -> None:
        """Takes the one column that fits. Among several a name may decide, or else the user must."""
        if field in self.sample.fields:
            return
        found = [column for column in self.others.values() if fits(_some(column))]
        found = [column for column in found if _says(column, field)] or found
        if len(found) == 1:
            self._take(field, found[0].name, why)
        elif found:
            names = [column.name for column in found]
            self.sample.notes.append(
                f"Which is the {field}: {' or '.join(names)}? None is taken for it. To choose, set "
                f"`columns: {{{field}: NAME}}` in the configuration, or name the column `{field}`."
            )

    def _take(self, field: str, name: str, why: str) -> None:
        self.sample.fields[field] = self.others.pop(name)
        self.sample.notes.append(f"{name} is taken for the {field}, as {why}: check it.")

    def settle_outcome(self, inputs: list[pl.Series]) -> list[str]:
        """Takes the one column that shows itself to be the outcome. Failing that, gives those that may be."""
        answer = _Answer(self.sample.fields)
        shown, doubtful = {}, []
        for name, column in self.others.items():
            if not answer.fits(some := _some(column)):
                continue
            rest = [_some(other) for other in (*inputs, *self.others.values()) if other is not column]
            why, like_an_input = answer.signs(some, rest, apart=bool(inputs))
            if why and not like_an_input:
                shown[name] = why
            elif why or not like_an_input:
                doubtful.append(name)
        names = [name for name in shown if _says(self.others[name], "outcome")] or list(shown)
        if len(names) != 1:
            return names or doubtful
        self._take("outcome", names[0], f"it agrees with the model and {shown[names[0]]}")
        return []


class _Answer:
    """What the model said, to hold other columns against."""

    def __init__(self, fields: dict[str, pl.Series]) -> None:
        given = [_some(fields[name]) for name in ("prediction", "score") if name in fields]
        self.words = {word for column in given for word in _words(column)}
        self.column, self.predicts = given[0], "prediction" in fields
        self.classes = _classes(self.column) if self.predicts else None
        self.agrees = _agreeing_with(self.column) if self.predicts else lambda _: False
        self.names_classes = not _is_quantity(self.column) and not (self.classes and _are_plain(self.classes))
        self.scores = read_numbers(given[-1]).values
        self.chances = _chances(given[-1])

    def fits(self, column: pl.Series) -> bool:
        if not self.predicts:
            return 0.2 < _separation(self.scores, column) < 0.5
        if self.classes is None:
            return self.agrees(column) or (self.chances is not None and _is_chance_of(self.chances, column))
        return self.agrees(column) or (_are_plain(self.classes) and self._is_calibrated(column))

    def signs(self, column: pl.Series, inputs: list[pl.Series], *, apart: bool) -> tuple[str | None, bool]:
        """What speaks for a column as the outcome, and whether anything speaks for it as an input."""
        earlier, dependence = _says(column, "earlier"), self._dependence(column, inputs)
        like_an_input = earlier or dependence.given_answer < -0.3
        named = _says(column, "outcome") or set() < _words(column) - {"is", "has", "was"} <= self.words
        strong = {
            "is named like it": named and not earlier,
            "comes as often as the score says": self._is_calibrated(column),
            "the newest rows lack it": comes_late(column),
        }
        quantity = _classes(column) is None and _is_quantity(column)
        weak = {
            "is logged apart from the inputs": apart,
            "holds its classes by name": self.names_classes,
            "the other inputs explain the prediction without it": quantity
            and dependence.needless
            and abs(dependence.given_answer) < 0.1,
        }
        signs = strong if like_an_input else strong | weak
        return next((why for why, shows in signs.items() if shows), None), like_an_input

    def _is_calibrated(self, column: pl.Series) -> bool:
        """The score may be either class's, or the predicted one's."""
        if self.chances is None or (places := _two_places(column)) is None:
            return False
        readings = [self.chances]
        if (predicted := _two_places(self.column)) is not None:
            readings.append(np.where(predicted == 1, self.chances, 1 - self.chances))
        return any(is_calibrated(its, side) for its in readings for side in (places, 1 - places))

    def _dependence(self, column: pl.Series, inputs: list[pl.Series]) -> Dependence:
        places = _two_places(column)
        if places is not None and self.chances is not None and not are_winners(self.chances, 2):
            return Dependence.of(places[:, None], logit(self.chances.clip(1e-6, 1 - 1e-6))[:, None], inputs)
        if self.classes:
            predicted, places = _paired(self.column, self.classes, column)
            return Dependence.of(indicators(places), indicators(predicted), inputs)
        values = read_numbers(column).values if places is None else places
        return Dependence.of(values[:, None], read_numbers(self.column).values[:, None], inputs)


def find_by_content(sample: Sample, columns: Sequence[pl.Series], *, outcome: bool) -> list[str]:
    """Gives the columns that may be the `outcome`, if one is sought and the sample does not settle it.

    Without any answer of the model's to go by, a name must hint at one.
    """
    fields = sample.fields
    inputs = {c.name: c for c in columns if c.name.startswith(INPUT) or _REQUEST.match(c.name)}
    search = _Search(sample, {column.name: column for column in columns if column.name not in inputs})
    if not {"score", "scores"} & fields.keys():
        search.settle("score", lambda c: _is_score(c, fields), "it holds probabilities")
    if "outcome" in fields and not {"prediction", "score", "scores"} & fields.keys():
        search.settle("score", lambda c: _is_rating(c, fields["outcome"]), "it is the outcome's probability")
    _settle_label(fields)
    search.settle("prediction", lambda c: _is_prediction(c, fields), "its name or its values say so")
    if "prediction" in fields and "scores" not in fields:
        search.settle(
            "score", _deciding(_some(fields["prediction"])), "a threshold on it gives the prediction"
        )
    sought = outcome and "outcome" not in fields and {"prediction", "score"} & fields.keys()
    doubtful = search.settle_outcome(list(inputs.values())) if sought else []
    if {"prediction", "score", "scores"} & fields.keys():
        search.settle("timestamp", _is_time, "it holds times")
        search.settle("id", _is_id, "no value repeats")
    return doubtful


def _settle_label(fields: dict[str, pl.Series]) -> None:
    """A pipeline that logs `label` and `score` means its own answer, and how sure it is of that."""
    if "prediction" in fields or not {"score", "outcome"} <= fields.keys():
        return
    label, score = fields["outcome"], fields["score"]
    classes = tuple(seen_classes(label)) if fold(label.name) == "label" else ()
    several = 2 < len(classes) <= MAX_CLASSES and are_winners(read_numbers(score).values, len(classes))
    if several or (len(classes) == 2 and are_winners_of_two(score, label, classes)):
        fields["prediction"] = fields.pop("outcome")


def _some(column: pl.Series) -> pl.Series:
    """The same rows of every column."""
    return column.gather_every(len(column) // _ROWS + 1)


def _words(column: pl.Series) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name).lower()))


def _says(column: pl.Series, what: str) -> bool:
    return not _words(column).isdisjoint(_WORDS.get(what, "").split())


def _chances(column: pl.Series) -> Floats | None:
    if not column.count() or column.dtype.is_nested() or not _is_quantity(column):
        return None
    values = read_numbers(column).values
    if _says(column, "score"):
        values = as_probabilities(values, told_scale([values]))
    known = values[~np.isnan(values)]
    return values if known.min() >= 0 and known.max() <= 1 and len(np.unique(known)) > 2 else None


def _is_quantity(column: pl.Series) -> bool:
    if column.dtype.is_temporal() or read_numbers(column.drop_nulls().head(50)).unreadable.mean() > 0.5:
        return False
    return bool(np.isfinite(read_numbers(column).values).sum() >= ENOUGH_ROWS)


def _is_score(column: pl.Series, fields: dict[str, pl.Series]) -> bool:
    if not _says(column, "score") or (values := _chances(column)) is None:
        return False
    if (answers := fields.get("prediction", fields.get("outcome"))) is None:
        return True
    separation, classes = _separation(values, _some(answers)), _classes(_some(answers)) or ()
    winners = len(classes) > 1 and are_winners(values, len(classes))
    if "prediction" in fields:
        return winners or separation > 0.4
    return separation > 0.2 or (winners and fold(answers.name) == "label")


def _deciding(predicted: pl.Series) -> Callable[[pl.Series], bool]:
    """Whether a threshold on a column gives the predictions."""
    places = _two_places(predicted)

    def decides(column: pl.Series) -> bool:
        if places is None or column.dtype.is_nested():
            return False
        if abs(chance_higher(read_numbers(column.head(200)).values, places[:200]) - 0.5) not in (0, 0.5):
            return False
        values = _chances(column)
        return (
            values is not None
            and len(np.unique(values)) > ENOUGH_ROWS
            and _separation(values, predicted) == 0.5
        )

    return decides


def _is_rating(column: pl.Series, outcome: pl.Series) -> bool:
    chances = _chances(column) if _says(column, "rating") else None
    return chances is not None and _is_chance_of(chances, _some(outcome))


def _is_chance_of(chances: Floats, column: pl.Series) -> bool:
    """One of the column's two values comes as often as the chances say, and where they are high."""
    if not 0.2 < _separation(chances, column) < 0.5:
        return False
    places = class_places(column, _classes(column) or ())
    share = np.nanmean(places if chance_higher(chances, places) > 0.5 else 1 - places)
    return bool(abs(share - np.nanmean(chances)) < 0.1)


def _separation(scores: Floats, column: pl.Series) -> float:
    """From 0 to 0.5: how well the scores tell the column's two values apart."""
    places = _two_places(column)
    return 0.0 if places is None else abs(chance_higher(scores, places) - 0.5)


def _two_places(column: pl.Series) -> Floats | None:
    classes = _classes(column)
    if classes is None or len(classes) != 2:
        return None
    places = class_places(column, classes)
    return places if min((places == 0).sum(), (places == 1).sum()) >= 5 else None


def _is_prediction(column: pl.Series, fields: dict[str, pl.Series]) -> bool:
    if "score" in fields and _separation(read_numbers(_some(fields["score"])).values, column) == 0.5:
        return True
    if not column.count() or _says(column, "earlier"):
        return False
    if not _says(column, "prediction"):
        classes = _classes(truth := _some(fields["outcome"])) if "outcome" in fields else None
        return bool(classes and not _are_plain(classes) and _classes_agree(truth, classes, column))
    # A weather forecast among the inputs is no answer of this model's.
    return "outcome" not in fields or _agreeing_with(column)(_some(fields["outcome"]))


def _classes(column: pl.Series) -> tuple[str, ...] | None:
    """None for a quantity, or for more values than classes have."""
    head = column.head(200)
    if column.dtype.is_nested() or head.n_unique() > (20 if column.dtype.is_float() else 150):
        return None
    names = {name for text in distinct(column).values if (name := canonical(text))}
    names = {name for name in names if name.lower() not in NO_ANSWER}
    numbers = pl.Series(list(names), dtype=pl.String).cast(pl.Float64, strict=False)
    quantity = not numbers.null_count() and (len(names) > 20 or (numbers % 1 != 0).any())
    return None if quantity or len(names) > _MOST_CLASSES else tuple(sorted(names))


def _agreeing_with(predicted: pl.Series) -> Callable[[pl.Series], bool]:
    """A column that is the prediction all over again is not the truth."""
    texts = as_text(predicted)
    if is_list(predicted) or texts.str.contains(r"^\s*[\[{]|[;|]").any():
        return lambda column: _labels_agree(texts, column)
    if (classes := _classes(predicted)) is None:
        values = read_numbers(predicted).values
        return lambda column: _numbers_agree(values, column)
    return lambda column: _classes_agree(predicted, classes, column)


def _classes_agree(predicted: pl.Series, classes: tuple[str, ...], column: pl.Series) -> bool:
    if _classes(column) is None:
        return False
    ours, theirs = _paired(predicted, classes, column)
    both = ~np.isnan(ours + theirs)
    plain = _are_plain(classes) and not _says(column, "outcome")
    if both.sum() < max(
        ENOUGH_ROWS, (0.9 if plain else 0.5) * (~np.isnan(ours[~is_blank(column).to_numpy()])).sum()
    ):
        return False
    ours, theirs = ours[both], theirs[both]
    # Where a class is rare, even a good model is seldom sure enough to predict it.
    least = 0.05 if (ours == theirs).mean() > 0.9 else 0.3 if plain else 0.1
    return bool(max(least, 3 / np.sqrt(len(ours))) < kappa(ours, theirs) < 1)


def _paired(predicted: pl.Series, classes: tuple[str, ...], column: pl.Series) -> tuple[Floats, Floats]:
    """Both columns' places among the classes. Flags are alike in any spelling."""
    if any({name.lower() for name in classes} <= set(pair) for pair in FLAGS):
        classes = FLAGS[0]
    return class_places(predicted, classes), class_places(column, classes)


def _are_plain(classes: tuple[str, ...]) -> bool:
    """Many inputs hold flags or small numbers. Few hold the very names of the classes."""
    return all(name.lower() in _FLAGS or name.isdigit() for name in classes)


def _numbers_agree(predicted: Floats, column: pl.Series) -> bool:
    if not column.count() or _says(column, "earlier") or not _is_quantity(column):
        return False
    values = read_numbers(column).values
    both = np.isfinite(values) & np.isfinite(predicted)
    if both.sum() < ENOUGH_ROWS:
        return False
    with np.errstate(all="ignore"):
        unexplained = np.mean((values[both] - predicted[both]) ** 2) / values[both].var()
    return bool(1e-9 < unexplained < (0.9 if _says(column, "outcome") else 0.5))


def _labels_agree(predicted: pl.Series, column: pl.Series) -> bool:
    if not (is_list(column) or column.dtype == pl.String):
        return False
    rows = zip(predicted.head(1_000), as_text(column.head(1_000)), strict=True)
    pairs = [({*split_labels(ours)}, {*split_labels(theirs)}) for ours, theirs in rows if ours and theirs]
    if len(pairs) < ENOUGH_ROWS:
        return False
    ours, theirs = zip(*pairs, strict=True)
    shifted = theirs[len(theirs) // 2 :] + theirs[: len(theirs) // 2]
    apart, by_chance = (sum(len(a ^ b) for a, b in zip(ours, its, strict=True)) for its in (theirs, shifted))
    return 0 < apart < 0.7 * by_chance


def _is_time(column: pl.Series) -> bool:
    """Inputs hold dates too. The model's own are in order, or named for its call."""
    column = column.drop_nulls()
    text = column.dtype == pl.String and column.head(50).str.contains(r"[0-9]{4}-[0-9]{2}-[0-9]{2}").all()
    epoch = _says(column, "time") and len(column) and (read_numbers(column.head(50)).values > 1e9).all()
    if len(column) < ENOUGH_ROWS or not (text or epoch or isinstance(column.dtype, pl.Datetime | pl.Date)):
        return False
    instants, dated = read_timestamps(column, Model(task=""), Problems(len(column)))
    steps = np.diff(instants)
    in_order = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.99
    its_own = (in_order or _says(column, "timestamp")) and not _LIFE_EVENT.search(column.name)
    return bool(dated.all() and steps.any() and its_own)


def _is_id(column: pl.Series) -> bool:
    """A customer who is once in this file may be in the next one too."""
    named = re.search(r"(?:^|[_.])(?:id|uuid|guid)$", fold(column.name)) or re.search(
        "[a-z]I[dD]$", column.name
    )
    if not named or _says(column, "recurring") or column.dtype.is_nested():
        return False
    return ENOUGH_ROWS <= column.count() == column.n_unique()
