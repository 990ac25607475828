"""The report in a few sentences."""

from typing import Literal

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import Metric, metrics_for
from robust_agent.sections.display.wording import lead, listed
from robust_agent.sections.report import OUTPUT_NAMES, GoalResult, ModelReport
from robust_agent.sections.standing import failing_calls

_PERFORMANCE = {
    "fell": "and measured performance fell",
    "held": "but measured performance held",
    "unknown": "and its effect on performance is not known yet",
}
_OF_DRIFT = {"rows", "input", "output", "version"}


def conclude(report: ModelReport) -> str:
    parts = (_verdict, _failing_calls, _drift, _outputs, _silence, _unwatched)
    return " ".join(filter(None, (part(report) for part in parts)))


def direction_of_change(metric: Metric, change: Estimate) -> Literal["better", "worse", ""]:
    """Empty unless the whole interval is on one side of zero."""
    if change.low is None or change.high is None or change.low <= 0 <= change.high:
        return ""
    if metric.direction not in ("higher", "lower"):
        return ""
    return "better" if (change.low > 0) == (metric.direction == "higher") else "worse"


def _goals(report: ModelReport) -> str:
    judged = report.matured or report
    if not report.has_records:
        return "No predictions were logged in this window. No records have come yet."
    if not report.counts.predictions and not judged.counts.predictions:
        return "No predictions were logged in this window."
    if "goals" in report.failures:
        return "There is no verdict."
    if not report.goals:
        return f"No goals are set, so there is no verdict. {_contrast(report)}".strip()
    deciding = [goal for goal in report.goals if goal.verdict == report.verdict]
    if report.verdict == "met":
        few = {1: "Its goal is met.", 2: "Both goals are met."}
        return few.get(len(deciding), f"All {len(deciding)} goals are met.")
    names = ", ".join(goal.name for goal in deciding)
    subject = f"The goal {names} is" if len(deciding) == 1 else f"The goals {names} are"
    return f"{subject} {report.verdict}{_cause(deciding)}."


def _verdict(report: ModelReport) -> str:
    """A goal's alert goes by its own window, so a violation there comes first, and nothing is called met."""
    names, rest = (
        [goal.name for goal in report.goals if goal.is_violated_only_on_its_own_window],
        _goals(report),
    )
    if not names:
        return rest
    own = f"On their own windows, {listed(names)} are" if names[1:] else f"On its own window, {names[0]} is"
    rest = "" if report.verdict == "met" else f" Over the report's window: {rest[0].lower()}{rest[1:]}"
    return f"{own} violated.{rest}"


def _cause(goals: list[GoalResult]) -> str:
    reasons = {goal.reason for goal in goals}
    if len(reasons) > 1 or not (reason := reasons.pop()):
        return ""
    return reason.removeprefix(goals[0].verdict) if goals[0].segments else f": {reason.rstrip('.')}"


def _contrast(report: ModelReport) -> str:
    judged = report.matured or report
    if not judged.counts.labelled and report.as_task().awaits_outcomes:
        return "No row is labelled yet."
    if judged.label_bias:
        return ""
    catalogue = metrics_for(report.as_task())
    changes = ((name, judged.change[name]) for name in report.as_task().leading if name in judged.change)
    worse = [name for name, moved in changes if direction_of_change(catalogue[name], moved) == "worse"]
    return f"Worse than the reference: {', '.join(worse)}." if worse else ""


def _drift(report: ModelReport) -> str:
    drift = report.drift
    if not report.counts.predictions:
        return ""
    if episode := next((episode for episode in drift.worst_first() if episode.ended is None), None):
        return f"Drift is under way, led by {lead(episode)}, {_PERFORMANCE[episode.performance]}."
    if drift.episodes:
        count = len(drift.episodes)
        return "One drift episode came and went." if count == 1 else f"{count} drift episodes came and went."
    if shifted := [name for name, _ in drift.furthest()]:
        more = f" and {len(shifted) - 3} more" if len(shifted) > 3 else ""
        return f"Inputs differ from the reference: {', '.join(shifted[:3])}{more}."
    if any(found.shifted for found in drift.outputs.values()):
        return ""
    kinds = {gap.kind for gap in report.unwatched}
    looked = drift.watched or any(found.distance is not None for found in drift.features.values())
    if (
        "drift" in kinds
        or not looked
        or report.failures.keys() & {"episodes", "inputs", "outputs", "unwatched"}
    ):
        return ""
    partly = kinds & _OF_DRIFT or _not_compared(report)
    return "Nothing that is watched has drifted." if partly else "No drift was found."


def _not_compared(report: ModelReport) -> list[str]:
    return [OUTPUT_NAMES[name] for name, found in report.drift.outputs.items() if found.distance is None]


def _outputs(report: ModelReport) -> str:
    """An open episode has said what matters more."""
    if report.drift.active:
        return ""
    shifted = [OUTPUT_NAMES[name] for name, found in report.drift.outputs.items() if found.shifted]
    sentences = [f"These differ from the reference: {listed(shifted)}."] if shifted else []
    if names := _not_compared(report):
        sentences.append(f"Not compared with the reference: {listed(names)}.")
    return " ".join(sentences)


def _unwatched(report: ModelReport) -> str:
    sentences = [f"The {job} job failed." for job in report.failures]
    if any(gap.kind == "drift" for gap in report.unwatched):
        sentences.append("The detectors have not watched these rows for drift.")
    elif names := [name for gap in report.unwatched if gap.kind != "goal" for name in gap.names]:
        sentences.append(f"Not fully watched: {listed(list(dict.fromkeys(names)))}.")
    return " ".join(sentences)


def _silence(report: ModelReport) -> str:
    stopped = {silence.kind for silence in report.drift.silences}
    if "traffic" in stopped:
        return "Predictions have stopped coming."
    return "Labels have stopped coming." if stopped else ""


def _failing_calls(report: ModelReport) -> str:
    return "".join(mark.text for mark in failing_calls(report))
