"""A YAML file as a tree of nodes, and errors that point into it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import yaml

from robust_agent.core.errors import ConfigError
from robust_agent.values.spelling import closest

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 500_000
"""Counted with every alias expanded."""

Keys: TypeAlias = tuple[str | int, ...]

# The base loader gives every scalar as text, so that `no` and `01` stay as written.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PASSWORD = re.compile(r"(?<=://)[^\s:/]*:.*(?=@)|(?<=password=)\S+", re.IGNORECASE)


def error_at(path: Path, line: int | None, keys: Keys, message: str) -> ConfigError:
    where = f"{path}, line {line}" if line else str(path)
    steps = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
    return ConfigError(_PASSWORD.sub("***", ": ".join(filter(None, (where, steps, message)))))


def quoted(text: str) -> str:
    """The user's text for a message. Passwords go first, or shortening could leave half of one."""
    text = _PASSWORD.sub("***", text)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def nearest(word: str, valid: Iterable[str]) -> str:
    """The end of a message: the likeliest of the valid names, or else a list of them."""
    names = list(valid)
    if close := closest(word, names):
        return f"did you mean {close!r}?"
    return "choose from: " + ", ".join(names[:60]) + (", ..." if len(names) > 60 else "")


def read_tree(path: Path) -> yaml.Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise error_at(path, None, (), f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise error_at(path, None, (), f"is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        _check_size(path, data)
        tree: yaml.Node | None = yaml.compose(data, _LOADER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, data, error) from None
    except yaml.YAMLError:
        raise error_at(path, None, (), "is not text that YAML allows; save it as UTF-8") from None
    if tree is None:
        raise error_at(path, None, (), "is empty")
    return tree


def _check_size(path: Path, data: bytes) -> None:
    """Refuse deep nesting and runaway aliases from the flat events, before any tree is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            if event.anchor:
                sizes[event.anchor] = MAX_VALUES  # an alias to it from within would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        line = event.start_mark.line + 1 if event.start_mark else None
        if len(opened) > MAX_DEPTH:
            raise error_at(path, line, (), f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if total > MAX_VALUES:
            raise error_at(path, line, (), f"holds over {MAX_VALUES:,} values once its aliases are expanded")


def _syntax_error(path: Path, data: bytes, error: yaml.MarkedYAMLError) -> ConfigError:
    """PyYAML's own message quotes the line, which may hold a password."""
    line = error.problem_mark.line if error.problem_mark else 0
    text = b"".join(data.splitlines()[line : line + 1])
    if re.match(rb" *\t", text):
        return error_at(path, line + 1, (), "is indented with a tab; YAML needs spaces")
    if stray := re.search(rb"(?m)(?:^ *|:)\xc2\xa0", data):
        line = data.count(b"\n", 0, stray.start())
        return error_at(path, line + 1, (), "has a no-break space where YAML needs a plain one")
    message = f"is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context}, from line {error.context_mark.line + 1})"
    if re.search(rb": +[%@`*]", text):
        message += "; put a value that starts with a symbol in quotes"
    return error_at(path, line + 1, (), message)
