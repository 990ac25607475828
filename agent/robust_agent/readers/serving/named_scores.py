"""Scores that come with their classes' names, in any order, and perhaps only the highest few."""

from typing import Any

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.labels import named_class
from robust_agent.readers.serving.tensors import Tensor, cells_of
from robust_agent.tasks.classifier import Classifier

SCORE_NAMES = (
    *("score", "scores", "predict_proba", "probabilities", "probability", "output_probability"),
    *("prob", "probs", "confidence"),
)
CLASS_LIST_NAMES = ("classes", "labels", "label")


def gathered(tensors: list[Tensor], task: Classifier, model: Model) -> list[Tensor]:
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
    for names in (t for t in tensors if t.name in CLASS_LIST_NAMES and _lists_classes(t, task)):
        rest = [tensor for tensor in tensors if tensor is not names]
        if scored := _scores_for(names, rest, model):
            rows = [_by_name(*pair, model) for pair in zip(names.rows, scored.rows, strict=True)]
            rest = [t for t in rest if t.name.lower() not in SCORE_NAMES and t is not scored]
            return [
                Tensor("scores", rows),
                *(rest if _has_decision(rest) else rest + _top(names, rows, task, model)),
            ]
        if names.name == "labels" and task.exclusive and rest:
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


def _lists_classes(tensor: Tensor, task: Classifier) -> bool:
    """Not a row of flags, the neighbours' labels or TensorFlow's blanks, which repeat."""
    first = cells_of(tensor.rows[0])
    if tensor.width < 2 or len(set(map(str, first))) < len(first):
        return False
    may_be_flags = (tensor.name == "label" or not task.exclusive) and len(first) == len(task.classes)
    return all(isinstance(cell, str) for cell in first) or not may_be_flags or len(first) > 2


def _scores_for(names: Tensor, others: list[Tensor], model: Model) -> Tensor | None:
    fitting = {tensor.name.lower(): tensor for tensor in others if tensor.width == names.width}
    wanted = (model.columns.get("score", "score").lower(), *SCORE_NAMES)
    return next((fitting[name] for name in wanted if name in fitting), None)


def _has_decision(tensors: list[Tensor]) -> bool:
    return any(tensor.name.lower().startswith(("predict", "class", "label")) for tensor in tensors)


def _top(names: Tensor, rows: list[dict[str, Any]], task: Classifier, model: Model) -> list[Tensor]:
    if task.exclusive and names.name == "classes":
        return []  # a legend, not a ranking
    numbers = [{name: v for name, v in row.items() if isinstance(v, int | float)} for row in rows]
    decided = task.served_ranking(numbers, min(map(len, rows)) == len(model.classes), model)
    return [] if decided is None else [Tensor("prediction", decided)]
