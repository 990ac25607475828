"""What a model answers."""

from typing import Literal

import msgspec

TaskKind = Literal["binary", "multiclass", "multilabel", "regression"]


class Task(msgspec.Struct, frozen=True):
    kind: TaskKind
    classes: tuple[str, ...] = ()
    positive: int = 1
    """Binary: the positive class's place in `classes`."""
    logits: bool = False
    """Scores are logits rather than probabilities."""
    output_range: tuple[float, float] | None = None
    """Regression: the declared range of the outcome."""
