"""Scores that come with their classes' names, in any order, and perhaps only the highest few."""

from typing import Any

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.labels import named_class
from robust_agent.readers.serving.tensors import Tensor, cells_of

SCORE_NAMES = (
    *("score", "scores", "predict_proba", "probabilities", "probability", "output_probability"),
    *("prob", "probs", "confidence"),
)
CLASS_LIST_NAMES = ("classes", "labels", "label")


def gathered(tensors: list[Tensor], model: Model) -> list[Tensor]:
    """Such scores become one tensor of objects, `scores`."""
    if len(tensors) == 1 and not tensors[0].name:
        return tensors
    classes = ((named_class(t.name.removeprefix("score_"), model), t) for t in tensors)
    by_class = {name: tensor for name, tensor in classes if name and _is_number(tensor)}
    # TorchServe gives the best five. Beside other outputs, one that is named like a class may be anything.
    if len(by_class) == len(model.classes) or (len(by_class) == len(tensors) and _has_fraction(tensors)):
        rows = [
            dict(zip(by_class, row, strict=True))
            for row in zip(*(t.rows for t in by_class.values()), strict=True)
        ]
        return [*(t for t in tensors if t not in by_class.values()), Tensor("scores", rows)]
    for names in (t for t in tensors if t.name in CLASS_LIST_NAMES and _lists_classes(t, model)):
        rest = [tensor for tensor in tensors if tensor is not names]
        if scored := _scores_for(names, rest, model):
            rows = [_by_name(*pair, model) for pair in zip(names.rows, scored.rows, strict=True)]
            rest = [t for t in rest if t.name.lower() not in SCORE_NAMES and t is not scored]
            return [
                Tensor("scores", rows),
                *(rest if _has_decision(rest) else rest + _top(names, rows, model)),
            ]
        if names.name == "labels" and model.task != "multilabel" and rest:
            return rest
    return tensors


def _by_name(labels: Any, scores: Any, model: Model) -> dict[str, Any]:
    found = {}
    for label, score in zip(cells_of(labels), cells_of(scores), strict=False):
        if (name := named_class(label, model)) is None:
            raise UserError(
                f"the output scores {str(label)[:50]!r}, which is not one of the model's `classes`"
            )
        found[name] = score
    return found


def _is_number(tensor: Tensor) -> bool:
    return all(isinstance(row, int | float | None) for row in tensor.rows)


def _has_fraction(tensors: list[Tensor]) -> bool:
    return any(isinstance(row, float) for tensor in tensors for row in tensor.rows)


def _lists_classes(tensor: Tensor, model: Model) -> bool:
    """Not a row of flags, the neighbours' labels or TensorFlow's blanks, which repeat."""
    first = cells_of(tensor.rows[0])
    if tensor.width < 2 or len(set(map(str, first))) < len(first):
        return False
    may_be_flags = (tensor.name == "label" or model.task == "multilabel") and len(first) == len(model.classes)
    return all(isinstance(cell, str) for cell in first) or not may_be_flags or len(first) > 2


def _scores_for(names: Tensor, others: list[Tensor], model: Model) -> Tensor | None:
    fitting = {tensor.name.lower(): tensor for tensor in others if tensor.width == names.width}
    wanted = (model.columns.get("score", "score").lower(), *SCORE_NAMES)
    return next((fitting[name] for name in wanted if name in fitting), None)


def _has_decision(tensors: list[Tensor]) -> bool:
    return any(tensor.name.lower().startswith(("predict", "class", "label")) for tensor in tensors)


def _top(names: Tensor, rows: list[dict[str, Any]], model: Model) -> list[Tensor]:
    """The decision of a ranking, where the scores alone would not settle it."""
    numbers = [{name: v for name, v in row.items() if isinstance(v, int | float)} for row in rows]
    if model.task == "multilabel" and min(map(len, rows)) < len(model.classes):
        least = -float("inf") if model.threshold is None else model.threshold
        return [Tensor("prediction", [[name for name in row if row[name] >= least] for row in numbers])]
    if model.task == "binary" and model.threshold is None and names.name != "classes":
        return [Tensor("prediction", [max(row, key=row.__getitem__, default=None) for row in numbers])]
    return []
