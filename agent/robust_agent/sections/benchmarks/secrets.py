"""Keeping a server's secrets out of results, which are stored, and end up in the ledger and in packs."""

import re
from urllib.parse import SplitResult, unquote, unquote_plus

_KEY_IN_PATH = re.compile(r"(?<!/models/)(?<!/endpoints/)(?<=/)(?=[^/;]*\d)[^/;]{20,}|(?<=;)[^/]+")
_SHORTEST_KEY = 6
"""Masking the 1 of `?version=1` would only garble a message."""


class Secrets:
    def __init__(self, parts: SplitResult, token: str) -> None:
        self.address = parts._replace(
            path=_KEY_IN_PATH.sub("***", parts.path), query="", fragment=""
        ).geturl()
        certain = [token, parts.query]
        pairs = [*re.split("[&;]", parts.query), *_KEY_IN_PATH.findall(parts.path)]
        values = [value for pair in pairs if len(value := pair.partition("=")[2] or pair) >= _SHORTEST_KEY]
        self._in_answers = _pattern([text for text in certain if len(text) >= 2 * _SHORTEST_KEY])
        self._in_errors = _pattern(certain + values)

    def masked(self, body: bytes, *, is_error: bool) -> bytes:
        """An answer may hold a value of the query for good reason, as after `?output=probabilities`."""
        pattern = self._in_errors if is_error else self._in_answers
        return pattern.sub(b"***", body) if pattern else body


def _pattern(secrets: list[str]) -> re.Pattern[bytes] | None:
    """As a server may repeat them: decoded, or escaped for JSON, HTML or a URL."""
    forms = {form for text in secrets if text for form in (text, unquote(text), unquote_plus(text))}
    spelled = ["".join(map(_however_escaped, form)) for form in sorted(forms, key=len, reverse=True)]
    return re.compile("|".join(spelled).encode(), re.IGNORECASE) if spelled else None


def _however_escaped(character: str) -> str:
    code = ord(character)
    escaped = rf"(?:\\u{code:04x}|%{code:02x}|&#?\w+;|\\?{re.escape(character)})"
    return character if character.isascii() and character.isalnum() else escaped
