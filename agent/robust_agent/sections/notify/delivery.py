"""Emptying one receiver's outbox, in order. A message goes only once it is delivered."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

from robust_agent.config.receivers import Receiver, named
from robust_agent.config.schema import Config
from robust_agent.core import times
from robust_agent.core.times import MINUTE, SECOND
from robust_agent.sections.notify import outbox, sending
from robust_agent.sections.notify.outbox import Failure, Message, Tone
from robust_agent.sections.notify.sending import Undelivered
from robust_agent.store.database import Database, Session

_MOST_APART, _MOST_LISTED = 5, 15
"""More messages than the first go as one, which names as many as the second."""
_FIRST_RETRY, _LAST_RETRY = SECOND, 5 * MINUTE


def is_due(failed: Failure | None) -> bool:
    """A retry that is further off than any was set under another clock."""
    return failed is None or not 0 < failed.retry_at - times.now() <= _LAST_RETRY


def deliver(
    session: Session, receiver: Receiver, stop: threading.Event, *, backs_off: bool = True
) -> Failure | None:
    """Nothing is done while another agent is at it. Gives the failure of this try, if it failed."""
    with session.lock(f"receiver {receiver.key}", wait=False) as held:
        failed = outbox.failure(session, receiver.key)
        if not held or (backs_off and not is_due(failed)):
            return None
        places = [its for its in outbox.waiting(session) if its.receiver == receiver.key]
        together = len(places) > _MOST_APART and not sending.keeps_incidents(receiver)
        for some in [places] if together else ([its] for its in places):
            if stop.is_set():
                break
            messages = [message for its in some if (message := outbox.read(session, its))]
            try:
                if messages:
                    sending.send(receiver, _as_one(messages))
            except Undelivered as error:
                failed = _after(failed, str(error))
                with session.transaction():
                    outbox.note_failure(session, receiver.key, failed)
                return failed
            with session.transaction():
                for place in some:
                    outbox.remove(session, place)
                outbox.note_failure(session, receiver.key, failed := None)
    return None


def _after(last: Failure | None, cause: str) -> Failure:
    now, tries = times.now(), last.tries + 1 if last else 1
    pause = min(_LAST_RETRY, _FIRST_RETRY << min(tries - 1, 20))
    return Failure(last.since if last else now, tries, now + pause, cause)


def _as_one(messages: Sequence[Message]) -> Message:
    """The last word on each subject, the gravest first."""
    if len(messages) == 1:
        return messages[0]
    latest = {its.subject: its for its in messages}.values()
    ranked = sorted(latest, key=lambda its: get_args(Tone).index(its.tone))
    lines = [its.title for its in ranked[:_MOST_LISTED]]
    lines += [f"And {len(ranked) - _MOST_LISTED:,} more."] * (len(ranked) > _MOST_LISTED)
    page = ranked[0].link and ranked[0].link.rpartition("/models/")[0] + "/"
    return Message(ranked[0].tone, f"{len(messages):,} notifications at once", lines, page)


def deliver_now(database: Database, config: Config) -> dict[str, str]:
    """For a command: one try at each receiver that has messages. Gives the causes of the failures."""
    with database.session() as session:
        awaited = {its.receiver for its in outbox.waiting(session)}

    def one(receiver: Receiver) -> None:
        if receiver.key not in awaited:
            return
        with database.session() as session:
            if failed := deliver(session, receiver, threading.Event(), backs_off=False):
                raise Undelivered(failed.cause)

    return _to_each(config, one)


def send_test(config: Config) -> dict[str, str]:
    """It touches no database."""
    lines = ["This receiver is set up. Nothing is wrong."]
    message = Message("info", "A test from robust-agent", lines, f"{config.public_url or config.own_url}/")
    return _to_each(config, lambda receiver: sending.send(receiver, message))


def _to_each(config: Config, act: Callable[[Receiver], None]) -> dict[str, str]:
    def cause(receiver: Receiver) -> str | None:
        try:
            act(receiver)
        except Undelivered as error:
            return str(error)
        return None

    receivers = named(config.notify)
    with ThreadPoolExecutor(len(receivers)) as pool:
        causes = pool.map(cause, receivers.values())
    return {name: its for name, its in zip(receivers, causes, strict=True) if its}
