"""Inputs that must not leave the process as they are."""

import math
import struct
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, Literal

from robust_collectors.notices import Notices
from robust_collectors.objects import SIMPLE, Row, column_names, fields
from robust_collectors.values import as_sent, key_text, placeholder, plain, to_list
from robust_collectors.wire import MOST_VALUES

Path = tuple[str, ...]
Rule = Literal["leave_out", "hashed"]

_ROOT = ("features",)
_NAMES, _VALUES = (
    ("columns", "names", "fields", "name", "key"),
    ("data", "ndarray", "tensor", "values", "value"),
)
"""Where pandas, MLflow, Seldon, the Open Inference Protocol and others list names apart from their values."""
_SEQUENCES = (list, tuple, set, frozenset)
_LEAVES = SIMPLE | {bytes, Decimal, datetime, timedelta}
"""Every other type is opened, until only these are left."""


def hash_input(value: Any, key: str | bytes) -> str | None:
    """What a collector sends for a hashed input. Apply it to the reference's column.

    >>> hash_input(17, "key") == hash_input(17.0, "key") == hash_input("17", "key")
    True
    """
    import hmac

    if isinstance(value, Decimal):
        value = None if value.is_nan() else int(value) if value.is_finite() and value == int(value) else value
    value = as_sent(value)
    if value is None or value != value:  # missing stays missing
        return None
    text = key_text(_unwidened(value) if type(value) is float else value)
    secret = key.encode(errors="surrogateescape") if isinstance(key, str) else key
    digest = hmac.digest(secret, text.encode(errors="replace"), "sha256")
    return "h" + digest.hex()[:24]  # the letter keeps it from being read as a number


def _unwidened(number: float) -> float:
    """A float32's 0.1 arrives as 0.10000000149."""

    def narrowed(wide: float) -> float:
        return float(struct.unpack("f", struct.pack("f", wide))[0])

    if number.is_integer() or math.isinf(number) or narrowed(number) != number:
        return number
    return next(short for digits in range(9) if narrowed(short := float(f"{number:.{digits}e}")) == number)


class Privacy:
    """Follows a value down to its last parts before it is encoded, since encoding loses some names."""

    def __init__(
        self, leave_out: Iterable[Any], hashed: Iterable[Any], key: str | bytes | None, notices: Notices
    ) -> None:
        self._rules: dict[Rule, set[Path]] = {"leave_out": _paths(leave_out), "hashed": _paths(hashed)}
        self._key, self._notices = key or b"", notices
        if self._rules["hashed"]:
            if not key or not isinstance(key, (str, bytes)):
                raise ValueError("hashed inputs need a secret hash_key: without one, anyone can hash a guess")
            hash_input("", key)  # so that no request waits for an import
        self._longest = max((len(path) for paths in self._rules.values() for path in paths), default=1)
        self._judged = lru_cache(maxsize=MOST_VALUES, typed=True)(self._judge)

    def __bool__(self) -> bool:
        return any(self._rules.values())

    def covers(self, name: Any, path: Path = _ROOT) -> bool:
        return bool(self._judged(path, name, ())[0])

    def apply(self, features: Any) -> Any:
        if not isinstance(features, dict):
            if features is not None:
                self._notices.add("unnamed", "inputs without names are all left out; give feature_names")
            return None
        return self._entries(self._paired(features, _ROOT).items(), _ROOT)[0]

    def screen(self, value: Any, path: Path = _ROOT) -> Any:
        """The value itself if nothing in it is private, and its type's name if that cannot be told."""
        if type(value) in SIMPLE:
            return value
        try:
            return self._screen(value, path)
        except Exception:  # a loop, say
            return placeholder(value)

    def _screen(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind in _LEAVES or (kind.__module__ == "numpy" and not hasattr(value, "__len__")):
            return value
        name = getattr(value, "name", None) if hasattr(value, "to_frame") else None
        if name is not None and self.covers(name, path):
            return self._entries([(name, value)], path)[0]  # a private column, whatever it is filed under
        turned = hasattr(value, "iloc") and any(
            type(row) is str and self.covers(row, path) for row in value.index
        )
        parts = value.to_dict() if turned else _opened(value)  # a frame whose rows have the inputs' names
        if type(parts) is dict:
            screened, changed = self._entries(self._paired(parts, path).items(), path)
            return screened if changed else value
        if type(parts) not in _SEQUENCES:
            inner = self._screen(parts, path)
            return value if inner is parts else inner
        if SIMPLE.issuperset(map(type, parts)):
            return value
        items: list[Any] = []
        changed = False
        for item in parts:
            if type(item) in (tuple, list) and len(item) == 2 and type(item[0]) is str:  # Arrow's maps
                pair, private = self._entries([item], path)
                items += pair.items()
            else:
                items.append(self._screen(item, path))
                private = items[-1] is not item
            changed |= private
        return items if changed else value

    def _paired(self, body: dict[Any, Any], path: Path) -> dict[Any, Any]:
        """A request that lists a private name apart from its values gets them side by side."""
        for key in (key for key in _NAMES if key in body):
            alone = type(body[key]) is str
            names = [body[key]] if alone else _opened(body[key])
            if type(names) in _SEQUENCES and any(
                type(name) is str and self.covers(name, path) for name in names
            ):
                listed = {
                    key: [{names[0]: body[key]}] if alone else _rows(names, body[key])
                    for key in _VALUES
                    if key in body
                }
                body = {**body, **listed}
        return body

    def _entries(self, entries: Iterable[Any], path: Path) -> tuple[dict[Any, Any], bool]:
        """What may be sent of them, and whether that differs from what was given."""
        screened, changed = {}, False
        screen = self.screen if path is _ROOT else self._screen
        for name, item in entries:
            if type(name) is str:
                rule, within = self._judged(path, name, ())
            else:
                rule, within = self._judged(path, name, getattr(name, "aliases", ()))
                if (safe := screen(name, path)) is not name:
                    name, changed = key_text(safe), True
            if rule:
                changed = True
                if rule == "hashed":
                    screened[name] = hash_input(item, self._key)
            elif type(item) in SIMPLE:
                screened[name] = item
            else:
                screened[name] = safe = screen(item, within)
                changed |= safe is not item
        return screened, changed

    def _judge(self, path: Path, name: Any, aliases: tuple[str, ...]) -> tuple[Rule | None, Path]:
        """A rule may start at any depth, so `name` covers `customer.name`, nested or flat."""
        paths = [path + _path(each) for each in (name, *aliases)]
        runs = {
            whole[start:end]
            for whole in paths
            for end in range(len(path) + 1, len(whole) + 1)
            for start in range(max(end - self._longest, 0), end)
        }
        rule = next((rule for rule, private in self._rules.items() if not runs.isdisjoint(private)), None)
        return rule, paths[0][-self._longest :]


def _opened(value: Any) -> Any:
    """A dict if its parts have names, a sequence if they have none, and otherwise what would be sent."""
    if type(value) is dict or type(value) in _SEQUENCES:
        return value
    if isinstance(value, Enum):
        return value.value
    if names := column_names(value):
        if math.prod(value.shape) > MOST_VALUES:
            return placeholder(value)
        rows = [Row(names, row) for row in to_list(value)]
        return rows[0] if len(rows) == 1 else rows
    if (named := fields(value)) is not None:
        return named
    if isinstance(value, _SEQUENCES):
        return list(value)
    converted = plain(value)
    return as_sent(value) if type(converted) is str else converted  # msgspec has types of its own


def _rows(names: Any, values: Any) -> Any:
    """Each row's values under their names. Values that do not line up with the names are left out."""
    opened = _opened(values)
    rows = _opened(opened.get("values")) if type(opened) is dict else opened  # Seldon's tensor
    if type(rows) not in _SEQUENCES:
        return placeholder(values)
    if any(type(row) is dict or isinstance(row, Row) for row in rows):
        return rows
    cells = [cell for row in rows for cell in (row if type(row) in _SEQUENCES else [row])]
    if len(cells) % len(names):
        return placeholder(values)
    return [
        dict(zip(map(str, names), row, strict=True)) for row in zip(*[iter(cells)] * len(names), strict=True)
    ]


def _paths(names: Iterable[Any]) -> set[Path]:
    """One text with commas, as from an environment variable, is taken both whole and in parts."""
    return {_path(part) for name in names for part in (name, *key_text(name).split(",")) if part != ""}


def _path(name: Any) -> Path:
    """A tuple is a column of several levels."""
    text = ".".join(map(key_text, name)) if type(name) is tuple else key_text(name)
    return tuple(part.strip() for part in text.casefold().split("."))
