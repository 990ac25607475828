"""Days until a fault that is planted in a real log raises the loss alarm, and the alarms with none planted.

python -m benchmarks.drift.losses ../shared/data [--moments 40] [--seed 10000] [--labels weekly] [--score]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.logs import REFERENCES, Log, load
from benchmarks.drift.planted import guessing, hesitant, more_errors, replay
from robust_agent.core.times import DAY

LASTING_DAYS, LASTING_RISE = 30, 1.2
FAULTS = {
    "+30 points": (more_errors(30), 14),
    "+15 points": (more_errors(15), 40),
    "Guessing": (guessing, 14),
}
"""Each with the days in which it should be found."""
LABELS = {
    "logged": lambda _: pl.col("matured"),
    "shuffled": lambda luck: pl.col("matured") + pl.duration(hours=(7 * 24 * luck).cast(int)),
    "weekly": lambda _: pl.col("matured").dt.truncate("1w") + pl.duration(weeks=1),
    "half": lambda luck: pl.when(luck < 0.5).then("matured"),
}


def has_lasted(log: Log, since: int) -> bool:
    """Whether the loss of the month from then is a fifth above that of the log's own reference."""
    before, losses = (log.task.loss_signal(it.rows).values for it in (log.reference, log.production))
    month = (log.production.timestamps - since) // (LASTING_DAYS * DAY) == 0
    return np.nanmean(losses[month]) > LASTING_RISE * np.nanmean(before)


def summary(delays, limit) -> str:
    return f"{np.mean(delays <= limit):.0%}, {np.median(delays):.1f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", type=Path)
    parser.add_argument("--moments", type=int, default=40)
    parser.add_argument("--seed", type=int, default=10_000)
    parser.add_argument("--references", nargs="+", default=REFERENCES)
    parser.add_argument("--labels", choices=LABELS, default="logged")
    parser.add_argument("--score", action="store_true", help="plant a loss of confidence instead")
    options = parser.parse_args()
    signal, faults = ("score", {"Hesitant": (hesitant, 14)}) if options.score else ("loss", FAULTS)
    titles = [f"{name}: within {limit} days, median" for name, (_, limit) in faults.items()]
    print("| Log | Reference", *titles, "Years | Alarms untouched | With no lasting rise |", sep=" | ")
    print("|---" * (5 + len(faults)) + "|")
    pooled = {kind: [] for kind in options.references}
    for folder in sorted(options.logs.glob("*/")):
        log, rng = load(folder), np.random.default_rng(options.seed)
        if options.score and not log.model.classes:
            continue
        matured = LABELS[options.labels](pl.lit(pl.Series(rng.random(log.served.height))))
        log = replace(log, served=log.served.with_columns(matured=matured))
        starts = sorted(log.moment(rng) for _ in range(options.moments))
        spoiled = [fault(log, rng) for fault, _ in faults.values()]
        for kind, results in pooled.items():
            alarms, delays = replay(log.with_reference(kind), spoiled, starts, signal)
            results.append(delays)
            cells = [summary(its, limit) for its, (_, limit) in zip(delays, faults.values(), strict=True)]
            false = "" if options.score else sum(not has_lasted(log, it.onset) for it in alarms)
            print(
                "",
                folder.name,
                kind,
                *cells,
                f"{log.weeks / 52:.1f}",
                len(alarms),
                false,
                "",
                sep=" | ",
                flush=True,
            )
    for kind, results in pooled.items():
        cells = [
            summary(its, limit) for its, (_, limit) in zip(np.hstack(results), faults.values(), strict=True)
        ]
        print("", "All", kind, *cells, "", "", "", "", sep=" | ")


if __name__ == "__main__":
    main()
