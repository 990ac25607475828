"""Joining KServe's requests and responses into predictions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import cast, get_args

import msgspec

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
from robust_agent.store import halves, rejects
from robust_agent.store.halves import StoredHalf
from robust_agent.store.rejects import Defaults, SetAside
from robust_agent.values.limits import MAX_FIELDS

SIDES = get_args(Side)
_CALLS_A_STEP = 2_000
_BYTES_A_STEP = 4 << 20
_CLOCKS_DIFFER = 10 * MINUTE
"""By no more than this, unless one has jumped."""


def pair_halves(context: JobContext) -> None:
    session, name, clock = context.session, context.name, context.clock
    halves.backdate(session, name, clock + _CLOCKS_DIFFER, clock)
    for calls in _in_steps(halves.ready(session, name, clock - context.model.kserve.wait)):
        context.check_stop()
        _store(context, with_named_inputs(session, name, context.model), calls)


def _in_steps(ready: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    calls: list[str] = []
    size = 0
    for call, its_size in ready:
        calls.append(call)
        size += its_size
        if len(calls) == _CALLS_A_STEP or size > _BYTES_A_STEP:
            yield calls
            calls, size = [], 0
    if calls:
        yield calls


def _store(history: ModelHistory, model: Model, calls: Sequence[str]) -> None:
    session = history.session
    found: dict[str, dict[str, Half]] = defaultdict(dict)
    received: dict[str, int] = {}
    for stored in halves.of_calls(session, history.name, calls):
        received[stored.call] = min(stored.received, received.get(stored.call, stored.received))
        found[stored.call][stored.side] = _believable(unpacked(stored), history.clock)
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
        for side in SIDES:
            halves.remove(session, history.name, [call for call in found if side in found[call]], side)


def unpacked(stored: StoredHalf) -> Half:
    try:
        return unpack(stored.half, Half)
    except ValueError:  # It is set aside, as a body that cannot be read.
        return Half(stored.call, cast(Side, stored.side), None, stored.call, {}, stored.half)


def _believable(half: Half, clock: int) -> Half:
    """An event from the future is dated by its arrival, or its call would be in no window."""
    return msgspec.structs.replace(half, time=None) if (half.time or 0) > clock + _CLOCKS_DIFFER else half


def _set_aside(sides: dict[str, Half], error: Exception, clock: int) -> SetAside:
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    kept = msgspec.json.encode(list(sides.values())).decode()
    return SetAside("kserve", clock, "KServe", None, None, reason, kept, Defaults())
