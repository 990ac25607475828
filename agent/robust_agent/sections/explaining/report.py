"""An explanation. Its JSON form is these fields as they stand."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from robust_agent.core.estimates import Estimate


class Cause(msgspec.Struct, kw_only=True):
    kind: Literal["input", "mix", "concept"]
    input: str | None = None
    effect: float
    """In the metric's units, and with the sign of its change."""
    description: str
    fault: str | None = None
    """What became of the input, or `version` or `threshold` where the model itself answers otherwise."""
    since: datetime | None = None
    until: datetime | None = None
    """None where it reaches the edge of the window."""
    segment: dict[str, str] | None = None


class Explanation(msgspec.Struct, kw_only=True):
    metric: str
    change: Estimate
    causes: list[Cause] = []
    """Largest first."""
    description: str
    """All of it, in a sentence or two."""
    reason: str | None = None
    """Why no cause is named."""
    fit: float | None = None
    """The share of the variance of the model's answers that the surrogate explains, on held-out rows."""
    basis: Literal["labels", "predictions"] = "labels"
    against: Literal["reference", "time before"] = "reference"
    since: datetime | None = None
    until: datetime | None = None
    segment: dict[str, str] | None = None
    """Only these rows were looked at."""
    unlabelled: "Explanation | None" = None
    """What moved the predictions in the latest rows, whose labels are still to come."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def __str__(self) -> str:
        return self.description
