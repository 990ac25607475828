"""Joining KServe's requests and responses into predictions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from robust_agent.config.schema import Model
from robust_agent.core.errors import LimitError, UserError
from robust_agent.core.packing import unpack
from robust_agent.core.times import MINUTE
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.bodies import records_delivery
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.pipeline.intake.refusals import Screen
from robust_agent.readers.serving.kserve import Half, Side, to_records
from robust_agent.store import rejects
from robust_agent.store.rejects import Defaults, SetAside
from robust_agent.store.schema import kserve_halves as halves
from robust_agent.values.limits import MAX_FIELDS

_CALLS_A_STEP = 2_000
_BYTES_A_STEP = 4 << 20
_CLOCKS_DIFFER = 10 * MINUTE
"""By no more than this, unless one has jumped."""


def pair_halves(context: JobContext) -> None:
    _bring_back_from_the_future(context)
    for calls in _ready_calls(context):
        context.check_stop()
        _store(context, with_named_inputs(context.session, context.name, context.model), calls)


def _bring_back_from_the_future(history: ModelHistory) -> None:
    """A half that came while the host's clock was ahead would otherwise wait until that time came."""
    ahead = halves.c.model == history.name, halves.c.received > history.clock + _CLOCKS_DIFFER
    if history.session.execute(sa.select(halves.c.call).where(*ahead).limit(1)).first():
        with history.session.transaction():
            history.session.execute(sa.update(halves).where(*ahead).values(received=history.clock))


def _ready_calls(history: ModelHistory) -> Iterator[list[str]]:
    """Those that are whole, or have waited long enough for their other half. Oldest first, in steps."""
    first = sa.func.min(halves.c.received)
    ready = (sa.func.count() == 2) | (first < history.clock - history.model.kserve.wait)
    query = sa.select(halves.c.call, sa.func.sum(sa.func.length(halves.c.half))).where(
        halves.c.model == history.name
    )
    calls: list[str] = []
    size = 0
    for call, its_size in history.session.execute(
        query.group_by(halves.c.call).having(ready).order_by(first)
    ).all():
        calls.append(call)
        size += its_size
        if len(calls) == _CALLS_A_STEP or size > _BYTES_A_STEP:
            yield calls
            calls, size = [], 0
    if calls:
        yield calls


def _store(history: ModelHistory, model: Model, calls: Sequence[str]) -> None:
    session = history.session
    chosen = (halves.c.model == history.name) & halves.c.call.in_(calls)
    found: dict[str, dict[str, Half]] = defaultdict(dict)
    received: dict[str, int] = {}
    query = sa.select(*halves.c["call", "side", "half", "received"]).where(chosen)
    for call, side, data, moment in session.execute(query):
        received[call] = min(moment, received.get(call, moment))
        found[call][side] = _believable(_unpacked(call, side, data), history.clock)
    records: list[object] = []
    unreadable = []
    for call, sides in found.items():
        try:
            records += to_records(sides.get("request"), sides.get("response"), model, received[call])
        except Exception as error:
            unreadable.append(_set_aside(sides, error, history.clock))
    try:
        deliveries = [records_delivery("predictions", records, "KServe")] if records else []
        if len(calls) > 1 and any(delivery.frame.width > MAX_FIELDS for delivery in deliveries):
            raise LimitError("these calls have too many inputs between them")
        intake = Intake(history.name, history.model, deliveries, history.clock) if deliveries else None
    except Exception as error:
        # Left where it is, the call that causes this would hold up all later ones, or spoil its neighbours.
        if len(calls) > 1:
            for part in (calls[: len(calls) // 2], calls[len(calls) // 2 :]):
                _store(history, model, part)
            return
        intake, unreadable = None, [_set_aside(found[calls[0]], error, history.clock)]
    with session.transaction():
        if intake:
            intake.write(session, "live")
        if unreadable and (screen := Screen.of(session, history.name)):
            unreadable = screen.blanked(unreadable, model)
        rejects.set_aside(session, history.name, unreadable)
        # By side: a half that came after they were read has not been used.
        for side in ("request", "response"):
            used = halves.c.call.in_([call for call, sides in found.items() if side in sides])
            session.execute(
                sa.delete(halves).where(halves.c.model == history.name, halves.c.side == side, used)
            )


def _unpacked(call: str, side: Side, data: bytes) -> Half:
    try:
        return unpack(data, Half)
    except ValueError:
        return Half(call, side, None, call, {}, data)  # It is set aside, as a body that cannot be read.


def _believable(half: Half, clock: int) -> Half:
    """An event from the future is dated by its arrival, or its call would be in no window."""
    return msgspec.structs.replace(half, time=None) if (half.time or 0) > clock + _CLOCKS_DIFFER else half


def _set_aside(sides: dict[str, Half], error: Exception, clock: int) -> SetAside:
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    kept = msgspec.json.encode(list(sides.values())).decode()
    return SetAside("kserve", clock, "KServe", None, None, reason, kept, Defaults())
