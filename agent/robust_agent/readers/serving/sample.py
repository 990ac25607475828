"""Captured calls as rows from which to guess a configuration, before there is one to read them by."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.answers import CLASS_LIST_NAMES, PREDICTION_NAMES, SCORE_NAMES
from robust_agent.readers.serving.calls import Record
from robust_agent.readers.serving.labels import FASTTEXT_PREFIX
from robust_agent.readers.serving.sagemaker import outputs_of
from robust_agent.readers.serving.tensors import Tensor, cells_of

_UNSEEN = "\0"
_NUMBERS, _CLASSES = Model(task="regression"), Model(task="multiclass")


def stand_in(lines: Sequence[object]) -> Model:
    """Enough of a model to read the outputs. One bare number a row is left for the guess to judge."""
    tensors: list[Tensor] = []
    for line in lines:
        with suppress(UserError):
            tensors += outputs_of(line, _CLASSES)
    known = (*PREDICTION_NAMES, *CLASS_LIST_NAMES, *SCORE_NAMES, "")
    # Outputs under names of the user's own are known by what they hold.
    are_own = not any(tensor.name in known for tensor in tensors)
    names: set[str] = set()
    widths = [1]
    if (
        are_own
        and len({tensor.name for tensor in tensors}) > 1
        and all(_are_chances(t.rows) for t in tensors)
    ):
        names, tensors = {tensor.name for tensor in tensors}, []
    for tensor in (tensor for tensor in tensors if are_own or tensor.name in known):
        cells = [cell for row in tensor.rows for cell in _entries(row) if cell is not None]
        is_named = tensor.name in (*PREDICTION_NAMES, *CLASS_LIST_NAMES) and not any(map(_is_fraction, cells))
        if is_named or all(isinstance(cell, str) for cell in cells):
            names |= {str(cell).removeprefix(FASTTEXT_PREFIX).removesuffix(".0") for cell in cells}
        else:
            widths.append(tensor.width)
    width = max(widths)
    if width == 1 and (
        not names or ({tensor.name for tensor in tensors} == {"prediction"} and _numbers(names))
    ):
        return _NUMBERS
    if names <= set(map(str, range(width))):
        names = set(map(str, range(max(width, 2))))
    unseen = [f"{_UNSEEN}{place}" for place in range(len(names), max(width, 2))]
    return replace(_CLASSES, classes=(*sorted(names, key=lambda n: (len(n) * n.isdigit(), n)), *unseen))


def for_guessing(records: list[Record], model: Model) -> list[Record]:
    """Without scores that the guess would misread, and with bare chances as scores."""
    if model.classes:
        whole = not model.classes[-1].startswith(_UNSEEN)
        return [_without_partial_scores(record, len(model.classes) if whole else 0) for record in records]
    answers = [record["prediction"] for record in records if "prediction" in record]
    outcomes = {str(record["outcome"]) for record in records if "outcome" in record}
    if not (_are_chances(answers) and any(map(_is_fraction, answers))) or len(outcomes) > 2:
        return records
    return [{"score" if name == "prediction" else name: v for name, v in it.items()} for it in records]


def _without_partial_scores(record: Record, classes: int) -> Record:
    """Whose a lone score is, the stored rows tell later."""
    scores = record.get("scores")
    if "prediction" not in record or (isinstance(scores, dict) and len(scores) == classes):
        return record
    return {name: value for name, value in record.items() if name not in ("score", "scores")}


def _entries(row: Any) -> list[Any]:
    return list(row) if isinstance(row, dict) else cells_of(row)


def _are_chances(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and 0 <= value <= 1 for value in values)


def _is_fraction(cell: Any) -> bool:
    return isinstance(cell, float) and cell % 1 > 0


def _numbers(names: set[str]) -> bool:
    return all(name.removeprefix("-").isdigit() for name in names)
