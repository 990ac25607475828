"""What is reported of audits. The JSON form is these fields as they stand."""

from datetime import datetime

from msgspec import Struct

from robust_agent.core.estimates import Estimate


class ReviewerPair(Struct, kw_only=True):
    reviewers: tuple[str, str]
    rows: int
    """That both have answered."""
    agreement: Estimate
    cohen_kappa: Estimate


class Agreement(Struct, kw_only=True):
    """Between reviewers, on the rows that at least two have answered. Adjudicators are left out."""

    rows: int
    agreement: Estimate
    """The chance that two answers for one row are the same."""
    fleiss_kappa: Estimate
    pairs: list[ReviewerPair]


class Disagreement(Struct, kw_only=True):
    id: str
    answers: dict[str, str]
    """By reviewer."""
    outcome: str | None
    """The answer that stands; None while a tie waits for an adjudicator."""
    adjudicator: str | None = None


class AuditSlice(Struct, kw_only=True):
    predictions: int
    labelled: int
    metrics: dict[str, Estimate]


class AuditReport(Struct, kw_only=True):
    name: str
    model: str
    drawn: datetime
    since: datetime
    until: datetime
    goal: str | None
    """That the draw was aimed at."""
    method: str
    """How the rows were drawn, in words."""
    blind: bool
    """The reviewers' file did not show the model's answers."""
    predictions: int
    """That could have been drawn. The metrics describe all of these."""
    size: int
    """Rows drawn: those labelled, those tied, and those unreviewed."""
    labelled: int
    tied: int
    unreviewed: int
    metrics: dict[str, Estimate]
    segments: dict[str, dict[str, AuditSlice]] = {}
    """Input, then value."""
    reviewers: dict[str, int] = {}
    """How many rows each has answered."""
    agreement: Agreement | None = None
    """None until two reviewers have answered one row."""
    disagreements: list[Disagreement] = []
    """Ties first. A model's report lists only the first few; `audit status` lists all."""
    disputed: int = 0
    """How many disagreements there are."""
    notes: list[str] = []
