"""Reads a YAML file into a msgspec Struct, and remembers where each value was written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Generic, Literal, NewType, TypeVar, Union, get_args, get_origin

import msgspec
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from robust_agent.config.source import MAX_DEPTH, Keys, error_at, nearest, quoted, read_tree
from robust_agent.core.errors import ConfigError, UserError
from robust_agent.core.times import parse_span
from robust_agent.values.segments import CROSS
from robust_agent.values.spelling import storable

T = TypeVar("T", bound=msgspec.Struct)

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHAPES = {
    ScalarNode: "a single value",
    SequenceNode: "a list",
    MappingNode: "a mapping (`key: value`, with a space after the colon)",
}


class Span(int):
    """Microseconds, written like `30s` or `7d`."""


Inputs = NewType("Inputs", str)
"""One input's name, or a list of several, which is read as the name of their combination."""


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True)
class Place:
    """A value's position in a document. `place / key` is that of a value within it."""

    path: Path
    lines: dict[Keys, int]
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.path, self.lines, (*self.keys, key))

    def error(self, message: str) -> ConfigError:
        """A value that was left out is blamed on the line of the section that lacks it."""
        sections = (self.keys[:length] for length in range(len(self.keys), 0, -1))
        line = next((self.lines[keys] for keys in sections if keys in self.lines), None)
        return error_at(self.path, line, self.keys, message)


@dataclass(frozen=True)
class Document(Generic[T]):
    value: T
    place: Place
    """For the checks that types cannot express: `raise (document.place / "arms").error("...")`."""


def read_document(path: Path, shape: type[T]) -> Document[T]:
    """Fields may be Structs, dicts, tuples, literals, `Span`, str, int, float, bool and unions of them."""
    place = Place(path, {})
    return Document(_convert(read_tree(path), shape, place), place)


def _convert(node: Node, kind: Any, place: Place) -> Any:
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if NoneType in options and _is_null(node):
        return None
    if Inputs in options and isinstance(node, SequenceNode):
        check_distinct(names := _convert(node, tuple[str, ...], place), place)
        return CROSS.join(names)
    by_shape = {
        _shape(option): option for option in reversed(options) if option not in (NoneType, msgspec.UnsetType)
    }
    if isinstance(node, ScalarNode) and ScalarNode not in by_shape and SequenceNode in by_shape:
        node = SequenceNode("", [node], node.start_mark)
    if type(node) not in by_shape:
        expected = " or ".join(_SHAPES[shape] for shape in by_shape)
        found = quoted(node.value) if isinstance(node, ScalarNode) else _SHAPES[type(node)].split(" (")[0]
        raise place.error(f"expected {expected}, not {found}")
    kind = by_shape[type(node)]
    if isinstance(node, ScalarNode):
        return _scalar(node.value, kind, place)
    if isinstance(node, SequenceNode):
        place.lines.update(((*place.keys, i), item.start_mark.line + 1) for i, item in enumerate(node.value))
        return get_origin(kind)(
            _convert(item, get_args(kind)[0], place / i) for i, item in enumerate(node.value)
        )
    entries = _entries(node, place)
    if get_origin(kind) is dict:
        return {key: _convert(value, get_args(kind)[1], place / key) for key, value in entries.items()}
    return _struct(entries, kind, place)


def _shape(kind: Any) -> type[Node]:
    if get_origin(kind) in (tuple, list):
        return SequenceNode
    return MappingNode if get_origin(kind) is dict or hasattr(kind, "__struct_fields__") else ScalarNode


def _is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in ("", "~", "null")


def _entries(node: Node, place: Place, depth: int = 0) -> dict[str, Node]:
    """A mapping's own entries, over those that it merges in with `<<`."""
    if not isinstance(node, MappingNode) or depth > MAX_DEPTH:
        raise place.error(f"`<<` takes mappings, at most {MAX_DEPTH} deep")
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    lines: dict[Keys, int] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise place.error("a key must be a single value")
        keys, line = (*place.keys, key.value), key.start_mark.line + 1
        if key.value == "<<":
            for other in value.value if isinstance(value, SequenceNode) else [value]:
                merged = _entries(other, place, depth + 1) | merged
        elif keys in lines:
            raise error_at(place.path, line, keys, f"is given twice (first on line {lines[keys]})")
        else:
            own[key.value], lines[keys] = value, line
    place.lines.update(lines)
    return merged | own


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _struct(entries: dict[str, Node], kind: type[T], place: Place) -> T:
    fields = _fields(kind)
    for key in entries:
        if key not in fields:
            hint = "put a space after the colon" if ":" in key else nearest(key, fields)
            raise (place / key).error(f"unknown key; {hint}")
    given = {key: node for key, node in entries.items() if not _is_null(node)}
    for key, field in fields.items():
        if field.required and key not in given:
            raise (place / key).error("is required")
    return kind(**{fields[key].name: _convert(given[key], fields[key].type, place / key) for key in given})


def _scalar(text: str, kind: Any, place: Place) -> Any:
    if kind is Span:
        return read_span(text, place)
    if kind in (int, float):
        return read_number(text, kind, place)
    if kind in (str, Inputs):
        return storable(text)
    choices = _FLAGS if kind is bool else {str(choice).lower(): choice for choice in get_args(kind)}
    if kind is not bool and get_origin(kind) is not Literal:
        raise TypeError(f"a document cannot hold {kind}")
    if text.lower() not in choices:
        raise place.error(f"{quoted(text)} is not allowed here; {nearest(text, choices)}")
    return choices[text.lower()]


def read_span(text: str, place: Place) -> Span:
    try:
        return Span(parse_span(text))
    except UserError as error:
        raise place.error(str(error)) from None


def read_number(text: str, kind: type[int] | type[float], place: Place) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        example = "1000" if kind is int else "0.8, with a point and no % sign"
        raise place.error(f"{quoted(text)} is not a number; write it like {example}")
    if kind is int and not number.is_integer():
        raise place.error(f"{quoted(text)} is not a whole number")
    return int(text) if kind is int and text.isdecimal() else kind(number)


def check_distinct(names: Sequence[str], place: Place) -> None:
    seen = set()
    for index, name in enumerate(names):
        if not name.strip():
            raise (place / index).error("is empty")
        if name in seen:
            raise (place / index).error(f"{quoted(name)} is given twice")
        seen.add(name)
