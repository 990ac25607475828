"""The kinds of model that can be watched, one to a file."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from robust_agent.core.discovery import import_modules_of
from robust_agent.tasks.base import TASKS, Task

import_modules_of(__name__)

if TYPE_CHECKING:
    StoredTask = Task
else:
    StoredTask = reduce(or_, TASKS.values())  # so that a stored one is decoded as its own class

__all__ = ["TASKS", "StoredTask", "Task"]
