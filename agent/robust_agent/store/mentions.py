"""Whether a ledger entry mentions a person's id."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from robust_agent.core.redaction import FORGOTTEN, redacted
from robust_agent.store.chain import ACCEPTANCE, ACKNOWLEDGEMENT, ERASURE, Body, Entry
from robust_agent.values.segments import inputs_of

_WORD = re.compile(r"\w+(?:[-.@+]\w+)*")
_ID_FIELD = re.compile(r"(?:.*_)?(?:id|unit)s?|summary|action|notes?|resolution")
_IMPERSONAL = ("goal", "reference", "benchmark", ERASURE)


class Mentions:
    """An id counts as a whole value, or as a whole word of a text: `p-1` is not in `p-17`.

    A plain number is more often a class, a version or a count, and erasing those would destroy evidence. It
    counts only in a field for ids, and in what people wrote of an incident or a trial.

    A segment's value can be any word, so it counts only where segments are named.
    """

    def __init__(self, identifiers: Collection[str], segments: Collection[str] = ()) -> None:
        self._segments = set(segments)
        self._all = set(identifiers) - {""}
        self._distinctive = {name for name in self._all if not re.fullmatch(r"\d{1,6}", name)}
        self._phrases = [name for name in self._all if not _WORD.fullmatch(name)]

    def found_in(self, entry: Entry) -> bool:
        kind = entry.link.kind
        if kind in _IMPERSONAL or entry.text is None:
            return False
        try:
            body = msgspec.json.decode(entry.text, type=Body)
        except msgspec.DecodeError:  # A damaged entry must not stand in the way of an erasure.
            return self._in_text(entry.text, self._distinctive)
        return self._in_contents(kind, body.subject, msgspec.json.decode(body.contents))

    def taken_out_of(self, entry: Entry) -> object | None:
        """The contents without them, for what people decided: no job would record that again."""
        try:
            body = msgspec.json.decode(entry.text or "", type=Body)
        except msgspec.DecodeError:
            return None
        kind, contents = entry.link.kind, msgspec.json.decode(body.contents)
        if kind in (ACKNOWLEDGEMENT, ACCEPTANCE):
            for change in contents["changes"]:
                if self._names_a_segment(kind, {"changes": [change]}):
                    change["segment"] = dict.fromkeys(change["segment"], FORGOTTEN)
            note = contents["note"] and self._without(contents["note"], self._all)
            return dict(contents, by=self._without(contents["by"], self._distinctive), note=note)
        if kind == "protocol" and (amendment := contents.get("amendment")):
            amendment["reason"] = self._without(amendment["reason"], self._all)
            # The protocol itself is frozen, and cannot be reworded.
            return None if self._in_contents(kind, body.subject, contents) else dict(contents)
        return None

    def _without(self, text: str, wanted: set[str]) -> str:
        text = redacted(text, wanted)
        return FORGOTTEN if self._in_text(text, wanted) else text

    def _in_contents(self, kind: str, subject: str, contents: Any) -> bool:
        if self._segments and self._names_a_segment(kind, contents):
            return True
        return self._in_text(subject, self._distinctive) or any(
            self._in_text(text, self._all if of_ids else self._distinctive)
            for text, of_ids in _texts(contents, of_ids=False)
        )

    def _names_a_segment(self, kind: str, contents: Any) -> bool:
        if any(not self._segments.isdisjoint((it, *inputs_of(it))) for it in _segments_named(contents)):
            return True
        reason = (kind == "verdict" and "each" in contents["goal"] and contents["reason"]) or ""
        return redacted(reason, self._segments) != reason

    def _in_text(self, text: str, wanted: set[str]) -> bool:
        if text in wanted or not wanted.isdisjoint(_WORD.findall(text)):
            return True
        present = (phrase for phrase in self._phrases if phrase in text)
        return any(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text) for phrase in present)


def _segments_named(contents: object) -> Iterator[str]:
    """In a verdict, an episode, an audit or a trial."""
    if isinstance(contents, dict):
        for change in contents.get("changes", ()):
            yield from (change.get("segment") or {}).values()
        yield from contents.get("violated_in", ())
        yield from (value for values in contents.get("segments", {}).values() for value in values)
        yield from (
            goal["name"].partition(" where ")[2].partition(" is ")[2] for goal in contents.get("goals", ())
        )


def _texts(value: object, *, of_ids: bool) -> Iterator[tuple[str, bool]]:
    """Each text, and whether it lies in a field for ids or for people's own words."""
    if isinstance(value, str):
        yield value, of_ids
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, of_ids=of_ids)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield name, of_ids
            yield from _texts(item, of_ids=of_ids or bool(_ID_FIELD.fullmatch(name)))
