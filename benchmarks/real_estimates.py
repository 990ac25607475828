"""Estimates without labels on the real logs, in time order, against what the withheld labels give.

python -m benchmarks.real_estimates ../shared/data [--seed N] [--windows N] [--logs NAME] [--ways NAME...]
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.logs import load
from benchmarks.real_verdicts import WINDOWS, Days, clean, days_of, row
from robust_agent.core.times import DAY, HOUR
from robust_agent.digests.digester import digested
from robust_agent.digests.layout import Layout, Monitored
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.unlabelled.estimation import calibrate, estimate
from robust_agent.sections.contents.estimates import history
from robust_agent.sections.performance import Measured

NEVER = 10_000
WAYS = {
    # Labels lag by so many days, or only a tenth come. `alone` is `compare` on a file of the window only.
    "day": {"lag": 1},
    "week": {"lag": 7},
    "month": {"lag": 30},
    "stopped": {"lag": 120},
    "never": {},
    "tenth": {"lag": 0, "tenth": True},
    "file": {"alone": True},
}
WAYS |= {f"undated-{way}": WAYS[way] | {"dated": False} for way in ("week", "never", "tenth", "file")}


class Replay:
    """A log's days with all their labels, with a tenth, with the other nine tenths, and with none."""

    def __init__(self, log, rng):
        log.served = log.served.filter(pl.col("outcome").is_not_null())
        self.task, self.all = log.task, days_of(log)
        chosen = pl.Series(rng.random(log.served.height) < 0.1)
        self.tenth, self.rest, self.none = (
            Days(log.model, log.served.with_columns(outcome=pl.when(kept).then("outcome")))
            for kept in (chosen, ~chosen, chosen & False)
        )
        reference = self.all.layout.references[None]
        undated = digested(reference, log.model, clean(log.earlier, log.model).with_columns(dated=False))
        self.layouts = {True: self.all.layout, False: Layout(log.model, Monitored(), {None: undated})}
        self.calibration = calibrate(self.task, reference.digest.total(self.task))
        self.outline = cache(lambda days, day: days.digests[day].outline(self.task, scores=True))

    def window(self, last, length, lag=NEVER, tenth=False, dated=True, alone=False):
        """The estimate at the end of the day `last`, and the metrics of the rows that it is for."""
        labelled, layout = self.tenth if tenth else self.all, self.layouts[dated]
        days = (day for day in self.all.digests if last - (length if alone else NEVER) * DAY < day <= last)
        known = {day: labelled if day <= last - lag * DAY else self.none for day in days}
        own = {day: its.digests[day] for day, its in known.items() if day > last - length * DAY}

        def latest(count):
            return {day: self.outline(known[day], day) for day in list(known)[-count:]}

        needed = days_needed(self.task, length * DAY)
        # Hours are slow to make, and tell only while there are few days.
        periods = (known[last].hours(last), HOUR) if length == 1 and len(known) < 7 else (own, DAY)
        rows = Measured(
            layout,
            layout.merge(list(own.values())),
            *periods,
            lambda span: latest(needed) if span == DAY else {},
        )
        found = estimate(self.calibration, rows.evidence(), history(rows, latest))
        everything = found.rows == rows.total.answered
        withheld = [day for day in own if everything or tenth or known[day] is self.none]
        truth = self.rest if tenth and not everything else self.all
        summary = merge(self.task, [truth.digests[day].total(self.task) for day in withheld])
        return found, measure(self.task, summary, names=list(found.metrics))


def cell(runs, main):
    held, widths, errors = {}, [], []
    for found, truth in runs:
        for name, its in found.metrics.items():
            if its.low is not None and truth[name].value is not None:
                held.setdefault(name, []).append(its.low - 1e-9 <= truth[name].value <= its.high + 1e-9)
                if name == main:
                    widths.append(its.high - its.low)
                    errors.append(truth[name].value - its.value)
    if main not in held:
        return "never shown"
    often = (
        name for name, its in held.items() if 4 * len(its) >= len(held[main])
    )  # Some are rarely defined.
    worst = min(often, key=lambda name: np.mean(held[name]))
    covers = f"{np.mean(held[main]):.0%}, {np.mean(held[worst]):.0%} {worst.removesuffix('_macro')}"
    needed = 2 * np.quantile(np.abs(errors), 0.95)
    return f"{covers}; {len(widths) / len(runs):.0%}; {np.median(widths):.2f} ({needed:.2f})"


def table(replays, ways, windows, rng):
    print("Coverage of accuracy or Hamming loss, and the lowest of any metric; shown in; median width")
    print("(and the width around the estimate that, in hindsight, covers 95%).")
    row("Log", "Labels", *(f"{length} days" for length in WINDOWS))
    for name, replay in replays.items():
        main = "accuracy" if replay.task.exclusive else "hamming_loss"
        for way in ways:
            cells = []
            for length in WINDOWS:
                ends = list(replay.all.digests)[length - 1 :]
                step = -(-len(ends) // windows) | 1
                ends = ends[rng.integers(step) :: step]
                cells.append(
                    cell([replay.window(end, length, **WAYS[way]) for end in ends], main) if ends else ""
                )
            row(name, way, *cells)


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--windows", type=int, default=100)
    parser.add_argument("--logs", default="")
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=list(WAYS))
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    folders = (its for its in sorted(arguments.data.iterdir()) if its.is_dir() and arguments.logs in its.name)
    logs = {folder.name: load(folder) for folder in folders}
    replays = {name: Replay(log, rng) for name, log in logs.items() if not log.task.numeric}
    table(replays, arguments.ways, arguments.windows, rng)


if __name__ == "__main__":
    main()
