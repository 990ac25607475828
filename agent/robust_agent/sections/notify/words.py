"""What a message says."""

from collections.abc import Sequence

from robust_agent.sections.contents.episodes import handling
from robust_agent.sections.display import wording
from robust_agent.sections.notify.outbox import Message, Tone
from robust_agent.sections.report import ChangeReport, EpisodeReport, GoalResult
from robust_agent.sections.trials.report import TrialReport

_LISTED = 3
_STREAMS = {"traffic": "predictions", "labels": "labels"}


def goal_violated(goal: GoalResult) -> Message:
    return Message("failure", f"the goal {goal.name} is violated", _figures(goal))


def goal_over(name: str, goal: GoalResult | None) -> Message:
    if goal is None:
        return Message("success", f"the goal {name} was withdrawn", ["It is no longer in the configuration."])
    state = "is met again" if goal.verdict == "met" else f"no longer pages, and is {goal.verdict}"
    return Message("success", f"the goal {name} {state}", _figures(goal))


def _figures(goal: GoalResult) -> list[str]:
    measured = wording.measurement(goal, goal)
    lines = [f"Wanted {wording.requirement(goal)}." + f" Measured {measured}." * bool(measured)]
    violated = [(value, its) for value, its in goal.segments.items() if its.verdict == "violated"]
    lines += _some(
        [f"Where {goal.each} is {value}: {wording.measurement(goal, its)}" for value, its in violated]
    )
    return [*lines, goal.reason] if goal.reason and not violated else lines


def episode_open(episode: EpisodeReport, zone: str) -> Message:
    state = "has got worse" if episode.worse else "has opened"
    harm = ", and performance fell" if episode.performance == "fell" else ""
    title = f"drift episode {episode.id} {state}, led by {wording.lead(episode)}{harm}"
    lines = [*story(episode, zone), f"To stop its alerts: robust-agent episode ack {episode.id}"]
    return Message("warning", title, lines)


def episode_over(id: str, episode: EpisodeReport | None, zone: str, *, unseen: bool = False) -> Message:
    if episode is None:
        reason = "With more rows, or another reference, it is no episode."
        return Message("success", f"drift episode {id} was withdrawn", [reason])
    state = "was accepted" if episode.accepted else "came and went" if unseen else "is over"
    tone: Tone = "info" if unseen else "success"
    return Message(tone, f"drift episode {id}, led by {wording.lead(episode)}, {state}", story(episode, zone))


def story(episode: EpisodeReport, zone: str) -> list[str]:
    changes = [f"{it.description}, {wording.lifetime(it, zone)}" for it in episode.changes]
    cause = episode.explanation.description if episode.explanation and episode.explanation.causes else ""
    return list(filter(None, [cause, *_some(changes), wording.effect(episode), handling(episode, zone)]))


def silent(silence: ChangeReport, zone: str) -> Message:
    line = f"{silence.description}, {wording.lifetime(silence, zone)}"
    return Message("warning", f"{_STREAMS[silence.kind]} have stopped coming", [line])


def silence_over(kind: str) -> Message:
    return Message("success", f"{_STREAMS[kind]} are coming again", ["The pause is over."])


def trial_decided(trial: TrialReport) -> Message:
    if trial.harmful:
        return Message(
            "failure", f"the candidate of trial {trial.name} does harm: take it out", [trial.reason]
        )
    tone: Tone = "warning" if trial.decision == "invalid" else "info"
    return Message(tone, f"trial {trial.name} has ended: {trial.decision}", [trial.reason])


def job_failing(job: str, cause: str) -> Message:
    return Message("warning", f"the {job} job keeps failing", [cause])


def job_over(job: str) -> Message:
    return Message("success", f"the {job} job works again", ["Its latest run succeeded."])


def _some(lines: Sequence[str]) -> list[str]:
    return [*lines[:_LISTED], *[f"And {len(lines) - _LISTED:,} more."] * (len(lines) > _LISTED)]
