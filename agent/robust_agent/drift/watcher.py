"""Streaming drift detection for one model against one reference."""

from functools import partial

from robust_agent.core.arrays import Ints, Observations
from robust_agent.core.packing import copied
from robust_agent.drift.calendar.keeper import Keeper
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.baseline import UNLEARNED, Baseline
from robust_agent.drift.reference.readings import read_labelled, read_served, weighed_labels
from robust_agent.drift.renames import Renames
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import State, StreamState
from robust_agent.drift.streams.fields import Fields
from robust_agent.drift.streams.pauses import Pauses
from robust_agent.drift.streams.stream import Stream
from robust_agent.drift.streams.topics import TopicWatcher
from robust_agent.drift.vocabulary.watch import WordWatcher
from robust_agent.features.neighbours import Neighbours
from robust_agent.tasks import Task
from robust_agent.tasks.base import surely_judged


class Watcher:
    """Served rows and labels are independent streams. How they interleave, batch sizes and restarts from
    `state` never change what is found.
    """

    def __init__(
        self,
        task: Task,
        settings: Settings,
        baseline: Baseline | None,
        state: State | None = None,
        neighbours: dict[str, Neighbours] | None = None,
    ) -> None:
        self._task, self._settings, self._baseline = task, settings, baseline
        self._found: list[Change] = []
        if state is None:
            traffic = baseline.pauses if baseline else Pauses("traffic")
            fields = Fields(baseline.fields if baseline else [])
            priors = baseline.segments if baseline else UNLEARNED
            streams = StreamState(segments=priors[0]), StreamState(segments=priors[1])
            state = State(traffic, Pauses("labels"), fields, *streams, sees_unknown_outcomes=True)
        self._sees_unknown = state.sees_unknown_outcomes
        self._traffic, self._labels = copied(state.traffic), copied(state.labels)
        self._fields = copied(state.fields)
        alarmed = (
            [held.change.signal for held in state.served.detection.open] if state.served.detection else []
        )
        calendar = baseline.calendar if baseline and baseline.served else None
        self._keeper = copied(state.keeper) or Keeper.start(calendar, alarmed)
        served, labelled = (baseline.served, baseline.labelled) if baseline else (None, None)
        self._renames = copied(state.renames) or Renames.start(served, alarmed)
        self._served = Stream(served, settings, state.served, self._found.append, served=True)
        self._labelled = Stream(labelled, settings, state.labelled, self._found.append, served=False)
        self._topics = TopicWatcher(neighbours or {}, settings, state.topics)
        self._words = WordWatcher(baseline.lexicons if baseline else {}, settings, state.words)

    @property
    def state(self) -> State:
        traffic, labels, fields = copied(self._traffic), copied(self._labels), copied(self._fields)
        keeper, renames = copied(self._keeper), copied(self._renames)
        streams = self._served.state, self._labelled.state
        topics, words = self._topics.state, self._words.state
        return State(
            traffic, labels, fields, *streams, topics, self._sees_unknown, keeper, renames, {}, words
        )

    def updates(self) -> list[Change]:
        """The changes that were opened, reworded or ended since this watcher was built."""
        latest = {change.key: change for change in self._found}
        return sorted(latest.values(), key=lambda change: (change.detected, change.key))

    def observe(self, observations: Observations) -> None:
        """Served rows, in the order of their timestamps."""
        times = observations.timestamps
        if times is None:
            raise ValueError("rows from production need timestamps")
        if not len(times):
            return
        self._found.extend(self._traffic.observe(times, self._settings))
        self._found.extend(self._fields.observe(times, observations.inputs.unlisted))
        self._found.extend(self._topics.observe(times, observations.inputs.vector))
        self._found.extend(self._words.observe(times, observations))
        observations, departures = self._keeper.observe(observations, self._settings)
        observations, renames = self._renames.observe(observations)
        self._found.extend([*departures, *renames])
        read = partial(read_served, self._task, profiles={})
        if self._baseline is not None and self._baseline.served is not None:
            read = partial(read, profiles=self._baseline.profiles, outputs=self._baseline.has_outputs)
        self._served.observe(observations, read)

    def observe_labels(self, matured: Ints, observations: Observations) -> None:
        """Labelled rows, in the order in which their labels matured."""
        rows = observations.rows
        if rows.labelled.any():
            self._found.extend(self._labels.observe(matured[rows.labelled], self._settings))
            counted = weighed_labels(rows) & (self._sees_unknown or surely_judged(rows))
            observations = observations if counted.all() else observations[counted]
            self._labelled.observe(observations, partial(read_labelled, self._task))

    def settle(self) -> None:
        """For a batch model: the rows passed so far end on the end of a run."""
        self._served.settle()
        self._found.extend([*self._topics.settle(), *self._words.settle()])

    def settle_labels(self) -> None:
        """For a batch model: no more labels are about to come. Without this, a run's labels are judged when
        the next run's begin.
        """
        self._labelled.settle()
