"""A model's entries in the ledger, in words."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from robust_agent.core.estimates import Estimate
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table
from robust_agent.sections.display.wording import moment, plural, with_interval
from robust_agent.store.chain import Entry

_MOST = 200


class Ledger(NamedTuple):
    entries: Sequence[Entry]

    def history(self, kind: str) -> Iterator[Part]:
        """Oldest first."""
        chosen = [entry for entry in self.entries if entry.link.kind == kind]
        if len(chosen) > _MOST:
            yield Line(f"The {len(chosen) - _MOST:,} earlier ones are in entries.jsonl.", "quiet")
        if chosen:
            yield Table(["entry", "recorded (UTC)", "subject", "what"], list(map(_row, chosen[-_MOST:])))

    def protocols(self, trials: Collection[str]) -> Iterator[Block]:
        """Each of these trials' protocols in full, as first frozen and after each amendment."""
        for entry in self.entries:
            if entry.link.kind == "protocol" and (body := entry.body) and body.subject in trials:
                fields = _flat(msgspec.json.decode(body.contents))
                rows = [[name.removeprefix("protocol."), value] for name, value in fields]
                when = f"entry {entry.link.number}, {moment(entry.recorded)} UTC"
                yield Block(f"Protocol of {body.subject}, {when}", [Table(["field", "value"], rows)])


def _row(entry: Entry) -> list[str | Line]:
    start, body = [str(entry.link.number), moment(entry.recorded)], entry.body
    if body is None:
        return [*start, entry.link.kind, Line("Erased on request.", "quiet")]
    return [*start, body.subject, _in_words(entry.link.kind, msgspec.json.decode(body.contents))]


def _in_words(kind: str, contents: dict[str, Any]) -> Line:
    if kind == "verdict":
        figure = with_interval(Estimate(contents["value"], contents["low"], contents["high"]))
        words = [
            f"{contents['verdict']}: {figure} on {plural(contents['labelled'], 'label')}",
            contents["reason"],
        ]
        return Line("; ".join(filter(None, words)), TONES[contents["verdict"]])
    if kind == "episode" and "withdrawn" in contents:
        return Line("Withdrawn: with more rows, or another reference, it is no episode of its own.", "quiet")
    if kind == "episode":
        signals = ", ".join(dict.fromkeys(change["signal"] for change in contents["changes"]))
        return Line(f"{'Ended' if contents['ended'] else 'Open'}: {signals}")
    if kind in ("acknowledgement", "acceptance"):
        if contents.get("worse"):
            return Line(f"It alerts again: {contents['worse']}.", "doubt")
        signals = ", ".join(dict.fromkeys(change["signal"] for change in contents["changes"]))
        return Line(
            f"By {contents['by']}, of {signals}." + f" Note: {contents['note']}" * bool(contents["note"])
        )
    return Line("; ".join(f"{name}: {value}" for name, value in _flat(contents)))


def _flat(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield from _flat(dict(enumerate(value, 1)), path)
    elif value not in (None, []):
        yield path, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
