"""What has opened or ended since the last look. It runs under the model's lock, so each is noticed once."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import NamedTuple, cast
from urllib.parse import quote

from msgspec.structs import replace

from robust_agent.config.receivers import Event, named
from robust_agent.config.schema import Config
from robust_agent.core.times import BEGINNING, DAY, END, MINUTE, from_datetime
from robust_agent.pipeline.catch_up import attempt
from robust_agent.pipeline.context import JobContext
from robust_agent.sections.episodes.decisions import as_it_stands
from robust_agent.sections.explaining.stored import kept_explanations
from robust_agent.sections.notify import outbox, words
from robust_agent.sections.notify.outbox import Message, Subject, Waiting
from robust_agent.sections.report import EpisodeReport, GoalResult, ModelReport
from robust_agent.sections.results import detectors_ran
from robust_agent.sections.stored import Assessor

_PAGING_HOLDS = DAY
_PENDING, _PENDING_RUNS = 2 * MINUTE, 4
"""These two times are those of the alert RobustGoalViolated."""
_RECENT = DAY
"""What happened longer before the last look is history, however lately it was loaded."""
_KEPT_FOR_STRANGERS = DAY
"""Messages for a receiver that is not configured. Another agent may have it, as in a rolling update."""


class _Open(NamedTuple):
    subject: str
    """Its event, and a name."""
    message: Callable[[], Message]
    pending: bool = False
    """It must last for a while first."""
    muted: bool = False


def pending_time(config: Config) -> int:
    return min(_PENDING, _PENDING_RUNS * config.interval)


def notice(context: JobContext, config: Config, report: ModelReport | None, *, once: bool = False) -> None:
    """`report` is the one behind the gauges; None if that failed. `once`: no other look follows soon."""
    _Look(context, config, report, once).run()


class _Look:
    def __init__(self, context: JobContext, config: Config, report: ModelReport | None, once: bool) -> None:
        self._context, self._config, self._report = context, config, report
        self._stored, self._now = Assessor(context, config.interval), context.clock
        self._zone, self._wait = context.model.timezone, 0 if once else pending_time(config)
        self._page = config.public_url or (None if once else config.own_url)
        self._before = outbox.load_noticed(context.session, context.name)
        self._noticed = deepcopy(self._before)
        self._recent = min(self._now, self._before.looked or END) - _RECENT - (context.model.cadence or 0)
        self._messages: list[tuple[str, Message]] = []

    def run(self) -> None:
        session, name, noticed = self._context.session, self._context.name, self._noticed
        noticed.receivers = {its.key: label for label, its in named(self._config.notify).items()}
        if self._config.notify:
            self._look()
        stray = [
            its
            for its in outbox.waiting(session, name)
            if its.receiver not in noticed.receivers and its.created < self._now - _KEPT_FOR_STRANGERS
        ]
        if noticed == self._before and not stray:
            return
        with session.transaction():
            for place in stray:
                outbox.remove(session, place)
            for receiver, message in self._messages:
                noticed.messages += 1
                outbox.put(session, Waiting(self._now, noticed.messages, name, receiver), message)
            outbox.save_noticed(session, name, noticed)

    def _look(self) -> None:
        failed, report = self._context.failures, self._report
        found: dict[Event, Iterator[_Open]] = {"job": self._jobs()}
        # What could not be judged has neither opened nor ended.
        if report and "episodes" not in failed and detectors_ran(failed):
            found |= {"episode": self._episodes(report), "silence": self._silences(report)}
        if report and "goals" not in failed:
            found["goal"] = self._goals(report)
        if report and "trials" not in failed:
            found["trial"] = self._trials(report)
        lasting = {its.subject: its for each in found.values() for its in each}
        for subject in [its for its in self._noticed.subjects if its not in lasting]:
            if report and _event(subject) in found:
                self._end(subject, report)
        for its in lasting.values():
            self._open(its)
        self._noticed.looked = self._now

    def _open(self, found: _Open) -> None:
        known = self._noticed.subjects.setdefault(found.subject, Subject(self._now))
        known.since, known.quiet_since = min(known.since, self._now), None
        if found.muted or (found.pending and self._now - known.since < self._wait):
            return
        event, name = _event(found.subject), self._context.name
        wanting = dict.fromkeys(its.key for its in self._config.notify if its.wants(name, event))
        if untold := [key for key in wanting if key not in known.told]:
            self._tell(untold, found.subject, found.message())
            known.told += untold

    def _end(self, subject: str, report: ModelReport) -> None:
        known = self._noticed.subjects[subject]
        known.quiet_since = min(known.quiet_since or END, self._now)
        if known.told and self._now - known.quiet_since < self._wait:
            return
        del self._noticed.subjects[subject]
        if known.told and (message := self._ending(subject, report)):
            self._tell(known.told, subject, message)

    def _ending(self, subject: str, report: ModelReport) -> Message | None:
        event, name = subject.split(" ", 1)
        if event == "goal":
            return words.goal_over(name, next((its for its in report.goals if its.name == name), None))
        if event == "episode":
            stands = any(name in its.ids for its in self._stored.episodes(BEGINNING, END))
            return words.episode_over(name, as_it_stands(self._stored, name) if stands else None, self._zone)
        return {"silence": words.silence_over, "job": words.job_over}.get(event, lambda _: None)(name)

    def _tell(self, receivers: list[str], subject: str, message: Message) -> None:
        model, (event, name) = self._context.name, subject.split(" ", 1)
        path = f"/models/{quote(model, safe='')}" + f"/episodes/{name}" * (event == "episode")
        whole = replace(
            message,
            title=f"{model}: {message.title}",
            link=self._page and self._page + path,
            subject=f"{model} {subject}",
        )
        self._messages += [(receiver, whole) for receiver in receivers]

    def _goals(self, report: ModelReport) -> Iterator[_Open]:
        """Once one has ended it must page afresh, so a verdict on the edge does not come and go."""
        for goal in report.goals:
            subject = f"goal {goal.name}"
            known = self._noticed.subjects.get(subject)
            if goal.pages:
                self._noticed.subjects.setdefault(subject, Subject(self._now)).last_paged = self._now
            lately = known and self._now - (known.last_paged or 0) < _PAGING_HOLDS
            if goal.pages or (lately and goal.verdict == "violated"):
                yield _Open(subject, partial(self._violated, goal, report), pending=True)

    def _violated(self, goal: GoalResult, report: ModelReport) -> Message:
        message = words.goal_violated(goal)
        for episode in report.drift.worst_first()[:1]:
            story = words.story(self._explained(episode), self._zone)
            message.lines.extend([f"Drift episode {episode.id} is open.", *story])
        return message

    def _episodes(self, report: ModelReport) -> Iterator[_Open]:
        noticed, progress = self._noticed, self._context.progress
        recent = {its.id: its for its in self._stored.episodes(self._recent - (self._context.wait or 0), END)}
        # While old rows are being loaded, every episode of theirs is open for a moment.
        is_old = (progress.last_prediction or 0) < self._now - _RECENT
        for episode in report.drift.episodes:
            subject = self._subject_of(recent[episode.id].ids)
            known = noticed.subjects.setdefault(subject, Subject(self._now))
            if is_old and progress.last_prediction != noticed.rows_until:
                known.since = self._now
            if episode.worse and episode.acknowledgement and known.lapsed != episode.acknowledgement.at:
                known.lapsed = episode.acknowledgement.at
                self._tell(known.told, subject, self._opened(episode))
            yield _Open(subject, partial(self._opened, episode), is_old, episode.acknowledged)
        for its in recent.values() if noticed.rows_until else ():
            is_a_pause = all(it.kind in ("traffic", "labels") and not it.segment for it in its.changes)
            if its.ended and not (its.accepted or is_a_pause) and set(its.ids).isdisjoint(noticed.episodes):
                self._came_and_went(its.id)
        noticed.episodes, noticed.rows_until = list(recent), progress.last_prediction

    def _subject_of(self, ids: tuple[str, ...]) -> str:
        """Episodes that have turned out to be one go on as the first that people were told of."""
        subjects = self._noticed.subjects
        first, *others = [its for id in ids if (its := f"episode {id}") in subjects] or [f"episode {ids[0]}"]
        for other in others:
            subjects[first].told = list(dict.fromkeys(subjects[first].told + subjects.pop(other).told))
        return first

    def _opened(self, episode: EpisodeReport) -> Message:
        return words.episode_open(self._explained(episode), self._zone)

    def _explained(self, episode: EpisodeReport) -> EpisodeReport:
        if episode.performance != "fell":
            return episode
        found = [its for its in self._stored.episodes(self._recent, END) if its.id == episode.id]
        # The message goes out even if this fails.
        kept = attempt(self._context, "explain", lambda _: kept_explanations(self._stored, found, self._now))
        return replace(episode, explanation=kept[0] if kept else None)

    def _came_and_went(self, id: str) -> None:
        wanting = {its.key for its in self._config.notify if its.wants(self._context.name, "episode")}
        message = words.episode_over(id, as_it_stands(self._stored, id), self._zone, unseen=True)
        self._tell(sorted(wanting), f"episode {id}", message)

    def _silences(self, report: ModelReport) -> Iterator[_Open]:
        stopped = {silence.kind for silence in report.drift.silences}
        for its in report.drift.silences:
            muted = from_datetime(its.detected) < self._recent or (
                its.kind == "labels" and "traffic" in stopped
            )
            yield _Open(f"silence {its.kind}", partial(words.silent, its, self._zone), True, muted)

    def _trials(self, report: ModelReport) -> Iterator[_Open]:
        for trial in report.trials:
            if trial.decided and from_datetime(trial.decided) >= self._recent:
                yield _Open(f"trial {trial.name}", partial(words.trial_decided, trial))

    def _jobs(self) -> Iterator[_Open]:
        for job, cause in list(self._context.failures.items()):
            yield _Open(f"job {job}", partial(words.job_failing, job, cause), pending=True)


def _event(subject: str) -> Event:
    return cast(Event, subject.partition(" ")[0])
