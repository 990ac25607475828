"""The top of a model's page: what happened, and what to do about it."""

from collections.abc import Iterator

from robust_agent.render import wording
from robust_agent.render.html.drift import ranked_episodes
from robust_agent.render.parts import TONES, Line
from robust_agent.sections.report import EpisodeReport, Finding, GoalResult, ModelReport

_SEVERITY = {"violated": 0, "undecided": 1, "met": 2}
_GOALS_NAMED = 2
_SERVING = "Check the service that runs the model: its errors, its load and its latest rollout."
_REMEDIES = {
    "error_rate": _SERVING,
    "latency_p95": _SERVING,
    "domain_coverage": "Find where the inputs outside the declared domain come from.",
}
_RETRAIN = "If the data is sound, retrain the model or go back to a version that met its goals."


def severity(verdict: str) -> int:
    return _SEVERITY[verdict]


def worst_first(goals: list[GoalResult]) -> list[GoalResult]:
    return sorted(goals, key=lambda goal: severity(goal.verdict))


def unmet_segments(goal: GoalResult) -> list[tuple[str, Finding]]:
    """The violated first, and of those the furthest from the limit."""
    unmet = [(value, finding) for value, finding in goal.segments.items() if finding.verdict != "met"]
    limit = goal.min or goal.max or 0
    return sorted(unmet, key=lambda entry: (severity(entry[1].verdict), -abs((entry[1].value or 0) - limit)))


def alarms(model: ModelReport) -> list[Line]:
    """What needs a person whatever the goals say."""
    return [
        *(
            Line(f"Trial {trial.name} is harmful: {trial.reason}.", "bad")
            for trial in model.trials
            if trial.harmful
        ),
        *(
            Line(f"Open {incident.severity} incident: {incident.summary}", "bad")
            for incident in model.incidents
            if not incident.closed and incident.severity != "minor"
        ),
    ]


def happened(model: ModelReport) -> Iterator[Line]:
    for goal in _goals(model, "violated")[:_GOALS_NAMED]:
        value, finding = next(iter(unmet_segments(goal)), (None, goal))
        measured = wording.measurement(goal, finding) + ("" if value is None else f" in {value}")
        yield Line(f"{goal.name}: wanted {wording.requirement(goal)}; measured {measured}.", "bad")
    yield from alarms(model)
    for silence in model.drift.silences:
        yield Line(f"{silence.description}, {wording.lifetime(silence, model.timezone)}.", "doubt")
    if episode := _leading_episode(model):
        change = episode.changes[0]
        yield Line(f"{change.description}, {wording.lifetime(change, model.timezone)}.", "doubt")
        yield Line(wording.effect(episode), TONES[episode.performance])


def to_do(model: ModelReport) -> list[str]:
    steps = [*_for_alarms(model), *_for_drift(model), *_for_goals(model)]
    return steps or ["Look into the warnings below." if wording.problems(model) else "Nothing is needed."]


def _goals(model: ModelReport, verdict: str) -> list[GoalResult]:
    return [goal for goal in model.goals if goal.verdict == verdict]


def _leading_episode(model: ModelReport) -> EpisodeReport | None:
    """One that is over matters only if it may be why a goal is violated."""
    for episode in ranked_episodes(model) if model.counts.predictions else ():
        if episode.ended is None or (episode.performance == "fell" and model.verdict == "violated"):
            return episode
    return None


def _for_alarms(model: ModelReport) -> Iterator[str]:
    if model.failures:
        yield "Mend the failed job first: what it would have found is missing here."
    if harmful := [trial.name for trial in model.trials if trial.harmful]:
        yield f"See that the candidate of {', '.join(harmful)} is out of service."
    if len(alarms(model)) > len(harmful):
        yield "Follow up the open incidents."
    stopped = {silence.kind for silence in model.drift.silences}
    if "traffic" in stopped or not model.counts.predictions:
        yield "Check that the model is serving and being logged, or choose another window."
    elif stopped:
        yield "Check what sends the outcomes."


def _for_drift(model: ModelReport) -> Iterator[str]:
    if not (episode := _leading_episode(model)):
        return
    change = episode.changes[0]
    if episode.performance == "held":
        yield "If the drift is expected to last, renew the reference: `robust-agent reference set`."
    elif change.kind in ("input", "dependence", "field"):
        when = wording.moment(change.onset, model.timezone)
        yield f"Find out what changed in {change.signal} around {when}. If its source is at fault, mend it."
    else:
        yield f"Find out what changed around {wording.moment(change.onset, model.timezone)}."


def _for_goals(model: ModelReport) -> Iterator[str]:
    if not model.goals:
        yield "Set goals in the configuration, so that the next report has a verdict."
    elif model.verdict == "violated":
        yield from dict.fromkeys(_REMEDIES.get(goal.metric, _RETRAIN) for goal in _goals(model, "violated"))
    elif model.counts.predictions and (undecided := _goals(model, "undecided")):
        judged = model.matured or model
        if judged.label_bias or not judged.counts.labelled or any(goal.labels_needed for goal in undecided):
            yield "Wait for more labels, or have people judge a fair sample: `robust-agent audit draw`."
        else:
            yield "Do not count this as a pass. Each undecided goal below says what it lacks."
