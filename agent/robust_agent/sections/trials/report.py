"""What is reported of trials and incidents. The JSON form is these fields as they stand."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from robust_agent.core.estimates import Collapse, Estimate, Verdict

Design = Literal["randomised", "shadow", "single"]
Decision = Literal["continue", "adopt", "reject", "inconclusive", "invalid"]
Severity = Literal["minor", "major", "critical"]


class Arm(Struct, kw_only=True):
    version: str
    role: Literal["control", "candidate"]
    planned_share: float | None
    """Of the units, in a randomised trial."""
    units: int
    rows: int
    labelled: int
    """The rows that are old enough to count and have what the primary metric needs."""
    estimate: Estimate | None
    """Of the primary metric; None in a `single` trial."""


class Limit(Struct, kw_only=True):
    """A guardrail, or a goal of a `single` trial, judged on the candidate."""

    name: str
    requirement: str
    """In words, such as "error_rate at most 0.01"."""
    verdict: Verdict
    estimate: Estimate
    reason: str | None = None
    """Why it is undecided, or what its verdict rests on."""
    collapse: Collapse | None = None
    """The latest periods, if they are surely beyond the limit. It is then not met."""


class Check(Struct, kw_only=True):
    name: Literal["split", "wrong_arm", "missing_outcomes"]
    passed: bool
    doubtful: bool = False
    """It leans toward failing, which holds `adopt` back until the trial ends."""
    detail: str


class Amendment(Struct, kw_only=True):
    at: datetime
    reason: str
    changes: list[str]
    protocol_hash: str
    """Of the protocol as amended."""


class Finding(Struct, kw_only=True):
    """What one look at a trial found. Every interval holds however often people look."""

    decision: Decision
    reason: str
    harmful: bool = False
    """A guardrail broke, or the candidate is shown to be worse: take it out of service."""
    difference: Estimate
    """Candidate minus control in the primary metric. A `single` trial has no value."""
    units: int = 0
    """Those that count toward the decision so far."""
    arms: list[Arm] = []
    guardrails: list[Limit] = []
    goals: list[Limit] = []
    checks: list[Check] = []
    notes: list[str] = []


class TrialReport(Finding, kw_only=True):
    """Once there is a decision, the figures are those that it was reached on."""

    name: str
    model: str
    design: Design
    retrospective: bool
    """The protocol was written after its data: weaker evidence, to be marked wherever it is shown."""
    labels: Literal["outcomes", "audit"]
    metric: str | None
    """The primary metric or measurement; None in a `single` trial."""
    margin: float | None
    alpha: float
    planned_units: int
    population: dict[str, str]
    """For each input that restricts it, the values allowed, in words."""
    rationale: str | None
    protocol_hash: str
    """SHA-256 of the protocol in force."""
    amendments: list[Amendment]
    registered: datetime
    start: datetime
    end: datetime
    decided: datetime | None
    """When the decision was recorded."""
    data_until: datetime | None
    """The figures rest on the rows before this moment."""


class IncidentReport(Struct, kw_only=True):
    number: int
    model: str
    summary: str
    """What happened."""
    severity: Severity
    occurred: datetime
    known: datetime
    """When it became known."""
    recorded: datetime
    closed: datetime | None
    trial: str | None
    ids: list[str]
    """Of the predictions involved."""
    action: str | None
    """What was done about it."""
