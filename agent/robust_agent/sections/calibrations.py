"""The latest calibration, kept in the database: with a thousand classes, fitting it takes over a second."""

import hashlib
from contextlib import suppress

import msgspec

from robust_agent.core.packing import pack
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.unlabelled.estimation import Calibration, calibrate
from robust_agent.store import state
from robust_agent.store.database import Session
from robust_agent.tasks import Task


class _Kept(msgspec.Struct):
    fitted_to: bytes
    calibration: Calibration | None


def kept_calibration(session: Session, model: str, task: Task, reference: Summary) -> Calibration | None:
    """As `calibrate`."""
    key = hashlib.sha256(pack((task, reference))).digest()
    kept = None
    with suppress(msgspec.DecodeError):  # Another release may have written it.
        kept = state.load(session, model, "calibration", _Kept)
    if kept is None or kept.fitted_to != key:
        kept = _Kept(key, calibrate(task, reference))
        with session.transaction():
            state.save(session, model, "calibration", kept)
    return kept.calibration
