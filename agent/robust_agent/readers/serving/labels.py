"""The ways in which servers name a class."""

import re
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.readers.serving.tensors import cells_of
from robust_agent.tasks import TASKS
from robust_agent.values.spelling import classes_of

FASTTEXT_PREFIX = "__label__"

_NUMERAL = re.compile(r"[+-]?\d+(\.\d+)?")
_INDEX = re.compile(rf"(?P<prefix>LABEL_|{FASTTEXT_PREFIX})?(?P<index>[0-9]{{1,5}})(\.0)?")


def as_answer(value: Any, model: Model) -> Any:
    """Class indices, and rows of 0 and 1, as the declared classes. Anything else is left to be checked."""
    if not model.classes:
        return value
    cells = cells_of(value)
    is_indicator = len(cells) == len(model.classes) and all(cell in (0, 1) for cell in cells)
    marked = [name for name, cell in zip(model.classes, cells, strict=True) if cell] if is_indicator else []
    if not TASKS[model.task].exclusive and value is not None:
        return marked if is_indicator else [_as_class(cell, model) for cell in cells]
    return marked[0] if len(marked) == 1 else _as_class(value, model)


def named_class(label: Any, model: Model) -> str | None:
    """By its name, with BlazingText's prefix or without, or by its index, as in Hugging Face's LABEL_0."""
    text, classes = str(label), classes_of(model.classes)
    for name in (text, text.removeprefix(FASTTEXT_PREFIX)):
        if (place := classes.place(name)) is not None:
            return model.classes[place]
    if not (found := _INDEX.fullmatch(text)) or (index := int(found["index"])) >= len(model.classes):
        return None
    if all(classes.place(str(number)) is not None for number in range(len(model.classes))):
        return named_class(index, model)
    return model.classes[index] if found["prefix"] == "LABEL_" or not _are_numbers(model) else None


def _as_class(value: Any, model: Model) -> Any:
    if isinstance(value, str) and value.startswith(("LABEL_", FASTTEXT_PREFIX)):
        return named_class(value, model) or value
    if not isinstance(value, int | float) or _are_numbers(model):
        return value
    if {name.lower() for name in model.classes} == {"true", "false"}:
        return bool(value) if value in (0, 1) else value
    if isinstance(value, bool):
        return value
    return model.classes[int(value)] if 0 <= value < len(model.classes) and value == int(value) else value


def _are_numbers(model: Model) -> bool:
    """Then 1 is the class 1, and not the second one."""
    return any(map(_NUMERAL.fullmatch, model.classes))
