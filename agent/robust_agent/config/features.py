"""The inputs that a model lists, by kind."""

import difflib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import msgspec

from robust_agent.config.document import Place, Section, check_distinct
from robust_agent.config.source import nearest, quoted
from robust_agent.features import FEATURE_TYPES, FeatureType
from robust_agent.values.columns import RECORD_FIELDS
from robust_agent.values.segments import inputs_of

Names = tuple[str, ...]


class _Features(Section, frozen=True, omit_defaults=True):
    """Fingerprints name what is stored, and must outlive a new kind. So a later kind is left out where it is
    empty, while these three, having factories, are written even then.
    """

    numeric: Names = msgspec.field(default_factory=lambda: ())
    categorical: Names = msgspec.field(default_factory=lambda: ())
    vector: Names = msgspec.field(default_factory=lambda: ())

    @classmethod
    def of(cls, kinds: Mapping[str, str]) -> Self:
        """From each input's kind. Those of no known kind are left out."""
        return cls(*(tuple(name for name in kinds if kinds[name] == kind) for kind in FEATURE_TYPES))

    @property
    def by_kind(self) -> dict[str, Names]:
        return msgspec.structs.asdict(self)

    @property
    def kinds(self) -> dict[str, FeatureType]:
        return {name: FEATURE_TYPES[kind] for kind, names in self.by_kind.items() for name in names}

    @property
    def names(self) -> Names:
        return sum(self.by_kind.values(), ())

    @property
    def scalars(self) -> Names:
        return sum((names for kind, names in self.by_kind.items() if FEATURE_TYPES[kind].scalar), ())


if TYPE_CHECKING:
    Features = _Features
else:
    _LATER = [(kind, Names, ()) for kind in FEATURE_TYPES if kind not in _Features.__struct_fields__]
    Features = msgspec.defstruct("Features", _LATER, bases=(_Features,), module=__name__)


def check_features(features: Features, place: Place) -> None:
    seen: dict[str, str] = {}
    for kind, names in features.by_kind.items():
        check_distinct(names, place / kind)
        for index, name in enumerate(names):
            if seen.setdefault(name, kind) != kind:
                raise (place / kind / index).error(f"{quoted(name)} is already {seen[name]}")


def check_sliceable(segment: str, features: Features | None, place: Place) -> None:
    if not segment.strip():
        raise place.error("needs the name of an input")
    for name in [segment] if features and segment in features.names else inputs_of(segment):
        _check_one_input(name, features, place)


def _check_one_input(name: str, features: Features | None, place: Place) -> None:
    """Any logged input can slice the rows, listed or not; but a near miss of a listed one is a slip."""
    if not features:
        return
    listed = features.scalars
    if name in features.names and name not in listed:
        raise place.error(f"{quoted(name)} is a {features.kinds[name].name}, and this needs one value a row")
    if name not in listed and name not in RECORD_FIELDS and _is_slip(name, listed):
        raise place.error(
            f"{quoted(name)} is not among the features; {nearest(name, listed)} "
            "(If it is another input, list it under features.)"
        )


def _is_slip(name: str, listed: Sequence[str]) -> bool:
    return bool(difflib.get_close_matches(name[:200].lower(), map(str.lower, listed), n=1, cutoff=0.75))
