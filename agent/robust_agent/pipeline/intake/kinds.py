"""How each kind of posted record is stored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.pipeline.intake.measurements import store_measurements
from robust_agent.store.database import Session
from robust_collectors.wire import Kind

Store = Callable[[Session, str, Model, Sequence[Any]], list[Receipt]]
"""Commits the decoded bodies of one model, and gives a receipt for each."""

STORES: dict[Kind, Store] = {
    "predictions": partial(bodies.store, "predictions"),
    "outcomes": partial(bodies.store, "outcomes"),
    "measurements": store_measurements,
}
