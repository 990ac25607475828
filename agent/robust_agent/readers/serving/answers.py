"""A response's tensors as predictions and scores."""

from typing import Any

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.labels import as_answer, named_class
from robust_agent.readers.serving.tensors import Tensor, cells_of
from robust_agent.records.forecasts import quantile_in
from robust_agent.tasks.classifier import Classifier

PREDICTION_NAMES = (
    *("prediction", "predicted_label", "output_label", "label", "class", "class_ids", "predict"),
    "predicted_class",
)
SCORE_NAMES = (
    *("score", "scores", "predict_proba", "probabilities", "probability", "output_probability"),
    *("prob", "probs", "confidence"),
)
CLASS_LIST_NAMES = ("classes", "labels", "label")


def answers(tensors: list[Tensor], model: Model) -> dict[str, list[Any]]:
    """Columns of `prediction`, and of `score`, `scores` or quantiles, as far as the outputs hold them."""
    task = model.as_task()
    if not isinstance(task, Classifier):
        quantiles = {field: its.rows for its in tensors if (field := quantile_in(its.name, model))}
        others = [its for its in tensors if not quantile_in(its.name, model)]
        if quantiles and not others:  # The median stands in for the prediction.
            return quantiles
        output = _named(others, model, "prediction", PREDICTION_NAMES) or _only(others, "prediction")
        return {"prediction": task.served(output.rows if output else [])} | quantiles
    decided, scored = _roles(_gathered(tensors, task, model), task, model)
    columns = {"prediction": [as_answer(row, model) for row in decided.rows]} if decided else {}
    if scored is None:
        return columns
    if scored.width == 1 and not _has_score_shape(scored, task):
        return columns | {"score": scored.rows}  # the winner's alone
    return columns | task.served_scores([_by_class(row, model) for row in scored.rows])


def _roles(tensors: list[Tensor], task: Classifier, model: Model) -> tuple[Tensor | None, Tensor | None]:
    """The output that holds the decision and the one that holds the scores: by name, or else by content."""
    decided = _named(tensors, model, "prediction", PREDICTION_NAMES)
    scored = _named(tensors, model, "score", SCORE_NAMES)
    lone = None
    if scored and task.per_class and not _has_score_shape(scored, task):
        lone, scored = scored if scored.width == 1 and task.exclusive else None, None
    # Many servers call their only output `predict`, whatever it holds.
    if decided and len(tensors) == 1 and _holds_scores(decided, task, model):
        return None, decided
    rest = [tensor for tensor in tensors if all(tensor is not it for it in (decided, scored, lone))]
    scored = scored or _only([tensor for tensor in rest if _holds_scores(tensor, task, model)], "score")
    # Beside scores, text that is no class is something else: the input again, or an id.
    possible = [t for t in rest if t is not scored and not (scored and t.name and _has_no_class(t, model))]
    decided = decided or _only([t for t in possible if _holds_classes(t, task)], "prediction")
    if not decided and not scored:
        found = ", ".join(f"{tensor.name or 'one'} of width {tensor.width}" for tensor in tensors[:5])
        raise UserError(
            f"no output is a class, or scores for the {len(model.classes)} classes: found {found}"
        )
    return decided, scored or lone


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


def _has_score_shape(tensor: Tensor, task: Classifier) -> bool:
    return tensor.width in task.score_widths or isinstance(tensor.rows[0], dict)


def _holds_scores(tensor: Tensor, task: Classifier, model: Model) -> bool:
    if isinstance(tensor.rows[0], dict):
        return True
    if not _has_score_shape(tensor, task):
        return False
    floats = [cell for cell in tensor.cells if isinstance(cell, float)]
    # 1.0 alone may be a class or a certain score. A threshold says that scores are expected.
    expects_scores = model.threshold is not None or model.scores == "logits"
    one_a_class = tensor.width > 1 and task.exclusive
    return bool(floats) and (expects_scores or one_a_class or not all(map(float.is_integer, floats)))


def _holds_classes(tensor: Tensor, task: Classifier) -> bool:
    is_fraction = any(isinstance(cell, float) and cell % 1 > 0 for cell in tensor.cells)
    fits = not task.exclusive or tensor.width in (1, len(task.classes))
    return fits and not is_fraction and not isinstance(tensor.rows[0], dict)


def _has_no_class(tensor: Tensor, model: Model) -> bool:
    cells = tensor.cells
    return bool(cells) and all(isinstance(cell, str) and not named_class(cell, model) for cell in cells)


def _by_class(row: Any, model: Model) -> Any:
    if isinstance(row, dict):
        # ONNX keys its scores by class index where the model was trained on indices.
        return {name: score for key, score in row.items() if (name := named_class(key, model))}
    if not isinstance(row, list):
        return row
    if len(row) != len(model.classes):
        raise UserError(f"a row has {len(row)} scores, but the model has {len(model.classes)} classes")
    return dict(zip(model.classes, row, strict=True))


def _gathered(tensors: list[Tensor], task: Classifier, model: Model) -> list[Tensor]:
    """Scores that name their classes, in any order and perhaps only the best few, become one `scores`."""
    if len(tensors) == 1 and not tensors[0].name:
        return tensors
    classes = ((named_class(t.name.removeprefix("score_"), model), t) for t in tensors)
    by_class = {name: tensor for name, tensor in classes if name and _holds_numbers(tensor)}
    # TorchServe gives the best five. Beside other outputs, one that is named like a class may be anything.
    if len(by_class) == len(model.classes) or (len(by_class) == len(tensors) and _has_fraction(tensors)):
        rows = [
            dict(zip(by_class, row, strict=True))
            for row in zip(*(t.rows for t in by_class.values()), strict=True)
        ]
        return [*(t for t in tensors if t not in by_class.values()), Tensor("scores", rows)]
    for names in (t for t in tensors if t.name in CLASS_LIST_NAMES and _lists_classes(t, task)):
        rest = [tensor for tensor in tensors if tensor is not names]
        if scored := _named([t for t in rest if t.width == names.width], model, "score", SCORE_NAMES):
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


def _holds_numbers(tensor: Tensor) -> bool:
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


def _has_decision(tensors: list[Tensor]) -> bool:
    return any(tensor.name.lower().startswith(("predict", "class", "label")) for tensor in tensors)


def _top(names: Tensor, rows: list[dict[str, Any]], task: Classifier, model: Model) -> list[Tensor]:
    if task.exclusive and names.name == "classes":
        return []  # a legend, not a ranking
    numbers = [{name: v for name, v in row.items() if isinstance(v, int | float)} for row in rows]
    decided = task.served_ranking(numbers, min(map(len, rows)) == len(model.classes), model)
    return [] if decided is None else [Tensor("prediction", decided)]
