"""The top of a model's page: what happened, and what to do about it."""

from collections.abc import Iterator

from robust_agent.drift.wording import where
from robust_agent.sections.base import Alarm
from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import TONES, Line
from robust_agent.sections.explaining.report import Cause
from robust_agent.sections.explaining.text import cure
from robust_agent.sections.registry import gather
from robust_agent.sections.report import EpisodeReport, GoalResult, ModelReport
from robust_agent.sections.standing import Standing

_GOALS_NAMED = 2
_SERVING = "Check the service that runs the model: its errors, its load and its latest rollout."
_REMEDIES = {
    "error_rate": _SERVING,
    "latency_p95": _SERVING,
    "positive_rate": "See what other thresholds would flag: `robust-agent thresholds`.",
    "domain_coverage": "Find where the inputs outside the declared domain come from.",
}
_RETRAIN = "If the data is sound, retrain the model or go back to a version that met its goals."


def alarms(model: ModelReport) -> list[Alarm]:
    return gather(model, lambda section: section.alarms(model))


def happened(model: ModelReport, standing: Standing) -> Iterator[Line]:
    yield from (Line(mark.text, "bad") for mark in standing.outages)
    violations = [mark for mark in standing.marks if mark.kind == "violated"]
    yield from (Line(mark.text, "bad") for mark in violations[:_GOALS_NAMED])
    yield from (Line(alarm.text, "bad") for alarm in alarms(model))
    yield from (Line(mark.text, "doubt") for mark in standing.marks if mark.kind == "labels stopped")
    if episode := leading_episode(model):
        if episode.explanation and _lasting_causes(episode):
            yield Line(episode.explanation.description, "bad")
            return
        change = episode.changes[0]
        yield Line(f"{change.description}, {wording.lifetime(change, model.timezone)}.", "doubt")
        yield Line(wording.effect(episode), TONES[episode.performance])


def to_do(model: ModelReport, standing: Standing) -> list[str]:
    steps = list(dict.fromkeys([*_for_alarms(model, standing), *_for_drift(model), *_for_goals(model)]))
    return steps or ["Look into the warnings below." if wording.problems(model) else "Nothing is needed."]


def _goals(model: ModelReport, verdict: str) -> list[GoalResult]:
    return [goal for goal in model.goals if goal.worst_verdict == verdict]


def leading_episode(model: ModelReport) -> EpisodeReport | None:
    """One that is over matters only if it may be why a goal is violated."""
    for episode in model.drift.worst_first() if model.counts.predictions else ():
        if episode.ended is None or (episode.performance == "fell" and model.verdict == "violated"):
            return episode
    return None


def _lasting_causes(episode: EpisodeReport) -> list[Cause]:
    """The input that drifted first or furthest is often harmless, so these come before it."""
    causes = episode.explanation.causes if episode.explanation else []
    return [cause for cause in causes if cause.until is None or episode.ended]


def _for_alarms(model: ModelReport, standing: Standing) -> Iterator[str]:
    kinds = {mark.kind for mark in standing.marks}
    if model.failures:
        yield "Mend the failed job first: what it would have found is missing here."
    if "silent" in kinds or not model.counts.predictions:
        yield "Check that the model is serving and being logged, or choose another window."
    elif "labels stopped" in kinds:
        yield "Check what sends the outcomes."
    if "calls failing" in kinds:
        yield _SERVING
    yield from (alarm.to_do for alarm in alarms(model))


def _for_drift(model: ModelReport) -> Iterator[str]:
    if not (episode := leading_episode(model)):
        return
    change = episode.changes[0]
    if causes := _lasting_causes(episode):
        yield cure(causes[0])
    elif change.segment:
        when = wording.moment(change.onset, model.timezone)
        yield f"Find out what changed{where(change.segment)} around {when}, starting from {change.signal}."
    elif episode.performance == "held":
        yield "If the drift is expected to last, renew the reference: `robust-agent reference set`."
    elif change.kind in ("input", "dependence", "field"):
        when = wording.moment(change.onset, model.timezone)
        yield f"Find out what changed in {change.signal} around {when}. If its source is at fault, mend it."
    else:
        yield f"Find out what changed around {wording.moment(change.onset, model.timezone)}."


def _for_goals(model: ModelReport) -> Iterator[str]:
    if not model.goals and "goals" not in model.failures:
        yield "Set goals in the configuration, so that the next report has a verdict."
    elif violated := _goals(model, "violated"):
        yield from (_REMEDIES.get(goal.metric, _RETRAIN) for goal in violated)
    elif model.counts.predictions and (undecided := _goals(model, "undecided")):
        judged = model.matured or model
        if judged.label_bias or not judged.counts.labelled or any(goal.labels_needed for goal in undecided):
            yield "Wait for more labels, or have people judge a fair sample: `robust-agent audit draw`."
        else:
            yield "Do not count this as a pass. Each undecided goal below says what it lacks."
