"""A detector says which signals have moved. Wording a change and ending it are not its job."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.streams.weighing import Weighed


class Detector:
    name: ClassVar[str]
    """Its state is stored under it."""
    State: ClassVar[Any] = dict
    """Plain data and arrays. It starts as `State()`, also on a stream that others have long been reading."""
    relative: ClassVar[bool] = False
    """It compares with the recent past, so it may find a further step where a change is already open."""

    def __init__(self, alarms: OpenAlarms, state: Any) -> None:
        self.alarms, self.state = alarms, state

    def note(self, readings: Readings) -> None:
        """The stream's next rows, before the blocks that they complete are read."""

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        """For each block in turn, the alarms that it raises. They are dealt with before the next is read."""
        raise NotImplementedError

    def saved(self) -> Any:
        return self.state

    def handed_on(self) -> Any:
        """The state with which to start on the next rolling reference, if any outlives this one."""

    def rival(self, topic: Topic) -> tuple[float, Lead] | None:
        """Evidence that an open change has not ended, but crossed to the far side or turned into another."""

    def doubts(self, lead: Lead) -> bool:
        """Whether to dismiss an alarm, whichever detector raised it."""
        return False

    def ending(self, topic: Topic, ended: int | None) -> int | None:
        """When an open change ended, or None if it goes on. `ended` is what the blocks say."""
        return ended

    def opened(self, topic: Topic) -> None:
        """A change has begun, whichever detector found it."""

    def forget(self, topic: Topic) -> None:
        """The change has ended, or the alarm was dismissed."""

    def lead(self, topic: Topic) -> Lead | None:
        """What shows an open change best by now, for rewording it."""


DETECTORS: dict[str, type[Detector]] = {}
T = TypeVar("T", bound=type[Detector])


def register(detector: T) -> T:
    DETECTORS[detector.name] = detector
    return detector
