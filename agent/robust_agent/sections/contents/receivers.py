"""Receivers that notifications do not reach."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from robust_agent.core.times import MINUTE, to_datetime
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Alarm, Section, register
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import moment, plural
from robust_agent.sections.report import ModelReport

_OVERDUE = 5 * MINUTE


class ReceiverReport(msgspec.Struct, kw_only=True):
    name: str
    """Its place in `notify`, and its service or its variable."""
    waiting: int
    """Messages about this model."""
    waiting_since: datetime | None
    failure: str | None


class WithReceivers(ModelReport, kw_only=True):
    receivers: list[ReceiverReport] = msgspec.field(default_factory=list)


@register
class Receivers(Section[WithReceivers]):
    name, place, gauged, fields, essential = "receivers", 15, "model", WithReceivers, True

    def assess(self, asked: Assessment, report: WithReceivers) -> None:
        if not asked.stored:
            return
        from robust_agent.sections.notify import outbox

        context = asked.stored.context
        receivers = outbox.load_noticed(context.session, context.name).receivers
        waiting = outbox.waiting(context.session, context.name) if receivers else []
        for key, name in receivers.items():
            times, cause = [its.created for its in waiting if its.receiver == key], None
            if times and (failed := outbox.failure(context.session, key)):
                cause = failed.cause
            elif times and context.clock - times[0] > _OVERDUE:
                cause = "no agent has tried to send them"
            since = to_datetime(times[0]) if times else None
            report.receivers.append(
                ReceiverReport(name=name, waiting=len(times), waiting_since=since, failure=cause)
            )

    def blocks(self, report: WithReceivers, most: int | None) -> Iterator[Block]:
        yield Block("Notifications", [Line(alarm.text, "bad") for alarm in self.alarms(report)])

    def alarms(self, report: WithReceivers) -> Iterator[Alarm]:
        for its in report.receivers:
            if its.failure and its.waiting_since:
                when = moment(its.waiting_since, report.timezone)
                text = (
                    f"Receiver {its.name} lacks {plural(its.waiting, 'message')} since {when}: {its.failure}."
                )
                yield Alarm(text, "Try the receivers with `robust-agent notify test`.")

    def gauges(self, series: Series, report: WithReceivers, asked: Assessment) -> None:
        for its in report.receivers:
            own = series.of(receiver=its.name)
            own.add("notify_waiting", "Messages that the receiver has yet to take.", its.waiting)
            own.add("notify_failing", "1 while messages wait because they cannot be sent.", bool(its.failure))
