"""The pages' addresses. All are relative, so they hold under whatever prefix a proxy gives them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import quote, urlencode

from starlette.requests import Request

from robust_agent.core import times
from robust_agent.sections.standing import Mark

WINDOW = ("since", "until")
_PREFIX = re.compile(r"(/[\w.~%@+-]+)+/?", re.ASCII)


class Address(str):
    """Templates shorten long text, but must not shorten this."""

    def __html__(self) -> str:
        return self.replace("&", "&amp;")  # All else is percent-encoded.


@dataclass(frozen=True)
class Links:
    root: str
    path: str
    """Of this page, from the root."""
    query: Mapping[str, str]
    model: str = ""

    @classmethod
    def of(cls, request: Request) -> Self:
        sent = quote(request.scope["raw_path"], safe="/%")
        root = "../" * (sent.count("/") - 1) or "./"
        # Only this tells of `/prefix` without its slash, from which relative links would lead outside.
        if _PREFIX.fullmatch(prefix := request.headers.get("x-forwarded-prefix", "")):
            root = f"{prefix.rstrip('/')}/"
        query = {name: value for name, value in request.query_params.items() if value or name == "value"}
        return cls(root, sent.lstrip("/"), query, request.path_params.get("model") or query.get("model", ""))

    def of_model(self, model: str) -> Self:
        return replace(self, model=model)

    def top(self, *parts: str, **query: str | None) -> Address:
        """It keeps the window, unless `query` sets or unsets that."""
        window = {name: self.query.get(name) for name in WINDOW}
        return self._address("/".join(quote(part, safe="") for part in parts), window | query)

    def to(self, *parts: str, **query: str | None) -> Address:
        """A page of the model."""
        return self.top("models", self.model, *parts, **query)

    def here(self, **query: str | None) -> Address:
        return self._address(self.path, {**self.query, **query})

    def beside(self, page: str, **query: str | None) -> Address:
        """Another page of the model, which is asked the same."""
        return self._address(f"models/{quote(self.model, safe='')}/{page}", {**self.query, **query})

    def back(self, relative: str) -> Address:
        """To an address that a form has carried. Whatever that holds, it stays on this site."""
        return Address(self.root + quote(relative, safe="/?&=%+").lstrip("/"))

    def episode(self, id: str, *parts: str) -> Address:
        """An episode has a window of its own."""
        return self.to("episodes", id, *parts, since=None, until=None)

    def segment(self, by: str, value: str) -> Address:
        return self.to("segment", by=by, value=value)

    def of_mark(self, mark: Mark) -> Address:
        """A mark is about the present, so this leaves an earlier window behind."""
        if mark.episode:
            return self.episode(mark.episode)
        now = replace(self, query={}) if "until" in self.query else self
        return now.to("evidence") if mark.kind in ("harmful trial", "incident") else now.to()

    def during(self, since: int, until: int | None) -> Address:
        return self.here(since=written(since), until=None if until is None else written(until))

    def _address(self, path: str, query: Mapping[str, str | None]) -> Address:
        given = urlencode({name: value for name, value in query.items() if value is not None}, safe=":")
        return Address(f"{self.root}{path}{given and '?'}{given}")


def written(instant: int) -> str:
    """To the second, in UTC."""
    return times.to_datetime(instant).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
