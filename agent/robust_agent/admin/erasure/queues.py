"""Erasing what waits outside the blocks: outcomes not yet folded, rejects and KServe's halves."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.core.times import BEGINNING
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.intake import mentions
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.pipeline.kserve import SIDES, unpacked
from robust_agent.store import batches, halves, rejects
from robust_agent.store.database import Session
from robust_agent.store.rejects import SetAside


def ids_of(history: ModelHistory, subjects: Subjects) -> Iterator[pl.Series]:
    """A record that was never stored may still have an outcome that was."""
    for pages in (_rejects(history), _calls(history)):
        for _, found in pages:
            theirs = pl.col("place").is_in(_places(found, subjects))
            yield found.filter(theirs, field="id")["name"].drop_nulls()


def erase_waiting_outcomes(session: Session, name: str, keys: pl.Series) -> None:
    """Inside the caller's transaction."""
    if keys.is_empty():
        return
    for number in batches.numbers_waiting(session, name):
        for waiting in batches.outcomes_of(session, [number]):
            kept = waiting.filter(~pl.col("id").is_in(keys.implode()))
            if kept.height < waiting.height:
                batches.attach_outcomes(session, number, kept)


def erase_rejects(history: ModelHistory, subjects: Subjects) -> int:
    erased = 0
    for page, found in _rejects(history):
        theirs = [page[place] for place in _places(found, subjects)]
        with history.session.transaction():
            rejects.release(history.session, history.name, theirs)
        erased += len(theirs)
    return erased


def erase_calls(history: ModelHistory, subjects: Subjects) -> int:
    erased = 0
    for calls, found in _calls(history):
        theirs = calls.gather(_places(found, subjects))
        with history.session.transaction():
            halves.remove(history.session, history.name, theirs.to_list(), *SIDES)
        erased += len(theirs)
    return erased


def _places(found: pl.DataFrame, subjects: Subjects) -> list[int]:
    return found.filter(subjects.mentioned)["place"].unique().to_list()


def _rejects(history: ModelHistory) -> Iterator[tuple[list[SetAside], pl.DataFrame]]:
    model = with_named_inputs(history.session, history.name, history.model)
    for page in rejects.rejected(history.session, history.name, BEGINNING):
        yield page, mentions.table(mentions.in_reject(entry, model) for entry in page)


def _calls(history: ModelHistory) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    session, model = history.session, with_named_inputs(history.session, history.name, history.model)
    for calls in halves.calls(session, history.name):
        sides = defaultdict(list)
        for stored in halves.of_calls(session, history.name, calls.to_list()):
            sides[stored.call].append(unpacked(stored))
        yield calls, mentions.table(mentions.in_call(sides[call], model) for call in calls)
