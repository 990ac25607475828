"""The named parts of rows and objects, read without importing the library that they came from."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import msgspec

from robust_collectors.wire import MOST_VALUES

SIMPLE = frozenset((str, int, float, bool, type(None)))
_CONTAINERS = (dict, list, tuple)


class Name(str):
    """A field that goes by other names too, in a request or in the code."""

    aliases: tuple[str, ...] = ()


class Row:
    """A row of a frame within the inputs. It is sent as an array's row is, and has names for privacy."""

    def __init__(self, names: Sequence[Any], values: Iterable[Any]) -> None:
        self._fields, self._values = names, values

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def tolist(self) -> list[Any]:
        return list(self._values)


def column_names(table: Any) -> list[Any] | None:
    """Of a frame or a structured array."""
    kind = type(table)
    if kind.__module__.startswith("numpy"):
        return list(table.dtype.names or ()) or None
    if hasattr(kind, "columns") and hasattr(kind, "__len__") and not hasattr(kind, "_fields"):
        return list(table.column_names if hasattr(kind, "column_names") else table.columns)
    return None


def are_places(names: Sequence[Any]) -> bool:
    """pandas numbers the columns of a frame that has no names."""
    return list(names) == list(range(len(names)))


def fields(value: Any) -> dict[Any, Any] | None:
    """One level of a mapping or an object, or None if its parts have no names."""
    kind: Any = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    if hasattr(kind, "model_dump") or (hasattr(kind, "__fields__") and hasattr(kind, "dict")):
        return _dumped(value)
    if names := _attributes(kind):
        found = ((name, getattr(value, attribute, msgspec.UNSET)) for name, attribute in names)
        return {name: item for name, item in found if item is not msgspec.UNSET} | _tag(value)
    if hasattr(value, "_fields"):
        return None if are_places(value._fields) else dict(zip(value._fields, value, strict=True))
    if hasattr(kind, "iloc") and value.ndim == 1 and len(value) <= MOST_VALUES:
        index = value.index.tolist()
        return None if are_places(index) else dict(zip(index, value.tolist(), strict=True))
    if isinstance(value, Sequence) and hasattr(kind, "keys"):  # a database's row
        return dict(value)
    return None


def _tag(value: Any) -> dict[str, Any]:
    config = getattr(value, "__struct_config__", None)
    return {config.tag_field: config.tag} if config and config.tag_field else {}


@lru_cache(maxsize=256)
def _attributes(kind: Any) -> list[tuple[str, str]]:
    """Each field's name as msgspec would send it, and its attribute."""
    if hasattr(kind, "__struct_fields__"):
        pairs = zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True)
        return [(_name(name, attribute), attribute) for name, attribute in pairs]
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        return [(field.name, field.name) for field in dataclasses.fields(kind)]
    return [(it.name, it.name) for it in getattr(kind, "__attrs_attrs__", ()) if not it.name.startswith("_")]


def _name(name: str, *aliases: Any) -> str:
    others = tuple(alias for alias in aliases if isinstance(alias, str) and alias != name)
    if not others:
        return name
    known = Name(name)
    known.aliases = others
    return known


@lru_cache(maxsize=256)
def _aliased(kind: Any) -> dict[str, tuple[str, str]]:
    """As `_attributes`, under each name that a pydantic model's dump may use."""
    found: dict[str, tuple[str, str]] = {}
    for attribute, field in getattr(
        kind, "model_fields" if hasattr(kind, "model_fields") else "__fields__", {}
    ).items():
        given = getattr(field, "validation_alias", None)
        names = [
            attribute,
            field.alias,
            getattr(field, "serialization_alias", None),
            *getattr(given, "choices", [given]),
        ]
        found |= {name: (_name(name, *names), attribute) for name in names if isinstance(name, str)}
    return found


def _dumped(model: Any) -> dict[Any, Any] | None:
    dump = model.model_dump() if hasattr(model, "model_dump") else model.dict()
    return _with_names(dump, model) if isinstance(dump, dict) else None


def _with_names(dump: Any, given: Any) -> Any:
    """pydantic's dump, which honours the model's exclusions, with the names that it loses put back."""
    if not isinstance(dump, _CONTAINERS):
        return given if isinstance(dump, (Set, deque)) else dump
    if getattr(type(given), "__pydantic_root_model__", False):
        given = given.root
    if isinstance(dump, dict):
        if isinstance(given, Mapping):
            keys = {key: key for key in given}
            return {keys.get(key, key): _with_names(item, given.get(key)) for key, item in dump.items()}
        known, named = _aliased(given.__class__), {}
        for key, item in dump.items():
            name, attribute = known.get(key, (key, str(key)))
            named[name] = item if type(item) in SIMPLE else _with_names(item, getattr(given, attribute, None))
        return named
    if not isinstance(given, Sequence) or len(given) != len(dump):
        return dump
    items = list(map(_with_names, dump, given))
    return given._make(items) if hasattr(given, "_make") else items
