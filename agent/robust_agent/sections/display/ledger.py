"""A model's entries in the ledger, in words."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from robust_agent.config.schema import Bounds
from robust_agent.core.estimates import Estimate
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table
from robust_agent.sections.display.wording import moment, plural, required, with_interval
from robust_agent.store.chain import ERASURE, Entry

_MOST = 200
_MOMENT = re.compile(r"\d{4}-[01]\d-[0-3]\dT[\d:.]+(?:Z|\+00:00)")
_FIELDS = {
    "alpha": "Accepted risk of a wrong decision",
    "arms": "Versions compared",
    "each": "in each",
    "fixed_goals": "Goal",
    "guardrails": "Guardrail",
    "labels": "Truth comes from",
    "max": "at most",
    "min": "at least",
    "outcome_wait": "Time allowed for an outcome",
    "planned_units": "Planned size, in units",
    "primary": "Main measure",
    "protocol": "",
    "protocol_hash": "SHA-256 of the protocol",
    "retrospective": "Written after its data",
}
"""Where a key with spaces for its underscores would not be plain."""
_ORIGINS = {"file": "The file", "command": "Set by command, from", "period": "Production from"}


class Recorded(NamedTuple):
    number: int
    at: datetime
    in_period: bool
    subject: str
    contents: dict[str, Any]


class Ledger(NamedTuple):
    entries: Sequence[Entry]
    since: datetime | None = None
    """Where the pack's period begins."""

    def of(self, kind: str) -> Iterator[Recorded]:
        """Oldest first, without the erased."""
        for entry in self.entries:
            if entry.link.kind == kind and (body := entry.body):
                recent = self.since is None or entry.recorded >= self.since
                contents = msgspec.json.decode(body.contents)
                yield Recorded(entry.link.number, entry.recorded, recent, body.subject, contents)

    def history(self, kind: str) -> Iterator[Part]:
        """Oldest first."""
        chosen = [entry for entry in self.entries if entry.link.kind == kind]
        if len(chosen) > _MOST:
            yield Line(f"The {len(chosen) - _MOST:,} earlier ones are in entries.jsonl.", "quiet")
        if chosen:
            yield Table(["entry", "recorded", "subject", "what"], list(map(_row, chosen[-_MOST:])))

    def protocols(self, trials: Collection[str]) -> Iterator[Block]:
        """Each of these trials' protocols in full, as first frozen and after each amendment."""
        for entry in self.of("protocol"):
            if entry.subject in trials:
                rows = [[name, value] for name, value in _flat(entry.contents)]
                when = f"entry {entry.number}, {moment(entry.at)}"
                yield Block(f"Protocol of {entry.subject}, {when}", [Table(["item", "as frozen"], rows)])


def goal_in_words(goal: dict[str, Any]) -> str:
    if goal.get("withdrawn"):
        return "withdrawn"
    limits = Bounds(goal.get("min"), goal.get("max"))
    asked = required(
        goal["metric"], goal.get("class"), limits, goal.get("max_drop"), goal.get("each"), goal.get("max_gap")
    )
    return f"{asked}, over {goal['window']}"


def _row(entry: Entry) -> list[str | Line]:
    start, body = [str(entry.link.number), moment(entry.recorded)], entry.body
    if body is None:
        return [*start, entry.link.kind, Line("Erased on request.", "quiet")]
    kind, contents = entry.link.kind, msgspec.json.decode(body.contents)
    subjects = {
        "reference": f"Reference {body.subject}",
        "episode": contents.get("id") or f"Detected {_plain(body.subject)}",
        ERASURE: "Forgetting",
    }
    return [*start, subjects.get(kind, body.subject), _in_words(kind, contents)]


def _in_words(kind: str, contents: dict[str, Any]) -> Line:
    if kind == "goal":
        return Line(goal_in_words(contents))
    if kind == "reference" and contents["origin"] in _ORIGINS:
        source = " to ".join(map(_plain, contents["source"].split(" to ")))
        rows = f"{plural(contents['rows'], 'row')}, {contents['labelled']:,} of them labelled"
        rows += f"; {contents['rejected']:,} more were unreadable" if contents["rejected"] else ""
        version = f" For version {contents['version']} only." if contents["version"] else ""
        return Line(
            f"{_ORIGINS[contents['origin']]} {source}: {rows}.{version} "
            f"Fingerprint {contents['fingerprint']}."
        )
    if kind == ERASURE:
        return Line(f"The contents of these entries were erased on request: {_plain(contents['entries'])}.")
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


def _flat(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        # Under these, the keys are the user's own names.
        own = path[-1:] in (("arms",), ("population",), ("limits_by_value",))
        for name, item in value.items():
            yield from _flat(item, (*path, f"“{name}”" if own else str(name)))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield from _flat(dict(enumerate(value, 1)), path)
    elif value not in (None, []) and path[-1] != "start_as_written":
        words = (key if key[0] == "“" else _FIELDS.get(key, key.replace("_", " ")) for key in path)
        label = re.sub(r", (?=\d+,)", " ", ", ".join(filter(None, words)))
        yield label[0].upper() + label[1:], _plain(value)


def _plain(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and _MOMENT.fullmatch(value):
        return moment(datetime.fromisoformat(value))
    return str(value)
