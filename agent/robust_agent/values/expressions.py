"""One SQL expression over one row.

polars' SQL can read files and look across rows. So it never sees what was typed, only text that is put
together again from known words, literals, and aliases for the names.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import polars as pl

from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.values.functions import FUNCTIONS, INSERTING, REPEATING, SIZED_BY, Use
from robust_agent.values.spelling import fold

MOST_CHARS, MOST_WORDS, MOST_DEPTH = 100_000, 500, 32
"""The items of a list are not counted as words."""
_MOST_TERMS, _MOST_GROWTH, _USUAL_LENGTH = 100_000, 10_000, 30

FAILURES = pl.exceptions.PolarsError, pl.exceptions.PanicException
"""It panics at some expressions that it has read, such as `1 // NULL`."""

DTYPES: dict[Use, pl.DataType] = {
    "number": pl.Float64(),
    "whole": pl.Int64(),
    "text": pl.String(),
    "flag": pl.Boolean(),
    "time": pl.Datetime("us"),
    "texts": pl.List(pl.String),
    "numbers": pl.List(pl.Float64),
}

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<text>'(?:[^']|'')*') | (?P<quoted>"(?:[^"]|"")+" | `[^`]+`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.])
    | (?P<word>\w+(?:\.\w+)*) | (?P<sign><=>|<=|>=|<>|!=|==|\|\||::|//|\^@|!?~~?\*?|[-+*/%<>=(),&|\[\]])
    | (?P<other>\S))""",
    re.VERBOSE,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYWORDS = _words(
    "AND OR NOT IN IS NULL TRUE FALSE BETWEEN LIKE ILIKE CASE WHEN THEN ELSE END AS DISTINCT FROM"
)
_TEXT_TYPES = _words("CHAR CHARACTER STRING TEXT VARCHAR")
_TIME_TYPES = _words("DATE DATETIME INTERVAL TIME TIMESTAMP")
_TYPES = (
    _TEXT_TYPES
    | _TIME_TYPES
    | _words(
        "BIGINT BOOL BOOLEAN DEC DECIMAL DOUBLE FLOAT FLOAT4 FLOAT8 HUGEINT INT INT2 INT4 INT8 INTEGER "
        "NUMERIC REAL SMALLINT TINYINT UBIGINT UINTEGER USMALLINT UTINYINT"
    )
)
_INFIXES = _words("FOR PRECISION REGEXP RLIKE VARYING XOR")
"""Syntax after a value, and names anywhere else."""
_TAKING_FROM = _words("EXTRACT SUBSTR SUBSTRING TRIM")
_OPENING, _CLOSING = _words("( [ CASE"), _words(") ] END")
_BEFORE_A_RESULT, _AFTER_A_RESULT = _words("THEN ELSE"), _words("WHEN ELSE END")
_SEPARATORS = _words(", FROM FOR IN")
_ARITHMETIC, _BITWISE, _ORDER = _words("+ - * / // %"), _words("& |"), _words("< > <= >= BETWEEN")
_EQUALITIES = _words("= == != <> <=> IN IS DISTINCT FROM")
_COMPARISONS = _ORDER | _EQUALITIES
_MATCHES = _words("LIKE ILIKE REGEXP RLIKE ~ ~* !~ !~* ~~ ~~* !~~ !~~* ^@ ||")
_BEFORE_A_CONDITION, _AFTER_A_CONDITION = _words("AND OR NOT WHEN"), _words("AND OR THEN")


class Name(NamedTuple):
    text: str
    use: Use | None
    """What it is compared with: `hour = 3` and `hour = '3'` both hold, however the hour was logged."""


class _Token(NamedTuple):
    kind: str
    text: str

    @property
    def syntax(self) -> str:
        """A quoted name may be spelt like a keyword or a sign."""
        return "?" if self.kind == "name" else self.text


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
    literals: tuple[str, ...] = ()
    """Every text in it."""

    def dtype(self, texts: Collection[str] = ()) -> pl.DataType:
        """Of its values. A name whose use does not tell is a number, unless it is among `texts`."""

        def use(name: Name) -> Use:
            if fold(name.text) == "timestamp":
                return "time"
            if fold(name.text) in texts:
                return name.use or "text"
            return "numbers" if name.use == "texts" else name.use or "number"

        schema = {alias: DTYPES[use(name)] for alias, name in self.names.items()}
        try:
            return pl.DataFrame(schema=schema).with_columns(value=self.expr)["value"].dtype
        except FAILURES as error:
            raise self.failure(error) from None

    def failure(self, error: BaseException) -> UserError:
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
    literals = tuple(_unquoted(token) for token in tokens if token.kind == "text")
    if _growth(tokens := _packed(tokens)) > _MOST_GROWTH:
        raise UserError(
            f"it could make a text over {_MOST_GROWTH:,} times as long; give small, literal sizes"
        )
    for place, token in enumerate(tokens):
        if token.kind == "name":
            name = Name(token.text, _use(tokens, place, place, condition))
            sql.append(aliases.setdefault(name, f"name_{len(aliases)}"))
        elif token.kind == "text" and _is_a_time(tokens, place):
            moment = times.to_datetime(times.parse_instant(token.text[1:-1], times.now()))
            if lasting and times.parse_instant(token.text[1:-1], 0) != times.from_datetime(moment):
                raise UserError(f"{token.text} moves with the clock; write a date")
            sql.append(f"CAST('{moment.replace(tzinfo=None).isoformat('T', 'microseconds')}' AS TIMESTAMP)")
        else:
            sql.append("TRY_CAST" if lasting and token == ("word", "CAST") else token.text)
    names = {alias: name for name, alias in aliases.items()}
    with suppress(*FAILURES):
        expr = pl.sql_expr(f"({' '.join(sql)})")
        if set(expr.meta.root_names()) <= set(names):  # A keyword out of place is read as a column.
            return Expression(names, expr, tuple(_texts(tokens)), _results(tokens), literals)
    example = "CASE WHEN age >= 65 THEN amount ELSE 0 END" if lasting else "region = 'north' AND age >= 65"
    raise UserError(f"it is no SQL expression; write it like {example}")


def _texts(tokens: list[_Token]) -> Iterator[tuple[str, str]]:
    for place, token in enumerate(tokens):
        for step in (1, -1) if token.kind == "name" else ():
            signs, other = _across(tokens, place, step)
            if other.kind == "text" and signs and signs <= _EQUALITIES:
                yield token.text, _unquoted(other)


def _unquoted(literal: _Token) -> str:
    return literal.text[1:-1].replace("''", "'")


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
    depths = [0, *accumulate((it.text in ("(", "[")) - (it.text in (")", "]")) for it in raw)]
    if max(depths) > MOST_DEPTH:
        raise UserError(f"its brackets are nested over {MOST_DEPTH} deep")
    if min(depths) < 0 or depths[-1]:
        raise UserError("its brackets do not match")
    tokens, calls = [_EDGE] * 3, [""]
    for token, following in zip(raw, [*raw[1:], _EDGE], strict=False):
        tokens.append(_known(token, tokens[-1], following, calls[-1]))
        if token.text in ("(", "["):
            calls.append(tokens[-2].syntax)
        elif token.text in (")", "]"):
            calls.pop()
    if _terms(["" if token.kind == "name" else token.text for token in tokens]) > _MOST_TERMS:
        raise UserError("it is nested too deeply to be worked out")
    return [*tokens, _EDGE, _EDGE]


def _packed(tokens: list[_Token]) -> list[_Token]:
    """The rest of a long list as one token, since each name's use is found by walking past it."""
    packed = []
    for is_list, run in groupby(tokens, lambda it: it.kind in ("text", "number") or it.syntax == ","):
        its = list(run)
        if is_list and len(its) > 10:
            its[8:-2] = [_Token("items", " ".join(it.text for it in its[8:-2]))]
        packed += its
    return packed


def _growth(tokens: list[_Token]) -> float:
    """How many times longer a text can get, so that no expression takes all memory."""
    most, enclosing = 1.0, list[tuple[int, float]]()
    for place, token in enumerate(tokens):
        if (token.syntax in SIZED_BY or token.syntax in INSERTING) and token.kind == "word":
            enclosing = [(end, factor) for end, factor in enclosing if end > place]
            enclosing.append((_bracket(tokens, place + 1, 1), _factor(token.text, _parts(tokens, place + 1))))
            most = max(most, math.prod(factor for _, factor in enclosing))
    return most


def _factor(function: str, arguments: list[list[_Token]]) -> float:
    at = SIZED_BY.get(function, INSERTING.get(function, 0))
    given = arguments[at] if at < len(arguments) else [_Token("number", "1")]
    literal = given[0] if len(given) == 1 and given[0].kind in ("text", "number") else None
    if function in INSERTING:
        return max(len(_unquoted(literal)), 1) if literal else _USUAL_LENGTH
    if not literal:
        return math.inf
    sizes = (
        [literal.text]
        if literal.kind == "number"
        else re.findall(r"[%:][^a-zA-Z}\d]*(\d[\d.]*)", literal.text)
    )
    return max([1, *(float(its) for size in sizes for its in size.split(".") if its)])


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
        if word in _OPENING:
            groups.append(_Group(before if word == "(" else word))
        elif word in _CLOSING and len(groups) > 1:
            size, outer = groups.pop().done + group.last, groups[-1]
            outer.last *= group.parts if group.opened_by == "IN" else 1
            outer.last += size * (4 if group.opened_by in REPEATING or group.opened_by == "[" else 1)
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


def _known(token: _Token, before: _Token, following: _Token, call: str) -> _Token:
    """`call`: the word before the innermost open bracket."""
    kind, text = token
    word, last = text.upper(), before.syntax
    if kind == "other":
        unclosed = text in "'\"`"
        raise UserError(f"a {text} is not closed" if unclosed else f"{text!r} means nothing here")
    if kind == "quoted":
        return _Token("name", text[1:-1].replace('""', '"'))
    if kind != "word":
        return token
    if word == "SELECT" or (word == "FROM" and last != "DISTINCT" and call not in _TAKING_FROM):
        raise UserError(f"it can read only the row itself, so it cannot use {word}")
    after_a_value = before.kind in ("name", "text", "number") or last in _CLOSING | _TYPES
    if (
        word in _KEYWORDS
        or (word in _TYPES and last in ("AS", "::"))
        or (word in _TIME_TYPES and following.kind == "text")
        or (word in _INFIXES and (after_a_value or (last == "NOT" and following.kind == "text")))
        or (call == "EXTRACT" and last == "(" and text.isalpha())
        or (call == "TRIM" and word in ("BOTH", "LEADING", "TRAILING") and following.text != ")")
        or (call == "NORMALIZE" and last == "," and word in ("NFC", "NFD", "NFKC", "NFKD"))
    ):
        return _Token("word", word)
    if following.text == "(":
        if word not in FUNCTIONS:
            known = ", ".join(sorted(FUNCTIONS)).lower()
            raise UserError(f"{text} is no function of one row; these are: {known}")
        return _Token("word", word)
    return _Token("name", text)


def _use(tokens: list[_Token], first: int, last: int, condition: bool) -> Use | None:
    """What the term from `first` to `last` is taken for by what stands around it."""
    before, after, beyond = (tokens[place].syntax for place in (first - 1, last + 1, last + 2))
    if after in ("::", "AS"):
        return (
            "text"
            if beyond in _TEXT_TYPES
            else "time"
            if beyond in _TIME_TYPES - {"INTERVAL", "TIME"}
            else None
        )
    if after == "[":
        return "texts"
    if {before, after} & _ARITHMETIC:
        return "time" if beyond == "INTERVAL" else "number"
    if {before, after} & _BITWISE or (before, after) == ("[", "]"):
        return "whole"
    opening = _bracket(tokens, first, -1)
    function = tokens[opening - 1].syntax if tokens[opening].text == "(" else ""
    is_argument = function in FUNCTIONS and before in {"(", *_SEPARATORS} and after in {")", *_SEPARATORS}
    if is_argument and (after != "IN" or function == "POSITION") and tokens[first - 2].syntax != "DISTINCT":
        kinds = FUNCTIONS[function]
        if (kind := kinds[min(len(_parts(tokens, opening, first)), len(kinds)) - 1]) != "result":
            return None if kind == "any" else kind
        results = _parts(tokens, opening)[kinds.index("result") :]
        return _like(results) or _use(tokens, opening - 1, _bracket(tokens, last, 1), condition)
    for place, step in ((last, 1), (first, -1)):
        signs, other = _across(tokens, place, step)
        if signs & _MATCHES:
            return "text"
        if signs:
            return _like([[other]]) or ("number" if signs & _ORDER else None)
    if before in _BEFORE_A_RESULT and after in _AFTER_A_RESULT:
        results = _parts(tokens, opening, marks=_BEFORE_A_RESULT)[1:]
        alone = [its[:1] for its in results if len(its) == 1 or (its and its[1].syntax == "WHEN")]
        return _like(alone) or _use(tokens, opening, _bracket(tokens, last, 1), condition)
    if (before, after) == ("CASE", "WHEN"):
        return _like([[tokens[last + 2]]])
    if (before, after) == ("(", ")") and function != "IN":
        return _use(tokens, first - 1, last + 1, condition)
    if before == "AND" and (lower := _parts(tokens, opening, first - 1, {"AND"})[-1]):
        words = [token.syntax for token in lower]
        if "BETWEEN" in words and "AND" not in words[words.index("BETWEEN") :]:
            return _like([lower[-1:]]) or "number"
    alone_in_a_condition = {before, after} <= _BEFORE_A_CONDITION | _AFTER_A_CONDITION | {"", "(", ")", ","}
    joined = before in _BEFORE_A_CONDITION or after in _AFTER_A_CONDITION
    return "flag" if alone_in_a_condition and (joined or (condition and not before)) else None


def _like(terms: list[list[_Token]]) -> Use | None:
    """The kind of the first of them that is a literal."""
    for (token,) in (its for its in terms if len(its) == 1):
        if token.kind in ("text", "number"):
            return "text" if token.kind == "text" else "number"
        if token.kind == "word" and token.text in ("TRUE", "FALSE", "DATE", "TIMESTAMP"):
            return "flag" if token.text in ("TRUE", "FALSE") else "time"
    return None


def _bracket(tokens: list[_Token], place: int, step: int) -> int:
    """On one side of a place, the bracket, CASE or END that encloses it; or else the edge."""
    depth = 0
    while (token := tokens[place := place + step]) != _EDGE:
        if (depth := depth + step * ((token.syntax in _OPENING) - (token.syntax in _CLOSING))) < 0:
            break
    return place


def _parts(
    tokens: list[_Token], opening: int, end: int | None = None, marks: Collection[str] = _SEPARATORS - {"IN"}
) -> list[list[_Token]]:
    """What a bracket holds, up to `end`, split at those marks that no inner bracket holds."""
    parts, depth = [list[_Token]()], 0
    for token in tokens[opening + 1 : end or _bracket(tokens, opening, 1)]:
        depth += (token.syntax in _OPENING) - (token.syntax in _CLOSING)
        if depth == 0 and token.syntax in marks:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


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
