"""Any number of labels, with a score for each."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Flags, Floats, Rows
from robust_agent.tasks.base import Answers, Columns, S, Settings, Signal, Standing, register, surely_judged
from robust_agent.tasks.class_guess import (
    answerable,
    guess_classes,
    take_class_scores,
    with_scale,
    with_threshold,
)
from robust_agent.tasks.classifier import Classifier, Lookup, Unreadable
from robust_agent.tasks.sample import Sample
from robust_agent.values.answers import split_labels
from robust_agent.values.cells import decoded, distinct, spread
from robust_agent.values.precision import reaches
from robust_agent.values.problems import shown
from robust_agent.values.spelling import classes_of

_flag = lru_cache(16)(classes_of(("0", "1")).place)


@register
class Multilabel(Classifier, frozen=True, tag="multilabel"):
    headline = ("accuracy", "hamming_loss", "f1_micro", "f1_macro", "roc_auc_macro")
    watched = ("f1_micro",)
    example_goals = ("f1_micro", "min: 0.8", "f1_macro")
    settings = ("classes", "threshold")
    guess_rank = 2

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        if not sample.lists:
            return None
        classes, scores = guess_classes(sample, sets=True)
        model = replace(model, classes=answerable(sample, classes, scores, sets=True))
        take_class_scores(sample, model, scores)
        return with_threshold(sample, with_scale(sample, model, scores), scores)

    def read_answer(self, text: str, place_of: Lookup) -> str:
        if not text.strip():
            raise Unreadable("is empty")
        labels = self.labels_in(text, place_of)
        try:
            return labels_text([Classifier.read_answer(self, label, place_of) for label in labels])
        except Unreadable as error:
            unknown = next(label for label in labels if place_of(label) is None)
            raise Unreadable(f"has the label {shown(unknown)}, which {error}") from None

    def labels_in(self, text: str, place_of: Lookup) -> list[str]:
        labels = [text] if place_of(text) is not None else split_labels(text)
        places = [place_of(label) for label in labels]
        if len(labels) == len(self.classes) and (None in places or len(set(places)) < len(places)):
            flags = [_flag(label) for label in labels]
            if None not in flags:
                return [name for name, flag in zip(self.classes, flags, strict=True) if flag]
        return labels

    def stored_text(self, labels: list[str]) -> str:
        return labels_text(labels)

    def stored_labels(self, stored: str) -> list[str]:
        return list(map(str, labels)) if isinstance(labels := decoded(stored), list) else [stored]

    def from_places(self, places: list[list[int]]) -> Answers:
        flags = np.zeros((len(places) + 1, len(self.classes)), np.bool_)
        flags.put(
            [code * len(self.classes) + place for code, its in enumerate(places) for place in its], True
        )
        return flags

    def implied(self, scores: dict[int, Floats], model: Settings) -> Categories | None:
        if len(scores) < len(self.classes):
            return None
        matrix = np.array(list(scores.values())).T
        flags = reaches(matrix, model.threshold or 0)
        packed = np.ascontiguousarray(np.packbits(flags, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        sets = [labels_text(self.classes[place] for place in np.flatnonzero(flags[row])) for row in first]
        return Categories(np.where(np.isnan(matrix).any(axis=1), -1, codes).astype(np.int32), sets)

    def advice(self, fields: Columns, scored: bool, model: Settings) -> str | None:
        empty = "write [] for no labels" if "prediction" in fields else None
        return super().advice(fields, scored, model) or empty

    def served_ranking(self, rows: list[dict[str, float]], whole: bool, model: Settings) -> list[Any] | None:
        least = -np.inf if model.threshold is None else model.threshold
        return None if whole else [[name for name in row if row[name] >= least] for row in rows]

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        found, lookup = distinct(stored), {name: place for place, name in enumerate(self.classes)}
        sets: list[Any] = list(map(decoded, found.values))
        known = [isinstance(labels, list) and lookup.keys() >= set(labels) for labels in sets]
        places = [[lookup[label] for label in its] if ok else [] for its, ok in zip(sets, known, strict=True)]
        return self.from_places(places)[found.codes], spread(found, known, False, np.bool_)

    def exported(self, stored: pl.Expr) -> pl.Expr:
        return pl.when(stored.str.starts_with("[")).then(stored).str.json_decode(pl.List(pl.String))

    def wrong(self, outcomes: Answers) -> Answers:
        return ~outcomes

    def loss_signal(self, rows: Rows) -> Signal:
        wrong = (rows.predicted != rows.outcome).mean(axis=1)
        if rows.outside is not None:
            wrong = np.minimum(wrong + (rows.outside > 0) / len(self.classes), 1)
        return Signal(np.where(surely_judged(rows), wrong, np.nan), "rate", "wrong labels")

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        return [
            Signal(np.where(known, flags, np.nan), "rate", of_class=name)
            for name, flags in zip(self.classes, answers.T, strict=True)
        ]

    @property
    def asked_for(self) -> str:
        return f"the labels that apply, with ; between them, or none ({self.listed(12)})"

    def reviewed(self, cell: str) -> str:
        """An empty cell is an unreviewed row, so the empty set of labels needs a word."""
        return "[]" if cell.lower() == "none" and "none" not in map(str.lower, self.classes) else cell

    def consensus(self, answers: list[str]) -> Standing:
        """Label by label, the majority."""
        votes = Counter(label for answer in answers for label in msgspec.json.decode(answer))
        if any(2 * count == len(answers) for count in votes.values()):
            return Standing(None, sorted(set(answers)))
        return Standing(labels_text(label for label, count in votes.items() if 2 * count > len(answers)))


def labels_text(labels: Iterable[str]) -> str:
    return msgspec.json.encode(sorted(set(labels))).decode()
