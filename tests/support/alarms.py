"""Traffic with faults from one day to another, and the changes that a report shows."""

import zlib
from datetime import timedelta

import polars as pl

from robust_agent.sections.report import ChangeReport
from robust_agent.store import drift
from tests.support.models import START, churn_log


def at(day):
    return START + timedelta(days=day)


def traffic(since, until, sender="main", rate=500):
    name = f"{sender} {since} "
    return churn_log(
        round(rate * (until - since)), zlib.crc32(name.encode()), at(since), at(until) - at(since), name
    )


def during(since, until):
    return pl.col("timestamp").is_between(at(since), at(until), "left")


def broken(log, since, until=999, by=30):
    return log.with_columns(pl.col("age") + by * during(since, until))


def mistaken(log, since, until=999):
    """Outcomes that are as common as before, and have nothing to do with the predictions."""
    outcome = pl.col("outcome")
    return log.with_columns(pl.when(during(since, until)).then(outcome.reverse()).otherwise(outcome))


def changes(agent):
    """As a report would list them, without the cost of one."""
    with agent.caught_up("churn") as work:
        assert work.failures == {}
        found = list(map(ChangeReport.of, drift.changes(work.session, "churn")))
    return sorted(found, key=lambda change: (day_of(change.onset), change.kind == "labels", change.signal))


def day_of(moment, digits=0):
    return moment and round((moment - START) / timedelta(days=1), digits)


def lives(found, digits=0):
    return [(change.signal, day_of(change.onset, digits), day_of(change.ended, digits)) for change in found]
