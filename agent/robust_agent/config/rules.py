"""Small checks that several sections of a document share."""

from msgspec import UNSET

from robust_agent.config.document import Place
from robust_agent.config.features import check_sliceable
from robust_agent.config.schema import Bounds, Model
from robust_agent.config.source import nearest, quoted
from robust_agent.values.spelling import classes_of


def check_positive(value: float | None, place: Place) -> None:
    if value is not None and value <= 0:
        raise place.error("must be greater than zero")


def check_order(low: float | None, high: float | None, place: Place) -> None:
    if low is not None and high is not None and low > high:
        raise place.error(f"min ({low:g}) is above max ({high:g})")


def declared_class(text: str, classes: tuple[str, ...], place: Place) -> str:
    """The class as `classes` spells it."""
    index = classes_of(classes).place(text)
    if index is None:
        raise place.error(f"{quoted(text)} is not one of the classes; {nearest(text, classes)}")
    return classes[index]


def check_allowed(name: str, allowed: Bounds | tuple[str, ...], model: Model, place: Place) -> None:
    """An input with its range or its list of values."""
    check_sliceable(name, model.features, place)
    if isinstance(allowed, Bounds) and allowed.quantile is not UNSET:
        raise (place / "quantile").error("is for the `domain` of an input that is listed as a vector")
    if allowed in ((), Bounds()):
        raise place.error("needs a min, a max, or a list of values")
    if isinstance(allowed, Bounds):
        check_order(allowed.min, allowed.max, place)
