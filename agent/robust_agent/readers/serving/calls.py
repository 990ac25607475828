"""One call of a model, from its request and response, as records."""

import math
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.answers import PREDICTION_NAMES, answers
from robust_agent.readers.serving.inputs import layouts, named_inputs
from robust_agent.readers.serving.payloads import Payload, check_rows
from robust_agent.readers.serving.tensors import Tensor, flatten, split_rows

Record = dict[str, Any]


def call_records(
    request: Payload | None,
    response: Payload,
    model: Model,
    call_id: str,
    shared: Record,
) -> list[Record]:
    """A record for each row. Those of `shared` that are not None go on all of them."""
    inputs, outputs = aligned(request.tensors if request else [], response.tensors, model)
    if not response.error and not _count(outputs):
        if _count(inputs):
            raise UserError("the response holds no outputs")
        return []
    count = max(_count(outputs or inputs), 1)
    check_rows(count)
    features = named_inputs(inputs, model) if _count(inputs) else {}
    columns = {"error": [response.error] * count} if response.error else answers(outputs, model)
    for field in ("id", "outcome_id", "unit", "sample_weight"):
        if (name := model.columns.get(field, field)) in features:
            is_monitored = model.features and name in model.features.names
            columns[field] = features[name] if is_monitored else features.pop(name)
    given = columns.get("id", [])
    if len(given) > 1 and given[0] is not None and given.count(given[0]) == count:
        # One id for the whole call: the rows would otherwise pass for repeats of the first.
        call_id = str(columns.pop("id")[0])
    common = {name: value for name, value in shared.items() if value is not None}
    return [
        common | {"id": id_} | _row_of(columns, row) | {"features": _row_of(features, row)}
        for row, id_ in enumerate(row_ids(call_id, count))
    ]


def row_ids(call_id: str, count: int) -> list[str]:
    return [call_id] if count == 1 else [f"{call_id}:{row}" for row in range(count)]


def _row_of(columns: dict[str, list[Any]], row: int) -> Record:
    return {name: column[row] for name, column in columns.items() if column[row] is not None}


def _count(tensors: list[Tensor]) -> int:
    return max((len(tensor.rows) for tensor in tensors), default=0)


def aligned(inputs: list[Tensor], outputs: list[Tensor], model: Model) -> tuple[list[Tensor], list[Tensor]]:
    """Both sides with the same number of rows. Servers flatten either side freely."""
    if not _count(outputs):
        return layouts(inputs, model)[0], []
    if not _count(inputs):
        outputs = [tensor for tensor in outputs if tensor.rows]
        return [], _with_rows(outputs, _lone_count(outputs, model), model)
    possible = layouts(inputs, model)
    for layout in possible:
        if matched := _with_rows(outputs, _count(layout), model):
            return layout, matched
    raise UserError(f"the request has {_count(possible[0])} rows, but the response has {_count(outputs)}")


def _lone_count(outputs: list[Tensor], model: Model) -> int:
    """Without the request: as many fractions as there are classes are one row's scores."""
    if _is_ranking(outputs):
        return 1
    rows = next((tensor for tensor in outputs if tensor.width > 1), outputs[0]).rows
    has_fraction = any(isinstance(row, float) and not row.is_integer() for row in rows)
    one_row = model.as_task().per_class and has_fraction and len(rows) == len(model.classes)
    return 1 if one_row else len(rows)


def _is_ranking(outputs: list[Tensor], most: float = 1.001) -> bool:
    """Hugging Face lists one input's best classes just as it lists several inputs' winners."""
    columns = {tensor.name: tensor.rows for tensor in outputs if tensor.width == 1}
    labels, scores = columns.get("label", []), columns.get("score", [])
    are_numbers = all(isinstance(score, float) or score in (0, 1) for score in scores)
    return 1 < len(set(map(str, labels))) == len(scores) and are_numbers and sum(scores) <= most


def _with_rows(outputs: list[Tensor], count: int, model: Model) -> list[Tensor]:
    """The outputs that can be cut into `count` rows."""
    if count == 1 and _is_ranking(outputs, most=math.inf):
        return [Tensor(tensor.name, [tensor.rows]) for tensor in outputs if tensor.width == 1]
    matched = []
    for tensor in outputs:
        if tensor.name in ("labels", "classes") and _is_legend(tensor, outputs, count, model):
            matched.append(Tensor(tensor.name, [flatten(tensor.rows)] * count))
        elif len(tensor.rows) == count:
            matched.append(tensor)
        elif tensor.width == 1 or len(tensor.rows) == 1:
            values = flatten(tensor.rows)
            are_scores = len(values) == count * len(model.classes) and float in map(type, values)
            if len(values) == count or are_scores:
                matched.append(Tensor(tensor.name, split_rows(values, count)))
    return matched


def _is_legend(names: Tensor, outputs: list[Tensor], count: int, model: Model) -> bool:
    """The classes are listed once, for the scores of all the rows."""
    if len(names.rows) == count and not any(tensor.name in PREDICTION_NAMES for tensor in outputs):
        return False  # They may as well be the rows' predictions.
    width = len(model.classes)
    return len(flatten(names.rows)) == width and any(
        len(flatten(tensor.rows)) == count * width for tensor in outputs if tensor is not names
    )
