"""Drawing audits, and answering them as reviewers would."""

from datetime import timedelta

import polars as pl

from robust_agent.core.times import DAY, from_datetime
from robust_agent.readers.files.reader import sources
from robust_agent.sections.audits.draw import draw
from robust_agent.sections.audits.record import read_filled, record
from tests.support.models import START, open_agent

SINCE = from_datetime(START)
UNTIL = SINCE + 7 * DAY
END_OF_WEEK = START + timedelta(days=7)


def unlabelled(folder, log, model=None, database=None, **top):
    """An agent that has the log's predictions, but none of its outcomes."""
    agent = open_agent(folder, database or f"sqlite:///{folder / 'test.db'}", model, **top)
    agent.ingest("churn", log.drop("outcome"))
    return agent


def drawn(agent, path, since=SINCE, until=UNTIL, seed=0, **options):
    with agent.caught_up("churn") as work:
        return draw(work, since, until, path, seed=seed, **options)


def filled(path, log, reviewer="A"):
    """The file's rows with their true outcomes."""
    rows = pl.read_csv(path, infer_schema=False)
    truth = dict(log["id", "outcome"].cast(pl.String).iter_rows())
    return rows.with_columns(outcome=pl.col("id").replace_strict(truth), reviewer=pl.lit(reviewer))


def recorded(agent, path, rows=None, **options):
    if rows is not None:
        rows.write_csv(path)
    files = [read_filled(source) for source in sources([path])]
    with agent.caught_up("churn") as work:
        return record(
            work.session, work.layout, next(iter(files[0].by_audit)), files, work.clock, **options
        ), files[0]


def audit(agent, path, log, **options):
    """Drawn, and answered rightly in full."""
    drawn(agent, path, **options)
    return recorded(agent, path, filled(path, log))[0]


def flipped(rows, where):
    other = pl.col("outcome").replace({"stay": "leave", "leave": "stay"})
    return rows.with_columns(outcome=pl.when(where).then(other).otherwise("outcome"))


def covers(estimate, value):
    return estimate.low <= value <= estimate.high
