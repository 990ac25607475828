"""Hours that lack labels, on days that have some. Reweighting such a day would make up what they hid."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import HOUR, to_datetime
from robust_agent.metrics.labels.divisions import LABEL_THEM, LAG_OF_DAYS, WAIT, start_of_shortfall
from robust_agent.metrics.labels.evenness import CHANCE, Spread, split
from robust_agent.metrics.labels.gaps import SMALL, Gap
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.time.hours import as_table
from robust_agent.metrics.time.sums import are_alike

_FEWEST_DAYS = 3


def unlabelled_hours(strata: Strata, unlabelled: Floats) -> Gap | None:
    """`unlabelled` are the amounts of all the rows without a label."""
    if not strata.hours:
        return None
    table = as_table(list(strata.hours.values()))
    rows, labels = table[:2]
    if (missing := rows.sum() - labels.sum()) <= 0:
        return None
    gaps = [*_every_day(table, strata), *_outages(rows, labels, strata)]
    if (gap := max(gaps, key=lambda its: its.amounts[0], default=None)) is None:
        return None
    return gap._replace(amounts=unlabelled.clip(0) * min(gap.amounts[0] / missing, 1))


def _every_day(table: Floats, strata: Strata) -> Iterator[Gap]:
    """As when only the office hours are looked at. Sparse hours count too, if their errors are unlike."""
    rows, labels = table[:2].sum(2)
    timely = start_of_shortfall(Spread(labels, rows, labels, rows))
    # Days without labels, and the newest ones, are allowed for as days.
    days = (labels > 0) & (np.arange(len(labels)) < max(timely, _FEWEST_DAYS))
    if days.sum() < _FEWEST_DAYS:
        return
    rows, labels, errors, squares = table[:, days].sum(1)
    seen = rows > 0
    if (found := split(Spread(labels, rows, labels, rows).of(seen))) is None:
        return
    sparse, short = labels < rows * found.coverage.max() / 2, np.zeros(24, bool)
    short[seen], sums = found.lacking, np.array([labels, errors, labels, errors, squares])
    if found.distance > SMALL and not are_alike(sums[:, sparse].sum(1), sums[:, ~sparse].sum(1)):
        short |= sparse
    if short.any():
        known, among = labels[short].sum(), rows[short].sum()
        unknown = (among - known / found.coverage.max()) * table[0].sum() / rows.sum()
        how_many = f"only {known / among:.1%} of the rows" if known else "no row"
        problem = f"{how_many} {_of_the_day(short, seen, strata)} {'have' if known else 'has'} a label"
        yield Gap(np.array([unknown]), problem, LABEL_THEM)


def _outages(rows: Floats, labels: Floats, strata: Strata) -> Iterator[Gap]:
    """Runs of hours without a label, too long for chance or for labels that come in bursts. As one gap."""
    seen, on_labelled_days = rows > 0, rows * labels.any(1, keepdims=True)
    starts = (np.array(list(strata.hours))[:, None] + HOUR * np.arange(24))[seen]
    rows, empty, uncounted = rows[seen], labels[seen] == 0, on_labelled_days[seen]
    found: list[Ints] = []
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(empty)) + 1):
        size, others = rows[run].sum(), len(rows) - len(run)
        if not empty[run[0]] or not others or (run[-1] == len(rows) - 1 and size <= LAG_OF_DAYS * rows.sum()):
            continue
        by_rows = (1 - min(labels.sum() / (rows.sum() - size), 0.99)) ** size
        by_hours = ((empty.sum() - len(run) + 1) / (others + 1)) ** len(run)
        if len(rows) * max(by_rows, by_hours) < CHANCE and uncounted[run].any():
            found.append(run)
    if found:
        run = max(found, key=len)
        since, until = strata.moment(int(starts[run[0]])), strata.moment(int(starts[run[-1]]) + HOUR)
        waits = bool(run[-1] == len(rows) - 1)
        problem = f"no row {f'since {since}' if waits else f'from {since} to {until}'} has a label"
        unknown = np.array([uncounted[np.concatenate(found)].sum()])
        yield Gap(unknown, problem, WAIT if waits else LABEL_THEM, waits=waits)


def _of_the_day(short: Flags, seen: Flags, strata: Strata) -> str:
    hours = np.flatnonzero(seen)
    own = short[hours]
    starts, ends = hours[own & ~np.roll(own, 1)], hours[own & ~np.roll(own, -1)] + 1
    if len(starts) != 1:
        return "of some hours of the day"
    day, zone = max(strata.hours), ZoneInfo(strata.timezone)
    since, until = (to_datetime(day + int(its[0]) * HOUR).astimezone(zone) for its in (starts, ends))
    return f"from {since:%H:%M} to {until:%H:%M} of any day"
