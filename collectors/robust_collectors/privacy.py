"""Inputs that must not leave the process as they are."""

import hashlib
import hmac
from collections.abc import Iterable
from typing import Any

from robust_collectors.notices import Notices
from robust_collectors.values import key_text

_MISSING = ("None", "nan")


class Privacy:
    def __init__(
        self, leave_out: Iterable[str], hashed: Iterable[str], key: str | bytes | None, notices: Notices
    ) -> None:
        self._leave_out, self._hashed = _names(leave_out), _names(hashed)
        if self._hashed and not key:
            raise ValueError("hashed inputs need a secret hash_key: without one, anyone can hash a guess")
        key = key or b""
        self._hmac = hmac.new(key.encode() if isinstance(key, str) else key, digestmod=hashlib.sha256)
        self._notices = notices

    def __bool__(self) -> bool:
        return bool(self._leave_out or self._hashed)

    def apply(self, features: Any) -> dict[Any, Any] | None:
        if not isinstance(features, dict):
            if features is not None:
                self._notices.add("unnamed", "inputs without names are all left out; give feature_names")
            return None
        return {
            name: self._hash(value) if name in self._hashed else value
            for name, value in features.items()
            if name not in self._leave_out
        }

    def _hash(self, value: Any) -> str | None:
        text = key_text(value)
        if text in _MISSING and not isinstance(value, str):
            return None
        digest = self._hmac.copy()
        digest.update(text.encode(errors="replace"))
        return "h" + digest.hexdigest()[:24]  # the letter keeps it from being read as a number


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)
