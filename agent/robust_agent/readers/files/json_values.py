"""JSON Lines and JSON documents as Python values, each with its line."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.chunk import BrokenLine, broken_line
from robust_agent.readers.files.header import record_fields
from robust_agent.readers.files.text import NOT_UTF8, Block
from robust_agent.readers.serving.decoding import MAX_BODY, MEGABYTE, decode_json, decode_json_at

CUT_SHORT = "the JSON is cut short here"

_GAP = re.compile(r"[\s,]*")
_WRAPPERS = ("records", "data", "rows", "items", "results", "predictions", "outcomes")


@dataclass
class Values:
    values: list[object] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    broken: list[BrokenLine] = field(default_factory=list)

    def add(self, values: list[Any], line: int) -> None:
        self.values += values
        self.lines += [line] * len(values)


def decode_lines(block: Block) -> Values:
    found = Values()
    for line, text in enumerate(block.lines(), block.first_line):
        if not text or text.isspace():
            continue
        try:
            # Joined files bring their byte-order marks, and lines cut from an array their commas.
            found.values.append(decode_json(text.strip("\ufeff, ")))
            found.lines.append(line)
        except LimitError as error:
            raise LimitError(f"line {line}: {error}") from None
        except ValueError as error:
            found.broken.append(broken_line(line, _why_broken(error), text))
    return found


def decode_whole(data: bytes) -> list[object]:
    try:
        return _records_in(decode_json(data))
    except LimitError:
        raise
    except UnicodeDecodeError:
        raise UserError(NOT_UTF8) from None
    except ValueError as error:
        raise _not_json(getattr(error, "lineno", 1), error) from None


def _why_broken(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "not valid JSON: a number has too many digits"


def decode_document(stretches: Iterable[str], longest: int | None = None) -> Iterator[Values]:
    """Arrays and objects, laid out in any way. An array is read an item at a time."""
    scanner = _Scanner(longest or MAX_BODY)
    waiting = ""
    for stretch in stretches:
        waiting += stretch
        # An unfinished value is parsed again from its start, so wait until the text has doubled.
        if len(waiting) >= min(scanner.unfinished, scanner.longest - scanner.unfinished):
            yield scanner.feed(waiting, last=False)
            waiting = ""
    yield scanner.feed(waiting, last=True)


class _Scanner:
    def __init__(self, longest: int) -> None:
        self.longest = longest
        self._text = ""
        self._line = 1
        self._in_array = False

    @property
    def unfinished(self) -> int:
        return len(self._text)

    def feed(self, stretch: str, *, last: bool) -> Values:
        text, found, done = self._text + stretch, Values(), 0
        while (start := _skip_gap(text, done)) < len(text):
            line = self._line + text.count("\n", done, start)
            if text[start] == ("]" if self._in_array else "["):
                self._in_array, end = not self._in_array, start + 1
            else:
                try:
                    value, end = decode_json_at(text, start)
                except json.JSONDecodeError as error:
                    self._refuse_unless_unfinished(error, start, line)
                    break
                except ValueError as error:
                    raise error if isinstance(error, LimitError) else _not_json(line, error) from None
                found.add([value] if self._in_array else _records_in(value), line)
            done, self._line = end, line + text.count("\n", start, end)
        self._text = text[done:]
        if last and (self._in_array or start < len(text)):
            line = self._line + text.count("\n", done, start) if start < len(text) else self._line
            found.broken.append(broken_line(line, CUT_SHORT, text[start:]))
        return found

    def _refuse_unless_unfinished(self, error: json.JSONDecodeError, start: int, line: int) -> None:
        """In a document there is no telling where the next good record starts."""
        if not error.msg.startswith("Unterminated") and error.doc.find("}", error.pos) >= 0:
            raise _not_json(line + error.doc.count("\n", start, error.pos), error) from None
        if len(error.doc) - start > self.longest:
            raise LimitError(
                f"line {line}: one JSON value is over {self.longest // MEGABYTE} MB; use JSON Lines"
            )


def _skip_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _not_json(line: int, error: ValueError) -> UserError:
    return UserError(f"line {line} is {_why_broken(error)}")


def _records_in(document: object) -> list[Any]:
    """The records of a whole document: an array, one record, or a table in one of pandas' layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names, parts = list(document), list(document.values())
    if record_fields(names):
        return _from_columns(names, parts) or [document]
    columns, rows = document.get("columns"), document.get("data")
    if _list_of(str, columns) and _list_of(list, rows):
        header, cells = document["columns"], document["data"]
        return [dict(zip(header, row, strict=True)) if len(row) == len(header) else row for row in cells]
    wrapped = [document[name] for name in _WRAPPERS if _list_of(dict, document.get(name))]
    return wrapped[0] if len(wrapped) == 1 else _from_columns(names, parts) or [document]


def _from_columns(names: list[str], columns: list[Any]) -> list[dict[str, Any]]:
    if len(columns) > 1 and _list_of(dict, columns) and all(c.keys() == columns[0].keys() for c in columns):
        columns = [[column[key] for key in columns[0]] for column in columns]
    # One record of labels can hold nothing but lists too, yet never under these names.
    elif not ({"id", "timestamp", "score"} & set(names) and _list_of(list, columns)):
        return []
    if len(set(map(len, columns))) > 1:
        return []
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
