"""Any number of labels, with a score for each."""

from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Rows
from robust_agent.tasks.base import Answers, Signal, Standing, register
from robust_agent.tasks.classifier import Classifier


@register
class Multilabel(Classifier, frozen=True, tag="multilabel"):
    per_class = True
    headline = ("accuracy", "hamming_loss", "f1_micro", "f1_macro", "roc_auc_macro")
    watched = ("f1_micro",)

    def wrong(self, outcomes: Answers) -> Answers:
        return ~outcomes

    def loss_signal(self, rows: Rows) -> Signal:
        wrong = (rows.predicted != rows.outcome).mean(axis=1)
        return Signal(np.where(rows.labelled, wrong, np.nan), "rate", "wrong labels")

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
