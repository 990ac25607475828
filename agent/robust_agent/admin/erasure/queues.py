"""Erasing what waits outside the blocks: outcomes not yet folded, rejects and KServe's halves."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl
import sqlalchemy as sa

from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.core.packing import unpack
from robust_agent.pipeline.context import BEGINNING, JobContext
from robust_agent.pipeline.intake import mentions
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.readers.serving.kserve import Half
from robust_agent.store import batches, rejects, removal
from robust_agent.store.rejects import SetAside
from robust_agent.store.schema import kserve_halves as halves


def ids_of(work: JobContext, subjects: Subjects) -> Iterator[pl.Series]:
    """A record that was never stored may still have an outcome that was."""
    for pages in (_rejects(work), _calls(work)):
        for _, found in pages:
            theirs = pl.col("place").is_in(_places(found, subjects))
            yield found.filter(theirs, field="id")["name"].drop_nulls()


def erase_waiting_outcomes(work: JobContext, keys: pl.Series) -> None:
    """Inside the caller's transaction."""
    if keys.is_empty():
        return
    for number in work.session.execute(batches.waiting(work.name)).scalars().all():
        for waiting in batches.outcomes_of(work.session, [number]):
            kept = waiting.filter(~pl.col("id").is_in(keys.implode()))
            if kept.height < waiting.height:
                batches.attach_outcomes(work.session, number, kept)


def erase_rejects(work: JobContext, subjects: Subjects) -> int:
    erased = 0
    for page, found in _rejects(work):
        theirs = [page[place] for place in _places(found, subjects)]
        with work.session.transaction():
            rejects.release(work.session, work.name, theirs)
        erased += len(theirs)
    return erased


def erase_calls(work: JobContext, subjects: Subjects) -> int:
    erased = 0
    for calls, found in _calls(work):
        theirs = calls.gather(_places(found, subjects))
        with work.session.transaction():
            work.session.delete_keys(halves.c.call, theirs, halves.c.model == work.name)
        erased += len(theirs)
    return erased


def _places(found: pl.DataFrame, subjects: Subjects) -> list[int]:
    return found.filter(subjects.mentioned)["place"].unique().to_list()


def _rejects(work: JobContext) -> Iterator[tuple[list[SetAside], pl.DataFrame]]:
    model = with_named_inputs(work.session, work.name, work.model)
    for page in rejects.rejected(work.session, work.name, BEGINNING):
        yield page, mentions.table(mentions.in_reject(entry, model) for entry in page)


def _calls(work: JobContext) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    session, mine = work.session, halves.c.model == work.name
    model = with_named_inputs(session, work.name, work.model)
    for calls in removal.key_pages(session, halves.c.call, mine):
        sides = defaultdict(list)
        query = sa.select(halves.c.call, halves.c.half).where(
            mine, session.backend.among(halves.c.call, calls)
        )
        for call, data in session.execute(query):
            sides[call].append(unpack(data, Half))
        yield calls, mentions.table(mentions.in_call(sides[call], model) for call in calls)
