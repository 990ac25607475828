"""What the statistics return. These go into the JSON report as they are, and hold finite numbers only."""

import math
from datetime import datetime
from typing import Literal

from msgspec import Struct

Verdict = Literal["met", "violated", "undecided"]


class Estimate(Struct, frozen=True, omit_defaults=True):
    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    """Why the value or its interval is missing."""
    note: str | None = None
    """What else a reader of the value should know."""
    signed: float | None = None
    """For `max_error`: that error as prediction minus outcome."""
    nominal: float | None = None
    """For `interval_coverage`: the share that the quantiles should cover."""


def finite_estimate(
    value: float, low: float, high: float, undefined: str, no_interval: str = "too few labels for an interval"
) -> Estimate:
    """Turns a NaN or an infinity into the reason for it."""
    if not math.isfinite(value):
        return Estimate(None, reason=undefined)
    if not (math.isfinite(low) and math.isfinite(high)):
        return Estimate(float(value), reason=no_interval)
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))


class Collapse(Struct, frozen=True):
    """The latest periods of a window, which are surely beyond a goal's limit."""

    since: datetime
    value: float
    low: float | None
    high: float | None


class Judgement(Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    estimate: Estimate
    """Of the metric; for `max_drop`, of its change from the reference."""
    reason: str | None = None
    labels_needed: int | None = None
    """About how many more labels would settle it, if the value stays where it is."""
    collapse: Collapse | None = None


class Confusion(Struct, frozen=True):
    classes: list[str]
    counts: list[list[int | float]]
    """Rows are the true class. Where rows have weights, these are their sums."""


class Curve(Struct, frozen=True):
    x: list[float]
    y: list[float]


class Curves(Struct, frozen=True, omit_defaults=True):
    """A curve that the labels cannot give is None."""

    roc: Curve | None = None
    """Recall against the false positive rate."""
    precision_recall: Curve | None = None
    """Precision against recall."""
    lift: Curve | None = None
    """Lift against the share of rows taken, highest scores first, by decile."""
    calibration: Curve | None = None
    """The share of positives against the mean score, in ten bins."""
    auc_error_bound: float = 0.0
    """The most that binning the scores can have moved the AUC."""


class Condition(Struct, frozen=True, omit_defaults=True):
    input: str
    test: Literal["<", ">=", "between", "is", "missing"]
    value: float | str | None = None
    below: float | None = None
    """For `between`: value <= input < below."""


class WeakSegment(Struct, frozen=True):
    """The figures come from the half of the sample that played no part in finding the segment."""

    description: str
    conditions: list[Condition]
    rows: int
    share: float
    metric: str
    inside: Estimate
    outside: Estimate
    at_like_size: bool = False
    """Errors grow with the prediction, so `outside` is scaled to the size of the segment's predictions."""


class Pairing(Struct, frozen=True):
    rows: int
    labelled: int
    agreement: Estimate
    kappa: Estimate
    difference: dict[str, Estimate]
    """Candidate minus control."""


class TrackRecord(Struct, frozen=True):
    """The estimate against the labels that did arrive."""

    metric: str
    periods: int
    labels: int
    contradicted: int
    """In how many of the periods the labels lay too far from the estimate."""
    mean_error: float
    mean_error_assuming_no_change: float
    last: datetime | None = None
    """The latest of those days."""


class Estimated(Struct, frozen=True, omit_defaults=True):
    metrics: dict[str, Estimate]
    """Empty once withdrawn."""
    rows: int
    """The scored rows that have no label; where labels are selective, all scored rows."""
    withdrawn: str | None = None
    record: TrackRecord | None = None
    """On production's labels."""
    reference_days: int = 0
    """How many of the reference's days the intervals rest on as well."""
    reference_in_order: bool = False
    """They rest on stretches of an undated reference, as if those were days."""
    days_ahead: int = 0
    """How far the rows lie from the labelled days, on average."""
    wanders_as_answers: bool = False
    """Labels are too few to show how its errors differ by day, so they are taken to as the answers do."""
