"""Small checks that several sections of a document share."""

import difflib
from collections.abc import Sequence

from robust_agent.config.document import Place
from robust_agent.config.fields import RECORD_FIELDS
from robust_agent.config.schema import Bounds, Model
from robust_agent.config.source import nearest, quoted
from robust_agent.config.spelling import classes_of


def check_positive(value: float | None, place: Place) -> None:
    if value is not None and value <= 0:
        raise place.error("must be greater than zero")


def check_order(low: float | None, high: float | None, place: Place) -> None:
    if low is not None and high is not None and low > high:
        raise place.error(f"min ({low:g}) is above max ({high:g})")


def check_distinct(names: Sequence[str], place: Place) -> None:
    seen = set()
    for index, name in enumerate(names):
        if not name.strip():
            raise (place / index).error("is empty")
        if name in seen:
            raise (place / index).error(f"{quoted(name)} is given twice")
        seen.add(name)


def declared_class(text: str, classes: tuple[str, ...], place: Place) -> str:
    """The class as `classes` spells it."""
    index = classes_of(classes).place(text)
    if index is None:
        raise place.error(f"{quoted(text)} is not one of the classes; {nearest(text, classes)}")
    return classes[index]


def check_sliceable(name: str, model: Model, place: Place) -> None:
    """Any logged input can slice the rows, listed or not; but a near miss of a listed one is a slip."""
    if not model.features:
        return
    if name in model.features.vector:
        raise place.error(f"{quoted(name)} is a vector, and this needs one value a row")
    listed = model.features.numeric + model.features.categorical
    if name not in listed and name not in RECORD_FIELDS and _is_slip(name, listed):
        raise place.error(
            f"{quoted(name)} is not among the features; {nearest(name, listed)} "
            "(If it is another input, list it under features.)"
        )


def check_allowed(name: str, allowed: Bounds | tuple[str, ...], model: Model, place: Place) -> None:
    """An input with its range or its list of values."""
    check_sliceable(name, model, place)
    if allowed in ((), Bounds()):
        raise place.error("needs a min, a max, or a list of values")
    if isinstance(allowed, Bounds):
        check_order(allowed.min, allowed.max, place)


def _is_slip(name: str, listed: Sequence[str]) -> bool:
    return bool(difflib.get_close_matches(name[:200].lower(), map(str.lower, listed), n=1, cutoff=0.75))
