"""Values that only the forgotten rows had, such as a name, where the jobs keep them apart from any row."""

import polars as pl
import sqlalchemy as sa

from robust_agent.erasure import shelves
from robust_agent.erasure.subjects import Subjects
from robust_agent.jobs.workspace import Workspace
from robust_agent.packing import pack
from robust_agent.records.observe import input_columns, segment_values
from robust_agent.store import drift
from robust_agent.store.blocks import in_steps
from robust_agent.store.schema import model_state, watchers

Values = dict[str, set[str]]
"""By input."""


def erase(work: Workspace, subjects: Subjects) -> None:
    """While the rows are still there. A watcher that remembers such a value starts afresh."""
    session = work.session
    query = sa.select(*watchers.c["name", "last_seen", "state"]).where(watchers.c.model == work.name)
    states = session.execute(query).all()
    remembered = b"".join([pack(work.progress.segment_values), *(state for _, _, state in states)])
    theirs = _theirs_alone(work, subjects, _their_values(work, subjects, remembered))
    packed = [pack(value) for values in theirs.values() for value in values]
    with session.transaction():
        for name, seen, state in states:
            if any(value in state for value in packed):
                drift.retire(session, work.name, name, seen, work.clock)
        for name, values in work.progress.segment_values.items():
            values[:] = [value for value in values if value not in theirs.get(name, ())]
        work.save_progress()
        # What scrapes read names segments too. The sidecar's next run stores it again.
        session.execute(sa.delete(model_state).filter_by(model=work.name, name="results"))


def _their_values(work: Workspace, subjects: Subjects, remembered: bytes) -> Values:
    listed = (*work.layout.segments, *(work.model.features.categorical if work.model.features else ()))
    found: Values = {}
    for cut in shelves.cuts(work.shelf, subjects):
        texts = (name for name, column in input_columns(cut.gone).items() if column.dtype == pl.String)
        for name in {*listed, *texts}:
            found.setdefault(name, set()).update(segment_values(cut.gone, name).drop_nulls())
    return {name: {value for value in values if pack(value) in remembered} for name, values in found.items()}


def _theirs_alone(work: Workspace, subjects: Subjects, values: Values) -> Values:
    """Common values turn up in the first rows read, and the search ends there."""
    for shelf in (work.shelf, *shelves.reference_shelves(work).values()):
        for step in in_steps(shelf.find()):
            if not (values := {name: its for name, its in values.items() if its}):
                return values
            others = shelf.read(step, list(values)).filter(~subjects.own_row)
            values = {name: its - set(segment_values(others, name).unique()) for name, its in values.items()}
    return values
