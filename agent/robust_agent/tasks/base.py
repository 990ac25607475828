"""What a model answers."""

from typing import ClassVar, TypeVar

import msgspec

TaskKind = str


class Task(msgspec.Struct, frozen=True, tag_field="kind"):
    """Frozen days and audits store a task by its fields, so behaviour goes in class variables and methods."""

    classes: tuple[str, ...] = ()
    positive: int = 1
    """Of two classes: the positive one's place in `classes`."""
    logits: bool = False
    """Scores are logits rather than probabilities."""
    output_range: tuple[float, float] | None = None
    """The declared range of a numeric outcome."""

    numeric: ClassVar[bool] = False
    """An answer is a number."""
    exclusive: ClassVar[bool] = False
    """An answer is exactly one of the classes."""
    per_class: ClassVar[bool] = False
    """Each class in turn is the positive one, and has a score of its own."""
    headline: ClassVar[tuple[str, ...]]
    """The metrics that a reader is shown first."""
    watched: ClassVar[tuple[str, ...]]
    """The metrics that say whether performance fell during an episode."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def columns(self) -> int:
        """How many classes are taken in turn as the positive one."""
        return len(self.classes) if self.per_class else 1


TASKS: dict[str, type[Task]] = {}
T = TypeVar("T", bound=type[Task])


def register(task: T) -> T:
    TASKS[str(task.__struct_config__.tag)] = task
    return task
