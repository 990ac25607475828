"""A response in CSV. Its cells have no names, so each is known by what it holds."""

import re
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.readers.serving.decoding import typed
from robust_agent.readers.serving.payloads import from_rows
from robust_agent.readers.serving.tensors import Tensor, split_rows
from robust_agent.tasks.classifier import Classifier
from robust_agent.values.spelling import canonical

_NAME = re.compile(r"[^\W\d][\w .-]*")


def csv_tensors(lines: list[list[str]], count: int | None, model: Model) -> list[Tensor]:
    """`count` is the request's number of rows, if that is known."""
    if len(lines) == len(lines[0] if lines else ()) == 1:
        return from_rows([_value(lines[0][0], model)])  # the usual call, spared the rest
    rows = [[_value(cell, model) for cell in _with_whole_lists(cells)] for cells in lines]
    if (
        count
        and len(rows) == count + 1
        and all(map(_NAME.fullmatch, lines[0]))
        and lines[0][0] not in model.classes
    ):
        return from_rows([dict(zip(lines[0], row, strict=False)) for row in rows[1:]])
    if len(rows) == 1:
        rows = _as_batch(rows[0], count)
    task = model.as_task()
    if not isinstance(task, Classifier) or len(set(map(len, rows))) != 1 or len(rows[0]) == 1:
        return from_rows(rows)
    columns = [list(column) for column in zip(*rows, strict=True)]
    lists = [column for column in columns if isinstance(column[0], list)]
    scalars = [column for column in columns if not isinstance(column[0], list)]
    decision = _decision(scalars, model, beside_lists=bool(lists))
    if not lists and (decision is None or not task.exclusive):
        return from_rows(rows)
    named: dict[str, list[Any]] = {"prediction": decision} if decision else {}
    for column in lists:
        named.setdefault("probabilities" if _holds_fractions(column) else "labels", column)
    if numbers := [column for column in scalars if column is not decision]:
        one_a_class = len(numbers) == len(model.classes)
        named.setdefault(
            "probabilities", list(map(list, zip(*numbers, strict=True))) if one_a_class else numbers[0]
        )
    return from_rows([dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)])


def _value(cell: str, model: Model) -> Any:
    value = typed(cell)
    # A class is kept as written: 1.10 is not 1.1.
    return cell if cell in model.classes and canonical(cell) != canonical(str(value)) else value


def _with_whole_lists(cells: list[str]) -> list[str]:
    """A list that was not quoted has been cut at its commas."""
    whole: list[list[str]] = []
    depth = 0
    for cell in cells:
        if depth > 0:
            whole[-1].append(cell)
        else:
            whole.append([cell])
        depth += cell.count("[") - cell.count("]") if depth > 0 or cell.startswith("[") else 0
    return [",".join(parts) for parts in whole]


def _as_batch(cells: list[Any], count: int | None) -> list[list[Any]]:
    """XGBoost and others put all the rows on one line."""
    if count is None and all(isinstance(cell, list) and _holds_fractions([cell]) for cell in cells):
        count = len(cells)
    if not count or len(cells) % count:
        return [cells]
    rows = [[cell] for cell in cells] if count == len(cells) else split_rows(cells, count)
    kinds = {tuple(int if type(cell) is float else type(cell) for cell in row) for row in rows}
    return rows if len(kinds) == 1 else [cells]


def _holds_fractions(lists: list[Any]) -> bool:
    """Labels may be written 0.0 and 1.0, and so may certain scores; but labels are the same in every row."""
    cells = lists[0]
    if not all(isinstance(cell, int | float) for cell in cells) or all(type(cell) is int for cell in cells):
        return False
    return any(cell % 1 for cell in cells) or sum(cells) == 1 or any(row != cells for row in lists)


def _decision(columns: list[list[Any]], model: Model, *, beside_lists: bool) -> list[Any] | None:
    """The column of predicted classes. None if the cells are all scores, all flags or all labels."""
    texts = [column for column in columns if any(isinstance(cell, str) for cell in column)]
    if texts:
        return texts[0] if len(texts) == 1 else None
    whole = [column for column in columns if all(isinstance(c, int | float) and c % 1 == 0 for c in column)]
    written_so = [column for column in whole if all(type(cell) is int for cell in column)]
    if not whole or beside_lists:
        return next(iter(written_so or whole), None)
    if len(columns) == len(model.classes):
        sums = [
            sum(cell for cell in row if isinstance(cell, int | float)) for row in zip(*columns, strict=True)
        ]
        is_mixed = 0 < len(written_so) < len(columns) and not model.as_task().per_class
        if not is_mixed and (model.scores == "logits" or all(abs(total - 1) < 1e-3 for total in sums)):
            return None
    return (written_so or whole)[0]
