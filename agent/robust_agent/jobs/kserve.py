"""Joining KServe's requests and responses into predictions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from robust_agent.config.schema import Model
from robust_agent.errors import UserError
from robust_agent.intake.bodies import records_delivery
from robust_agent.intake.commit import Intake
from robust_agent.intake.naming import with_named_inputs
from robust_agent.intake.refusals import Screen
from robust_agent.jobs.workspace import Workspace
from robust_agent.packing import unpack
from robust_agent.serving.kserve import Half, to_records
from robust_agent.store import losses
from robust_agent.store.losses import Defaults, SetAside
from robust_agent.store.schema import kserve_halves as halves

_CALLS_A_STEP = 2_000
_BYTES_A_STEP = 4 << 20


def pair_halves(work: Workspace) -> None:
    for calls in _ready_calls(work):
        work.check_stop()
        _store(work, with_named_inputs(work.session, work.name, work.model), calls)


def _ready_calls(work: Workspace) -> Iterator[list[str]]:
    """Those that are whole, or have waited long enough for their other half. Oldest first, in steps."""
    first = sa.func.min(halves.c.received)
    ready = (sa.func.count() == 2) | (first < work.clock - work.model.kserve.wait)
    query = sa.select(halves.c.call, sa.func.sum(sa.func.length(halves.c.half))).where(
        halves.c.model == work.name
    )
    calls: list[str] = []
    size = 0
    for call, its_size in work.session.execute(
        query.group_by(halves.c.call).having(ready).order_by(first)
    ).all():
        calls.append(call)
        size += its_size
        if len(calls) == _CALLS_A_STEP or size > _BYTES_A_STEP:
            yield calls
            calls, size = [], 0
    if calls:
        yield calls


def _store(work: Workspace, model: Model, calls: Sequence[str]) -> None:
    session = work.session
    chosen = (halves.c.model == work.name) & halves.c.call.in_(calls)
    found: dict[str, dict[str, Half]] = defaultdict(dict)
    received: dict[str, int] = {}
    for data, moment in session.execute(sa.select(*halves.c["half", "received"]).where(chosen)):
        half = unpack(data, Half)
        received[half.key] = min(moment, received.get(half.key, moment))
        found[half.key][half.side] = half
    records: list[object] = []
    unreadable = []
    for call, sides in found.items():
        try:
            records += to_records(sides.get("request"), sides.get("response"), model, received[call])
        except UserError as error:
            kept = msgspec.json.encode(list(sides.values())).decode()
            unreadable.append(
                SetAside("kserve", work.clock, "KServe", None, None, str(error), kept, Defaults())
            )
    delivery = records_delivery("predictions", records, "KServe")
    intake = Intake(work.name, work.model, [delivery], work.clock) if records else None
    with session.transaction():
        if intake:
            intake.write(session, "live")
        if unreadable and (screen := Screen.of(session, work.name)):
            unreadable = screen.blanked(unreadable, model)
        losses.set_aside(session, work.name, unreadable)
        # By side: a half that came after they were read has not been used.
        for side in ("request", "response"):
            used = halves.c.call.in_([call for call, sides in found.items() if side in sides])
            session.execute(sa.delete(halves).where(halves.c.model == work.name, halves.c.side == side, used))
