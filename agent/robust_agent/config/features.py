"""The inputs that a model lists, by kind."""

import difflib
from collections.abc import Sequence

from robust_agent.config.document import Place, Section, check_distinct
from robust_agent.config.source import nearest, quoted
from robust_agent.values.columns import RECORD_FIELDS


class Features(Section, frozen=True):
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    vector: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical + self.vector


def check_features(features: Features, place: Place) -> None:
    seen: dict[str, str] = {}
    for kind in ("numeric", "categorical", "vector"):
        names = getattr(features, kind)
        check_distinct(names, place / kind)
        for index, name in enumerate(names):
            if seen.setdefault(name, kind) != kind:
                raise (place / kind / index).error(f"{quoted(name)} is already {seen[name]}")


def check_sliceable(name: str, features: Features | None, place: Place) -> None:
    """Any logged input can slice the rows, listed or not; but a near miss of a listed one is a slip."""
    if not features:
        return
    if name in features.vector:
        raise place.error(f"{quoted(name)} is a vector, and this needs one value a row")
    listed = features.numeric + features.categorical
    if name not in listed and name not in RECORD_FIELDS and _is_slip(name, listed):
        raise place.error(
            f"{quoted(name)} is not among the features; {nearest(name, listed)} "
            "(If it is another input, list it under features.)"
        )


def _is_slip(name: str, listed: Sequence[str]) -> bool:
    return bool(difflib.get_close_matches(name[:200].lower(), map(str.lower, listed), n=1, cutoff=0.75))
