"""One SQL expression over one row.

polars' SQL can read files and look across rows. So it never sees what was typed, only text that is put
together again from known words, literals, and aliases for the names.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import polars as pl

from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.values.spelling import fold

MOST_CHARS, MOST_WORDS, MOST_DEPTH = 100_000, 500, 32
"""The items of a list are not counted as words."""
_MOST_TERMS = 100_000

Use = Literal["number", "text", "flag"]
_DTYPES: dict[Use, pl.DataType] = {"number": pl.Float64(), "text": pl.String(), "flag": pl.Boolean()}

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<text>'(?:[^']|'')*') | (?P<quoted>"(?:[^"]|"")+" | `[^`]+`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.])
    | (?P<word>\w+(?:\.\w+)*) | (?P<sign><=>|<=|>=|<>|!=|==|\|\||::|!?~\*?|[-+*/%<>=(),]) | (?P<other>\S))""",
    re.VERBOSE,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYWORDS = _words(
    "AND OR NOT IN IS NULL TRUE FALSE BETWEEN LIKE ILIKE CASE WHEN THEN ELSE END AS DISTINCT FROM"
)
_OF_NUMBERS = _words("ABS CBRT CEIL EXP FLOOR LN LOG LOG10 LOG1P LOG2 MOD POW POWER ROUND SIGN SQRT")
_OF_TEXT = _words("CONCAT ENDS_WITH LENGTH LOWER REGEXP_LIKE STARTS_WITH STRPOS TRIM UPPER")
FUNCTIONS = (
    _OF_NUMBERS
    | _OF_TEXT
    | _words("CAST COALESCE DATE_PART EXTRACT GREATEST IF IFNULL LEAST LEFT NULLIF RIGHT SUBSTR SUBSTRING")
)
_REPEATING = _words("DATE_PART EXTRACT LEFT NULLIF RIGHT STRPOS SUBSTR SUBSTRING")
_TYPES = _words("BIGINT BOOL BOOLEAN DATE DOUBLE FLOAT INT INTEGER REAL TEXT VARCHAR")
_ARITHMETIC, _ORDER = _words("+ - * / %"), _words("< > <= >= BETWEEN")
_EQUALITIES = _words("= == != <> <=> IN IS DISTINCT FROM")
_COMPARISONS = _ORDER | _EQUALITIES
_MATCHES = _words("LIKE ILIKE ~ ~* !~ !~* ||")
_BEFORE_A_CONDITION, _AFTER_A_CONDITION = _words("AND OR NOT WHEN"), _words("AND OR THEN")


class Name(NamedTuple):
    text: str
    use: Use | None
    """What it is compared with: `hour = 3` and `hour = '3'` both hold, however the hour was logged."""


class _Token(NamedTuple):
    kind: str
    text: str


_EDGE = _Token("edge", "")


@dataclass(frozen=True)
class Expression:
    names: dict[str, Name]
    """By the column that `expr` reads it from."""
    expr: pl.Expr
    texts: tuple[tuple[str, str], ...] = ()
    """Each name that is tested for being equal to a text, and that text."""
    results: tuple[float, ...] = ()
    """Where it is one CASE that gives only literal numbers: those."""

    def dtype(self, texts: Collection[str] = ()) -> pl.DataType:
        """Of its values. A name whose use does not tell is a number, unless it is among `texts`."""
        schema: dict[str, pl.DataType] = {
            alias: pl.Datetime("us")
            if fold(name.text) == "timestamp"
            else _DTYPES[name.use or ("text" if fold(name.text) in texts else "number")]
            for alias, name in self.names.items()
        }
        try:
            return pl.DataFrame(schema=schema).with_columns(value=self.expr)["value"].dtype
        except pl.exceptions.PolarsError as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> UserError:
        # The further lines show the rows' values.
        return UserError(
            re.sub(r"name_\d+", lambda it: self.names[it[0]].text, str(error).partition("\n")[0])
        )

    @cached_property
    def span(self) -> tuple[float, float] | None:
        if self.results:
            return min(self.results), max(self.results)
        with suppress(UserError):
            return (0, 1) if self.dtype() == pl.Boolean else None
        return None

    def mentions(self, *names: str) -> bool:
        return any(fold(name.text) in names for name in self.names.values())


def parse(text: str, *, condition: bool = False, lasting: bool = False) -> Expression:
    """A `lasting` one is for rows still to come: it cannot move with the clock, and a bad cast is null."""
    tokens, aliases, sql = _tokens(text), dict[Name, str](), []
    for place, token in enumerate(tokens):
        if token.kind == "name":
            name = Name(token.text, _use(tokens, place, condition))
            sql.append(aliases.setdefault(name, f"name_{len(aliases)}"))
        elif token.kind == "text" and _is_a_time(tokens, place):
            moment = times.to_datetime(times.parse_instant(token.text[1:-1], times.now()))
            if lasting and times.parse_instant(token.text[1:-1], 0) != times.from_datetime(moment):
                raise UserError(f"{token.text} moves with the clock; write a date")
            sql.append(f"CAST('{moment.replace(tzinfo=None).isoformat('T', 'microseconds')}' AS TIMESTAMP)")
        else:
            sql.append("TRY_CAST" if lasting and token == ("word", "CAST") else token.text)
    names = {alias: name for name, alias in aliases.items()}
    with suppress(pl.exceptions.PolarsError):
        expr = pl.sql_expr(f"({' '.join(sql)})")
        if set(expr.meta.root_names()) <= set(names):  # A keyword out of place is read as a column.
            return Expression(names, expr, tuple(_texts(tokens)), _results(tokens))
    example = "CASE WHEN age >= 65 THEN amount ELSE 0 END" if lasting else "region = 'north' AND age >= 65"
    raise UserError(f"it is no SQL expression; write it like {example}")


def _texts(tokens: list[_Token]) -> Iterator[tuple[str, str]]:
    for place, token in enumerate(tokens):
        for step in (1, -1) if token.kind == "name" else ():
            signs, other = _across(tokens, place, step)
            if other.kind == "text" and signs and signs <= _EQUALITIES:
                yield token.text, other.text[1:-1].replace("''", "'")


def _results(tokens: list[_Token]) -> tuple[float, ...]:
    words = " ".join("?" if it.kind in ("name", "text") else it.text for it in tokens).strip()
    found = re.findall(r"(?:THEN|ELSE) ((?:- )?[\d.]\S*)(?= WHEN| ELSE| END)", words)
    is_one_case = re.fullmatch("CASE .* END", words) and words.count("CASE") == 1
    only_literals = is_one_case and len(found) == words.count("THEN") + words.count("ELSE")
    return tuple(float(it.replace(" ", "")) for it in found) if only_literals else ()


def _tokens(text: str) -> list[_Token]:
    if len(text) > MOST_CHARS:
        raise UserError(f"it has over {MOST_CHARS:,} characters")
    # Word processors and chat programs curl the quotes.
    if "'" not in text:
        text = re.sub("[‘’]", "'", text)
    raw = [_Token(str(it.lastgroup), it[str(it.lastgroup)]) for it in _TOKEN.finditer(text.strip())]
    if sum(it.kind not in ("text", "number") and it.text != "," for it in raw) > MOST_WORDS:
        raise UserError(f"it has over {MOST_WORDS:,} words and signs")
    depths = [0, *accumulate((it.text == "(") - (it.text == ")") for it in raw)]
    if max(depths) > MOST_DEPTH:
        raise UserError(f"its brackets are nested over {MOST_DEPTH} deep")
    if min(depths) < 0 or depths[-1]:
        raise UserError("its brackets do not match")
    tokens = [_EDGE] * 3
    for token, following in zip(raw, [*raw[1:], _EDGE], strict=False):
        tokens.append(_known(token, tokens[-3:], following))
    if _terms(["" if token.kind == "name" else token.text for token in tokens]) > _MOST_TERMS:
        raise UserError("it is nested too deeply to be worked out")
    return [*tokens, _EDGE]


@dataclass
class _Group:
    opened_by: str
    done: int = 0
    last: int = 1
    parts: int = 1
    in_between: bool = False


def _terms(words: list[str]) -> int:
    """At most. polars copies the subject of BETWEEN, IN and some functions, so nested ones multiply."""
    groups = [_Group("")]
    for before, word in pairwise(words):
        group = groups[-1]
        if word in ("(", "CASE"):
            groups.append(_Group(before if word == "(" else word))
        elif word in (")", "END") and len(groups) > 1:
            size, outer = groups.pop().done + group.last, groups[-1]
            outer.last *= group.parts if group.opened_by == "IN" else 1
            outer.last += size * (4 if group.opened_by in _REPEATING else 1)
        elif word == "BETWEEN":
            group.last, group.in_between = 2 * group.last, True
        elif word == "AND" and group.in_between:
            group.in_between = False
        elif word in ("AND", "OR", ",", "WHEN", "THEN", "ELSE"):
            is_subject = group.opened_by == "CASE" and group.parts == 1
            group.done += group.last * (words.count("WHEN") if is_subject else 1)
            group.last, group.parts = 1, group.parts + 1
        else:
            group.last += 1
    return sum(group.done + group.last for group in groups)


def _known(token: _Token, before: list[_Token], following: _Token) -> _Token:
    kind, text = token
    word, last = text.upper(), before[-1].text
    if kind == "other":
        unclosed = text in "'\"`"
        raise UserError(f"a {text} is not closed" if unclosed else f"{text!r} means nothing here")
    if kind == "quoted":
        return _Token("name", text[1:-1].replace('""', '"'))
    if kind != "word":
        return token
    if word == "SELECT" or (word == "FROM" and last != "DISTINCT" and before[0].text != "EXTRACT"):
        raise UserError(f"it can read only the row itself, so it cannot use {word}")
    is_syntax = (last in ("AS", "::") and word in _TYPES) or (before[-2].text == "EXTRACT" and text.isalpha())
    if word in _KEYWORDS or is_syntax:
        return _Token("word", word)
    if following.text == "(":
        if word not in FUNCTIONS:
            known = ", ".join(sorted(FUNCTIONS)).lower()
            raise UserError(f"{text} is no function of one row; these are: {known}")
        return _Token("word", word)
    return _Token("name", text)


def _use(tokens: list[_Token], place: int, condition: bool) -> Use | None:
    (function, before), after = tokens[place - 2 : place], tokens[place + 1]
    if before.text in _ARITHMETIC or after.text in _ARITHMETIC:
        return "number"
    if before.text == "(" and function.kind == "word" and function.text in FUNCTIONS:
        return "number" if function.text in _OF_NUMBERS else "text" if function.text in _OF_TEXT else None
    for step in (1, -1):
        signs, other = _across(tokens, place, step)
        if signs & _MATCHES or (signs and other.kind == "text"):
            return "text"
        if signs and other.kind == "word" and other.text in ("TRUE", "FALSE"):
            return "flag"
        if signs & _ORDER or (signs and other.kind == "number"):
            return "number"
        if signs:
            return None
    alone = {before.text, after.text} <= _BEFORE_A_CONDITION | _AFTER_A_CONDITION | {"", "(", ")"}
    joined = before.text in _BEFORE_A_CONDITION or after.text in _AFTER_A_CONDITION
    return "flag" if alone and (joined or condition) and function.text != "BETWEEN" else None


def _across(tokens: list[_Token], place: int, step: int) -> tuple[set[str], _Token]:
    """The signs of the comparison on one side of a token, and what stands beyond them."""
    signs = set[str]()
    while (token := tokens[place := place + step]).kind != "name":
        if token.text in _COMPARISONS | _MATCHES:
            signs.add(token.text)
        elif not ((token.text == "NOT" and step > 0) or (signs and step > 0 and token.text in ("(", "-"))):
            break
    return signs, token


def _is_a_time(tokens: list[_Token], place: int) -> bool:
    if tokens[place - 1].text == "AND" and tokens[place - 3].text == "BETWEEN":
        place -= 2
    sides = (_across(tokens, place, step) for step in (-1, 1))
    return any(signs and other.kind == "name" and fold(other.text) == "timestamp" for signs, other in sides)
