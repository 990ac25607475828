"""Inputs that must not leave the process as they are."""

from collections.abc import Iterable
from typing import Any

from robust_collectors.notices import Notices
from robust_collectors.values import as_sent, key_text


class Privacy:
    def __init__(
        self, leave_out: Iterable[str], hashed: Iterable[str], key: str | bytes | None, notices: Notices
    ) -> None:
        import hmac

        self._leave_out, self._hashed = _names(leave_out), _names(hashed)
        if self._hashed and not key:
            raise ValueError("hashed inputs need a secret hash_key: without one, anyone can hash a guess")
        key = key or b""
        self._hmac = hmac.new(key.encode() if isinstance(key, str) else key, digestmod="sha256")
        self._notices = notices

    def __bool__(self) -> bool:
        return bool(self._leave_out or self._hashed)

    def apply(self, features: Any) -> Any:
        if not isinstance(features, dict):
            if features is not None:
                self._notices.add("unnamed", "inputs without names are all left out; give feature_names")
            return None
        return self._screen({name: as_sent(value) for name, value in features.items()})

    def _screen(self, value: Any) -> Any:
        """At any depth, since a request's body often nests what is private."""
        if type(value) is list:
            return [self._screen(item) for item in value]
        if type(value) is not dict:
            return value
        return {
            name: self._hash(item) if name in self._hashed else self._screen(item)
            for name, item in value.items()
            if name not in self._leave_out
        }

    def _hash(self, value: Any) -> str | None:
        if value is None or value != value:  # missing stays missing
            return None
        digest = self._hmac.copy()
        digest.update(key_text(value).encode(errors="replace"))
        return "h" + digest.hexdigest()[:24]  # the letter keeps it from being read as a number


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)
