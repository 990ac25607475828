"""What makes a model urgent. Every list of models is ordered by it, and every headline agrees with it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, get_args

import msgspec

from robust_agent.core.estimates import Verdict
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import TONES, Tone
from robust_agent.sections.report import (
    WORST_FIRST,
    Counts,
    EpisodeReport,
    Finding,
    GoalResult,
    ModelReport,
    OwnWindow,
)

Kind = Literal[
    "silent",
    "calls failing",
    "violated",
    "harmful trial",
    "job failing",
    "performance fell",
    "incident",
    "labels stopped",
    "drift",
    "acknowledged",
]
_URGENCY: tuple[Kind, ...] = get_args(Kind)
_OUTAGES: tuple[Kind, ...] = ("silent", "calls failing")

_ENOUGH_CALLS, _FEWEST_FAILURES = 100, 3
_FAILING_SHARE, _FAILING_SHARE_OF_FEW = 0.05, 0.25


class Mark(msgspec.Struct, frozen=True):
    """They are stored with the gauges, so they hold no text that could name a row."""

    kind: Kind
    text: str
    episode: str | None = None

    @property
    def tone(self) -> Tone:
        if self.kind == "acknowledged":
            return "quiet"
        return "doubt" if self.kind in ("labels stopped", "drift") else "bad"


class Standing(msgspec.Struct, frozen=True):
    verdict: Verdict
    """Violated also if a goal is so only on its own window, by which its alert goes."""
    marks: list[Mark]
    """The most urgent first."""

    @classmethod
    def of(cls, report: ModelReport, latest: Iterable[Counts] | None = None) -> "Standing":
        """`latest` are ever longer stretches up to the present; by default, the report's own."""
        marks = [*_marks(report), *failing_calls(report, latest)]
        return cls(report.verdict, []).joined(marks)

    def joined(self, others: Sequence[Mark]) -> "Standing":
        """With the marks of kinds that it lacks."""
        kinds = {mark.kind for mark in self.marks}
        marks = [*self.marks, *(mark for mark in others if mark.kind not in kinds)]
        verdict = "violated" if any(mark.kind == "violated" for mark in marks) else self.verdict
        return Standing(verdict, sorted(marks, key=lambda mark: _URGENCY.index(mark.kind)))

    @property
    def outages(self) -> list[Mark]:
        """A verdict is only about the answers that were given, so it misses these."""
        return [mark for mark in self.marks if mark.kind in _OUTAGES]

    @property
    def lead(self) -> Mark | None:
        """What a page shows in the verdict's place: an outage, or any trouble that `met` would hide."""
        troubles = (
            [mark for mark in self.marks if mark.tone == "bad"] if self.verdict == "met" else self.outages
        )
        return next(iter(troubles), None)

    @property
    def status(self) -> str:
        return self.lead.kind if self.lead else self.verdict

    @property
    def badges(self) -> list[Mark]:
        """One mark of each kind."""
        return list({mark.kind: mark for mark in reversed(self.marks)}.values())[::-1]

    @property
    def urgency(self) -> list[int]:
        """Sorts the most urgent first."""
        ranks = [_URGENCY.index(mark.kind) for mark in self.badges]
        return [*ranks, len(_URGENCY) + WORST_FIRST.index(self.verdict)]

    @property
    def tone(self) -> Tone:
        return "bad" if self.lead else TONES[self.verdict]

    @property
    def headline(self) -> str:
        but = f", {'but' if self.verdict == 'met' else 'and'} {self.lead.kind.upper()}" if self.lead else ""
        return self.verdict.upper() + but


def by_urgency(models: dict[str, ModelReport]) -> list[tuple[str, ModelReport]]:
    return sorted(models.items(), key=lambda entry: Standing.of(entry[1]).urgency)


def failing_calls(report: ModelReport, latest: Iterable[Counts] | None = None) -> Iterator[Mark]:
    """Judged on the latest calls, which a week of good ones must not hide. A goal can allow for more."""
    allowed = [goal.max for goal in report.goals if goal.metric == "error_rate" and goal.max is not None]
    for recent in (report.latest_calls or [report.counts]) if latest is None else latest:
        calls, failed = recent.predictions, recent.failed
        usual = _FAILING_SHARE if calls >= _ENOUGH_CALLS else _FAILING_SHARE_OF_FEW
        if failed >= _FEWEST_FAILURES and failed > max([usual, *allowed]) * calls:
            yield Mark("calls failing", f"{failed:,} of the latest {calls:,} calls failed.")
            return
        if calls >= _ENOUGH_CALLS:
            return


def _marks(report: ModelReport) -> Iterator[Mark]:
    for silence in report.drift.silences:
        kind: Kind = "silent" if silence.kind == "traffic" else "labels stopped"
        what = "prediction" if silence.kind == "traffic" else "label"
        yield Mark(kind, f"No {what} since {wording.moment(silence.onset, report.timezone)}.")
    yield from (Mark("violated", words) for goal in report.goals if (words := violation(goal)))
    for trial in report.trials:
        if trial.harmful:
            yield Mark("harmful trial", f"The candidate of trial {trial.name} does harm.")
    yield from (Mark("job failing", f"The {job} job failed.") for job in report.failures)
    for incident in report.incidents:
        if not incident.closed and incident.severity != "minor":
            yield Mark("incident", f"Incident {incident.number} is open, and {incident.severity}.")
    yield from (_episode(its, report.timezone) for its in report.drift.worst_first() if its.ended is None)


def violation(goal: GoalResult) -> str:
    """Empty unless it is violated, on the report's window or on its own."""
    own = goal.own_window if goal.is_violated_only_on_its_own_window else None
    if (found := own or goal).verdict != "violated":
        return ""
    value, finding = next(iter(unmet_segments(goal, own)), (None, found))
    measured = wording.measurement(goal, finding) + ("" if value is None else f" in {value}")
    when = f" over the last {own.window}" if own else ""
    return f"{goal.name}: wanted {wording.requirement(goal)}; measured {measured}{when}."


def unmet_segments(goal: GoalResult, own: OwnWindow | None = None) -> list[tuple[str, Finding]]:
    """The violated first, and of those the furthest from the limit."""
    unmet = [entry for entry in (own or goal).segments.items() if entry[1].verdict != "met"]
    limit = goal.min or goal.max or 0
    return sorted(
        unmet, key=lambda entry: (entry[1].verdict != "violated", -abs((entry[1].value or 0) - limit))
    )


def _episode(episode: EpisodeReport, zone: str) -> Mark:
    kind: Kind = "performance fell" if episode.performance == "fell" else "drift"
    change = episode.changes[0]
    words = f"{change.description}, {wording.lifetime(change, zone)}."
    return Mark("acknowledged" if episode.acknowledged else kind, words, episode.id)
