"""A vector's domain: as near to the reference as the reference's own rows are."""

from collections.abc import Collection

from robust_agent.config.document import Place
from robust_agent.config.schema import Bounds, Model

USUAL_QUANTILE = 0.99
_LEAST_QUANTILE, _GREATEST_QUANTILE = 0.5, 0.999
_WORDS = ("reference", "auto", "true", "yes", "nearest", "neighbours", "neighbors")
_HOW = "write `reference`, or `{quantile: 0.95}` to let fewer than 99% of the reference's rows lie inside"


def vector_quantiles(model: Model, vectors: Collection[str]) -> dict[str, float]:
    """For each input with a vector's domain. A word may be a category's only value, so its kind decides."""
    return {
        name: (allowed.quantile or USUAL_QUANTILE) if isinstance(allowed, Bounds) else USUAL_QUANTILE
        for name, allowed in model.domain.items()
        if _is_open(allowed) or (name in vectors and _is_word(allowed))
    }


def may_have_a_domain(model: Model) -> bool:
    """Inputs that are not listed may turn out to be vectors."""
    return bool(model.domain or (model.features.vector if model.features else model.reference))


def check_vector_domain(name: str, allowed: Bounds | tuple[str, ...], model: Model, place: Place) -> bool:
    """False if it is not a vector's."""
    if not (name in model.features.vector if model.features else _is_open(allowed)):
        return False
    if not _is_open(allowed) and not _is_word(allowed):
        raise place.error(f"a vector has no range or list of values, but lies near the reference; {_HOW}")
    quantile = allowed.quantile if isinstance(allowed, Bounds) else None
    if isinstance(quantile, float) and not _LEAST_QUANTILE <= quantile <= _GREATEST_QUANTILE:
        raise (place / "quantile").error(f"must be from {_LEAST_QUANTILE} to {_GREATEST_QUANTILE}")
    return True


def _is_open(allowed: Bounds | tuple[str, ...]) -> bool:
    return isinstance(allowed, Bounds) and allowed.min is None and allowed.max is None


def _is_word(allowed: Bounds | tuple[str, ...]) -> bool:
    return isinstance(allowed, tuple) and len(allowed) == 1 and allowed[0].lower() in _WORDS
