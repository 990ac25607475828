"""Objects among the columns. They are stored whole, and their entries are read by name: `input.age`.

Only the entries that are asked for become columns, so a map with ever new keys costs nothing.
"""

import ast
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from robust_agent.records.frames import typed_columns
from robust_agent.values.cells import sample
from robust_agent.values.limits import MAX_ENTRIES, MAX_NESTING
from robust_agent.values.spelling import fold, storable

_SAMPLED = 2_000
_USUAL_SHARE = 0.05
"""A key that fewer objects have is taken for data, as in a map of word counts."""


def holds_objects(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return any(map(_as_object, sample(column, 16).str.strip_chars()))
    inner = column.dtype.inner if isinstance(column.dtype, pl.List | pl.Array) else column.dtype
    return isinstance(inner, pl.Struct)


def roots(names: Iterable[str]) -> set[str]:
    """The folded names of the objects that the names may lie in."""
    return {fold(name[:place]) for name in names for place, mark in enumerate(name) if mark == "."}


def named_entries(columns: dict[str, pl.Series], names: Collection[str]) -> dict[str, pl.Series]:
    """The entries with these names, whatever their letter case."""
    within = roots(names)
    wanted = set(map(fold, names)) if within else set()
    found: dict[str, pl.Series] = {}
    level = {name: column for name, column in columns.items() if within and fold(name) in within}
    while level:
        entries = {
            path: entry
            for name, column in level.items()
            for path, entry in _entries(name, column, wanted | within)
        }
        found |= {path: entry for path, entry in entries.items() if fold(path) in wanted}
        level = {path: entry for path, entry in entries.items() if fold(path) in within}
    return found


def usual_entries(columns: dict[str, pl.Series]) -> tuple[list[str], dict[str, bool]]:
    """The names of the entries worth watching; and for each object, whether they are all that it has."""
    names: list[str] = []
    whole: dict[str, bool] = {}
    level = {name: sample(column, _SAMPLED) for name, column in columns.items() if holds_objects(column)}
    for _ in range(MAX_NESTING):
        deeper = {}
        for name, column in level.items():
            objects = _objects(column)
            counts = Counter(chain.from_iterable(objects))
            least = max(min(2, len(objects)), _USUAL_SHARE * len(objects))
            usual = {key for key, count in counts.most_common(MAX_ENTRIES - len(names)) if count >= least}
            whole[name] = len(usual) == len(counts) > 0
            for path, entry in _columns(name, objects, [key for key in counts if key in usual]):
                if holds_objects(entry):
                    deeper[path] = entry.drop_nulls()
                else:
                    names.append(path)
        level = deeper
    return names, whole | dict.fromkeys(level, False)


def _entries(name: str, column: pl.Series, wanted: set[str]) -> Iterator[tuple[str, pl.Series]]:
    if isinstance(column.dtype, pl.Struct):
        entries = ((_path(name, entry.name), entry) for entry in column.struct.unnest())
        yield from ((path, entry.alias(path)) for path, entry in entries if fold(path) in wanted)
    elif column.dtype == pl.String or holds_objects(column):
        objects = _objects(column)
        keys = dict.fromkeys(chain.from_iterable(objects))
        yield from _columns(name, objects, [key for key in keys if fold(_path(name, key)) in wanted])


def _columns(name: str, objects: list[dict[Any, Any]], keys: list[Any]) -> Iterator[tuple[str, pl.Series]]:
    cells = {_path(name, key): [entries.get(key) for entries in objects] for key in keys}
    return ((path, column.alias(path)) for path, column in typed_columns(cells, {}).items())


def _path(name: str, key: object) -> str:
    return f"{name.strip()}.{storable(str(key)).strip()}"


def _objects(column: pl.Series) -> list[dict[Any, Any]]:
    return list(map(_as_object, column.to_list()))


def _as_object(value: Any) -> dict[Any, Any]:
    """Empty for anything but an object, or a list of one. pandas saves a dict as Python prints it."""
    if isinstance(value, str) and "{" in value[:8]:
        text = value
        for decode in (msgspec.json.decode, json.loads, _literal):
            try:
                value = decode(text)
                break
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, dict) else {}


def _literal(text: str) -> object:
    tree = ast.parse(text.strip(), mode="eval")
    for node in ast.walk(tree) if "nan" in text else ():
        if isinstance(node, ast.Dict):
            node.values = [ast.Constant(None) if getattr(v, "id", "") == "nan" else v for v in node.values]
    return ast.literal_eval(tree)
