"""Finding every version's answer to a call, whenever it was logged."""

import polars as pl

from robust_agent.store.database import Session
from robust_agent.store.schema import predictions


def locate(session: Session, model: str, ids: pl.Series) -> pl.DataFrame:
    """The `id`, `version`, `timestamp` and `batch` of each."""
    wanted = ["id", "version", "timestamp", "batch"]
    return session.lookup(predictions.c.id, ids, wanted, predictions.c.model == model)
