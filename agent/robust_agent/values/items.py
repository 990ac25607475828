"""Ranked and graded items, in any spelling.

They are stored as JSON, in the order given: a list of texts, or `{item: grade}`. A quote within an item is
written \\u0022, so that stored text can be split at its quotes without being parsed.
"""

import ast
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags
from robust_agent.values.answers import NO_ANSWER, split_labels
from robust_agent.values.cells import as_text, category_text, decoded, distinct, only, present, texts
from robust_agent.values.limits import MAX_CATEGORY_CHARS, MAX_VECTOR_WIDTH
from robust_agent.values.problems import Problems, shown

_ITEM_KEYS = ("id", "item", "item_id", "doc_id", "docid", "document_id", "corpus_id", "_id", "key")
_GRADE_KEYS = ("grade", "relevance", "rel", "value", "rating", "score")
_LARGEST_GRADE = 1e100
_PRINTED = re.compile(r"""\bnp\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")
_ARRAY = re.compile(r"(?:array|tensor)\((\[.*\])[^\]]*\)", re.DOTALL)

_INTEGER = r"(?:0|-?[1-9][0-9]{0,19})"
_SIGN = r"""[!-~&&[^"'\\]]"""
_REST = rf"(?:(?: |{_SIGN})*{_SIGN})?"
_STARTS = (
    rf"[{_SIGN}&&[^-0-9.:nNTF]]",
    rf"[nNTF](?:[{_SIGN}&&[^aArR]]|{_SIGN}{{5}})",
    rf"[0-9][-+0-9.eE]*[{_SIGN}&&[^-+0-9.eE]]",
)
_WORD = rf"(?:(?:{'|'.join(_STARTS)}){_REST}|[0-9]+)"
"""ASCII that needs no escapes, and that `category_text` leaves as it is: not `1.0`, `nan` or `True`."""
_GRADE = r"(?:0|[1-9][0-9]{0,8})(?:\.0|\.[0-9]?[1-9])?"


def _listing(entry: str, brackets: str, space: str) -> str:
    return rf"^\{brackets[0]}{entry}(?:,{space}{entry})*\{brackets[1]}$"


_LISTS = [
    (_listing(f'"{_WORD}"', "[]", ""), {}),
    (_listing(_INTEGER, "[]", " ?"), {"[": '["', ",": '","', " ": "", "]": '"]'}),
    (_listing(f'"{_WORD}"', "[]", " "), {'", "': '","'}),
    (_listing(f"'{_WORD}'", "[]", " "), {"', '": '","', "'": '"'}),
]
"""Usual spellings, and the replacements that make each the stored one."""
_GRADES = [
    (_listing(f'"{_WORD}":{_GRADE}', "{}", ""), {}),
    (_listing(f'"{_WORD}": {_GRADE}', "{}", " "), {'": ': '":', ', "': ',"'}),
    (_listing(f"'{_WORD}': {_GRADE}", "{}", " "), {"': ": '":', ", '": ',"', "'": '"'}),
]

_item_text = lru_cache(1 << 16)(category_text)


class _Unreadable(ValueError):
    """Its text finishes a sentence that starts with the value."""


def read_items(column: pl.Series, problems: Problems, *, graded: bool) -> pl.Series:
    """The text to store: of items in the order shown, or if `graded` of the relevant ones in any order."""
    text = as_text(column)
    plain, odd = _plainly_spelled(text, _LISTS + _GRADES * graded)
    if not odd.any():
        return plain
    found = distinct(only(odd, text))
    stored: list[str | None] = [None] * len(found.values)
    causes = stored.copy()
    for place, cell in enumerate(found.values):
        try:
            stored[place] = _stored(cell, graded)
        except _Unreadable as error:
            causes[place] = str(error)
    problems.blame_values(column, found, causes)
    return texts(found, stored).zip_with(pl.Series(odd), plain)


def _plainly_spelled(text: pl.Series, spellings: list[tuple[str, dict[str, str]]]) -> tuple[pl.Series, Flags]:
    """What `_stored` gives, many times as fast; and the rows that are left for it."""
    plain, left = text, present(text) & text.ne_missing("[]").to_numpy()
    doubtful = np.zeros(len(text), bool)
    if (long := (text.str.len_bytes() > MAX_CATEGORY_CHARS).fill_null(False).to_numpy()).any():
        doubtful |= _matching(only(long, text), f"""["'][^"']{{{MAX_CATEGORY_CHARS}}}""")
        doubtful |= (text.str.len_bytes() > MAX_VECTOR_WIDTH).fill_null(False).to_numpy()
    for pattern, replacements in spellings:
        if not (open_rows := left & ~doubtful).any():
            break
        if (fit := _matching(text if open_rows.all() else only(open_rows, text), pattern)).any():
            left &= ~fit
            respelled = (
                only(fit, text).str.replace_many(replacements, leftmost=True) if replacements else text
            )
            if "{" in pattern[:3] and respelled.str.contains(".0", literal=True).any():
                respelled = respelled.str.replace_all(r'(":[0-9]+)\.0(,"|\}$)', "$1$2")
            plain = respelled.zip_with(pl.Series(fit), plain)
    return plain, left


def _matching(text: pl.Series, pattern: str) -> Flags:
    return text.str.contains(pattern).fill_null(False).to_numpy(writable=True)


def inner_items(stored: pl.Series) -> pl.Series:
    """The items of stored lists, still escaped. An empty list gives one empty item."""
    return stored.str.strip_prefix('["').str.strip_suffix('"]').replace("[]", "").str.split('","')


def _stored(cell: str, graded: bool) -> str | None:
    if not (cell := cell.strip()) or cell.lower() in NO_ANSWER:
        return None
    value = _value(cell)
    if len(value) > MAX_VECTOR_WIDTH:
        raise _Unreadable(f"has {len(value):,} items; the limit is {MAX_VECTOR_WIDTH:,}")
    if isinstance(value, dict):
        pairs = [(item, _number(item, its)) for item, its in value.items() if its is not None]
        pairs = pairs if graded else sorted(pairs, key=lambda pair: -pair[1])
    else:
        pairs = [_pair(entry, graded) for entry in _unwrapped(value, graded)]
    pairs = [(name, grade) for item, grade in pairs if (name := _name(item))]
    if graded and pairs and (isinstance(value, dict) or any(grade != 1 for _, grade in pairs)):
        return _json({name: _plain_grade(grade) for name, grade in pairs})
    return _json([name for name, _ in pairs])


def grades_text(grades: dict[str, float]) -> str:
    """The same for the same relevant items, in whatever order or form they were given."""
    relevant = {item: _plain_grade(grade) for item, grade in sorted(grades.items()) if grade > 0}
    return _json(list(relevant) if set(relevant.values()) <= {1} else relevant)


def _plain_grade(grade: float) -> float:
    return 0 if grade < 0 else grade if grade % 1 or grade > 1e15 else int(grade)


def grades_in(stored: str) -> dict[str, float]:
    """In the stored order."""
    value = decoded(stored)
    return value if isinstance(value, dict) else dict.fromkeys(value, 1) if isinstance(value, list) else {}


def _json(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text.replace("\\\\", "\\u005c").replace('\\"', "\\u0022") if "\\" in text else text


def _value(cell: str) -> list[Any] | dict[Any, Any]:
    if isinstance(value := decoded(cell), list | dict):
        return value
    if cell[0] == '"' and isinstance(value, str) and value != cell:
        return [value]
    cell = _PRINTED.sub(r"\1", array[1] if (array := _ARRAY.fullmatch(cell)) else cell)
    if cell[0] in "[({":
        if cell[-1] not in "])}":
            raise _Unreadable("is a list that was cut short")
        if re.search(r"[\s,]\.\.\.[\s,]", cell):
            raise _Unreadable("was printed with `...` for some of its items; save it as a list")
        # Python would join numpy's `['a' 'b']` into one text.
        if re.search(r"""['"][,:]""", cell) or not re.search(r"""['"]\s+['"]""", cell):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                tree = ast.parse(cell, mode="eval").body
                # PostgreSQL's arrays look like sets, but have an order.
                value = ast.literal_eval(ast.List(tree.elts) if isinstance(tree, ast.Set) else tree)
                return value if isinstance(value, dict) else list(value)
    words = cell.strip("[]").split()
    if not re.search("[,;|'\"]", cell) and all(re.search("[0-9]", word) for word in words):
        return [word.removesuffix(".") for word in words]
    return split_labels(cell)


def _unwrapped(entries: list[Any], graded: bool) -> list[Any]:
    """A model answers a batch of one with a list of one list."""
    if len(entries) != 1 or not isinstance(only_one := entries[0], list | tuple):
        return entries
    is_pair = len(only_one) == 2 and isinstance(only_one[1], int | float)
    return entries if is_pair and (graded or type(only_one[0]) is not type(only_one[1])) else list(only_one)


def _pair(entry: Any, graded: bool) -> tuple[Any, float]:
    if isinstance(entry, dict):
        if (key := next((key for key in _ITEM_KEYS if key in entry), None)) is None:
            raise _Unreadable("holds an object without an `id`")
        item, grade = entry[key], next((entry[key] for key in _GRADE_KEYS if key in entry), 1)
    elif isinstance(entry, list | tuple) and len(entry) == 2:
        item, grade = entry
    else:
        return entry, 1
    return item, _number(item, grade) if graded or not isinstance(entry, dict) else 1


def _number(item: object, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(number := float(value)) <= _LARGEST_GRADE:
            return number
    raise _Unreadable(f"gives the item {shown(str(item))} {shown(str(value))}, which is not a number")


def _name(item: object) -> str | None:
    """None for the nulls that pad a short list."""
    if isinstance(item, list | tuple | dict | set):
        raise _Unreadable("holds lists within a list; an item is a text or a number")
    return None if item is None else _item_text(str(item))
