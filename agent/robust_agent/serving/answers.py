"""A response's tensors as predictions and scores."""

import math
import re
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.errors import UserError
from robust_agent.serving.tensors import Tensor, cells_of

_PREDICTION_NAMES = (
    "prediction",
    "predicted_label",
    "output_label",
    "label",
    "class",
    "class_ids",
    "predict",
)
_SCORE_NAMES = ("score", "scores", "predict_proba", "probabilities", "probability", "output_probability")
_CLASS_LIST_NAMES = ("classes", "labels")
_NUMERAL = re.compile(r"[+-]?\d+(\.\d+)?")


def answers(tensors: list[Tensor], model: Model) -> dict[str, list[Any]]:
    """Columns of `prediction`, and of `score` or `scores`, as far as the outputs hold them."""
    if model.task == "regression":
        return {"prediction": _regression_output(tensors, model).rows}
    decided, scored = _roles(_gather_class_scores(tensors, model), model)
    columns = {}
    if decided:
        columns["prediction"] = [as_answer(row, model) for row in decided.rows]
    if scored:
        columns["score" if model.task == "binary" else "scores"] = [_score(row, model) for row in scored.rows]
    return columns


def as_answer(value: Any, model: Model) -> Any:
    """Class indices, and rows of 0 and 1, as the declared classes. Anything else is left to be checked."""
    if model.task == "regression":
        return value
    cells = cells_of(value)
    is_indicator = len(cells) == len(model.classes) and all(cell in (0, 1) for cell in cells)
    marked = [name for name, cell in zip(model.classes, cells, strict=True) if cell] if is_indicator else []
    if model.task == "multilabel" and value is not None:
        return marked if is_indicator else [_as_class(cell, model) for cell in cells]
    return marked[0] if len(marked) == 1 else _as_class(value, model)


def _as_class(value: Any, model: Model) -> Any:
    # Where the classes are numbers themselves, 1 is the class 1 and not the second one.
    if not isinstance(value, int | float) or any(map(_NUMERAL.fullmatch, model.classes)):
        return value
    if {name.lower() for name in model.classes} == {"true", "false"}:
        return bool(value) if value in (0, 1) else value
    if isinstance(value, bool):
        return value
    return model.classes[int(value)] if 0 <= value < len(model.classes) and value == int(value) else value


def _regression_output(tensors: list[Tensor], model: Model) -> Tensor:
    output = _named(tensors, model, "prediction", _PREDICTION_NAMES) or _only(tensors, "prediction")
    if output is None or output.width > 1:
        raise UserError("a regression's output must be one number a row")
    return output


def _roles(tensors: list[Tensor], model: Model) -> tuple[Tensor | None, Tensor | None]:
    """The output that holds the decision and the one that holds the scores: by name, or else by content."""
    decided = _named(tensors, model, "prediction", _PREDICTION_NAMES)
    scored = _named(tensors, model, "score", _SCORE_NAMES)
    if scored and model.task != "binary" and not _has_score_shape(scored, model):
        scored = None  # the confidence of the top class alone
    # Many servers call their only output `predict`, whatever it holds.
    if decided and len(tensors) == 1 and _holds_scores(decided, model):
        return None, decided
    rest = [tensor for tensor in tensors if tensor is not decided and tensor is not scored]
    scored = scored or _only([tensor for tensor in rest if _holds_scores(tensor, model)], "score")
    decided = decided or _only(
        [t for t in rest if t is not scored and _holds_classes(t, model)], "prediction"
    )
    if not decided and not scored:
        found = ", ".join(f"{tensor.name or 'one'} of width {tensor.width}" for tensor in tensors[:5])
        raise UserError(
            f"no output is a class, or scores for the {len(model.classes)} classes: found {found}"
        )
    return decided, scored


def _named(tensors: list[Tensor], model: Model, field: str, usual: tuple[str, ...]) -> Tensor | None:
    by_name = {tensor.name.lower(): tensor for tensor in tensors}
    names = (model.columns.get(field, field).lower(), *usual)
    return next((by_name[name] for name in names if name in by_name), None)


def _only(tensors: list[Tensor], field: str) -> Tensor | None:
    if len(tensors) > 1:
        names = ", ".join(repr(tensor.name) for tensor in tensors[:5])
        raise UserError(
            f"the {field} could be any of the outputs {names}; say which in `columns: {{{field}: ...}}`"
        )
    return tensors[0] if tensors else None


def _has_score_shape(tensor: Tensor, model: Model) -> bool:
    widths = (1, 2) if model.task == "binary" else (len(model.classes),)
    return tensor.width in widths or isinstance(tensor.rows[0], dict)


def _holds_scores(tensor: Tensor, model: Model) -> bool:
    if isinstance(tensor.rows[0], dict):
        return True
    if not _has_score_shape(tensor, model):
        return False
    floats = [cell for row in tensor.rows for cell in cells_of(row) if isinstance(cell, float)]
    # 1.0 alone may be a class or a certain score. A threshold says that scores are expected.
    expects_scores = model.threshold is not None or model.scores == "logits"
    one_a_class = tensor.width > 1 and model.task != "multilabel"
    return bool(floats) and (expects_scores or one_a_class or not all(map(float.is_integer, floats)))


def _holds_classes(tensor: Tensor, model: Model) -> bool:
    cells = [cell for row in tensor.rows for cell in cells_of(row)]
    is_fraction = any(isinstance(cell, float) and math.isfinite(cell) and cell % 1 for cell in cells)
    fits = model.task == "multilabel" or tensor.width in (1, len(model.classes))
    return fits and not is_fraction and not isinstance(tensor.rows[0], dict)


def _gather_class_scores(tensors: list[Tensor], model: Model) -> list[Tensor]:
    """Scores that come with their classes' names become one tensor of objects."""
    by_name = {tensor.name: tensor for tensor in tensors}
    for prefix in ("", "score_"):
        if all(prefix + name in by_name for name in model.classes):
            columns = [by_name.pop(prefix + name).rows for name in model.classes]
            rows = [dict(zip(model.classes, row, strict=True)) for row in zip(*columns, strict=True)]
            return [*by_name.values(), Tensor("scores", rows)]
    names = next((by_name[name] for name in _CLASS_LIST_NAMES if name in by_name), None)
    scored = _named(tensors, model, "score", _SCORE_NAMES)
    if names and scored and all(_lists_every_class(row, model) for row in names.rows):
        pairs = zip(names.rows, map(cells_of, scored.rows), strict=True)
        rows = [dict(zip(map(str, keys), values, strict=False)) for keys, values in pairs]
        return [*(t for t in tensors if t is not names and t is not scored), Tensor("scores", rows)]
    return tensors


def _lists_every_class(row: Any, model: Model) -> bool:
    return sorted(map(str, cells_of(row))) == sorted(model.classes)


def _score(row: Any, model: Model) -> Any:
    if isinstance(row, dict):
        # ONNX keys its scores by class index where the model was trained on indices.
        keys = model.classes if row.keys() & set(model.classes) else map(str, range(len(model.classes)))
        row = [row.get(key) for key in keys]
    if not isinstance(row, list):
        return row
    if len(row) != len(model.classes):
        raise UserError(f"a row has {len(row)} scores, but the model has {len(model.classes)} classes")
    if model.task != "binary":
        return dict(zip(model.classes, row, strict=True))
    positive = model.as_task().positive
    if model.scores == "logits" and all(isinstance(cell, int | float) and abs(cell) < 1e300 for cell in row):
        return row[positive] - row[1 - positive]
    return row[positive]
