"""`max_gap`: how often its interval holds the true gap, and how often it decides.

python -m benchmarks.gaps simulated [--seed N] [--logs 10]
python -m benchmarks.gaps real --data ../shared/data [--seed N]

Each window is judged as the sidecar would at its end, knowing only the reference and the days before.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.drift.logs import load
from benchmarks.real_verdicts import INTERVAL, Days, days_of, main_metric, row
from robust_agent.config.schema import Goal, Model
from robust_agent.core.times import DAY
from robust_agent.sections.goals import judge_goal
from robust_agent.sections.performance import Measured

WEEKS, WARM_UP = 18, 8
MOST_WINDOWS = 40
CASES = [
    # metric, groups, rows a group and week, a group's own swing from day to day, true gap
    ("accuracy", 2, 5000, 0, 0),
    ("accuracy", 2, 5000, 0.03, 0),
    ("accuracy", 2, 5000, 0.03, 0.2),
    ("accuracy", 8, 2000, 0, 0),
    ("accuracy", 8, 2000, 0.03, 0),
    ("accuracy", 8, 2000, 0.03, 0.2),
    ("accuracy", 40, 20, 0, 0),
    ("accuracy", 100, 200, 0.03, 0),
    ("accuracy", 400, 100, 0.03, 0),
    ("recall", 4, 2000, 0.03, 0),
    ("recall", 4, 2000, 0.03, 0.2),
    ("mae", 4, 2000, 0.03, 0),
    ("mae", 4, 2000, 0.03, 0.2),
    ("mae", 20, 50, 0, 0),
]


def with_goal(model, metric, days=7):
    goal = Goal(name="even", metric=metric, each="group", max_gap=0.1, window=days * DAY)
    return msgspec.structs.replace(model, goals=(goal,)), goal


def swings(rng, *shape):
    """Of unit variance, with neighbouring days alike."""
    return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=shape))


def simulate(rng, metric, groups, weekly, own, gap):
    """All groups share a swing of 0.05 a day. Errors in a regression are log-normal, with a mean of 1."""
    rows = groups * weekly * WEEKS
    times, group = np.sort(rng.integers(7 * WEEKS * DAY, size=rows)), rng.integers(groups, size=rows)
    worse = (0.05 * swings(rng, 7 * WEEKS) + own * swings(rng, groups, 7 * WEEKS))[group, times // DAY]
    worse += gap * (group == 0)
    if metric == "mae":
        model, outcome = Model(task="regression"), np.zeros(rows)
        prediction = (1 + worse) * rng.lognormal(-0.5, 1, rows)
    else:
        model, outcome = Model(task="binary", classes=("0", "1")), rng.random(rows) < 0.4
        prediction, outcome = (outcome ^ (rng.random(rows) < 0.2 + worse)).astype(int), outcome.astype(int)
    timestamp = pl.Series(times + 20_000 * DAY).cast(pl.Datetime("us", "UTC"))
    columns = {"timestamp": timestamp, "group": group, "prediction": prediction, "outcome": outcome}
    return model, pl.DataFrame(columns).with_row_index("id")


def simulated(arguments, rng):
    row(
        "Metric", "Groups", "Rows each", "Own swing", "Gap", "Covered", "Too high", "Width", "Met", "Violated"
    )
    for case in CASES:
        found, gap = [], case[-1]
        for _ in range(arguments.logs):
            model, log = simulate(rng, *case)
            model, goal = with_goal(model, case[0])
            days = Days(model, log)
            ends = range(days.last, days.first + 7 * WARM_UP * DAY, -7 * DAY)
            found += [judge_goal(goal, days.window(end, 7), INTERVAL) for end in ends]
        low, high = np.array([(its.low, its.high) for its in found], float).T
        verdicts = np.array([its.verdict for its in found])
        shares = (low <= gap) & (gap <= high), low > gap, verdicts == "met", verdicts == "violated"
        covered, over, met, violated = (f"{its.mean():.0%}" for its in shares)
        row(*case, covered, over, f"{np.nanmedian(high - low):.3f}", met, violated)


def groupings(rng):
    time = pl.col("timestamp").dt
    return {
        "4 at random": pl.col("id").hash(int(rng.integers(1 << 30))) % 4,
        "day, night": (time.hour() + int(rng.integers(12))) % 24 // 12,
        "weekend or not": time.weekday() > 5,
    }


def real(arguments, rng):
    """The truth is 0 for random groups. Otherwise it is the gap over two windows on either side.

    That is noisy too, so the interval is stretched by the root of 1 + 1/4. In a regression, points are per
    cent of the error.
    """
    row(
        "Log",
        "Groups",
        "Days",
        "Windows",
        "Covered",
        "Too high",
        "Alone",
        "Width",
        "20 clear: met",
        "Planted",
    )
    for folder in (its for its in sorted(arguments.data.iterdir()) if arguments.only in its.name):
        if not folder.is_dir():
            continue
        log = load(folder)
        model, metric = with_goal(log.model, main_metric(log))[0], main_metric(log)
        for name, group in groupings(rng).items():
            served, earlier = (its.with_columns(group=group) for its in (log.served, log.earlier))
            days = days_of(replace(log, model=model, served=served, earlier=earlier))
            spoilt = (
                days_of(replace(log, model=model, served=planted(served, log), earlier=earlier))
                if "random" in name
                else None
            )
            for length in (7, 28):
                _real_windows(
                    rng, (folder.name, name, length), days, spoilt, with_goal(model, metric, length)[1]
                )


def planted(served, log):
    """In one group, half of the answers are those of other rows."""
    chosen = (pl.col("group") == 0) & (pl.col("id").hash(1) % 2 == 0)
    return served.with_columns(
        pl.when(chosen).then(pl.col("outcome").shuffle(1)).otherwise("outcome").alias("outcome")
    )


def _real_windows(rng, label, days, spoilt, goal):
    length = label[-1]
    ends = range(days.first + (3 * length - 1) * DAY, days.last + 1 - 2 * length * DAY, 7 * DAY)
    found = []
    for end in rng.permutation(ends)[:MOST_WINDOWS].tolist():
        around = [
            its
            for day, its in days.digests.items()
            if 0 < (end + 2 * length * DAY - day) // DAY + 1 <= 5 * length
            and not 0 <= end - day < length * DAY
        ]
        others = Measured(days.layout, days.layout.merge(around))
        levels = [
            others.evidence(("group", it)).estimate(goal.metric, None, 0.05).value
            for it in others.values("group")
        ]
        if len(levels) < 2 or None in levels:
            continue
        truth, point = (
            0 if spoilt else np.ptp(levels),
            np.mean(levels) / 100 if goal.metric == "mae" else 0.01,
        )
        result = judge_goal(
            msgspec.structs.replace(goal, max_gap=truth + 20 * point), days.window(end, length), INTERVAL
        )
        if result.low is None:
            continue
        stretch, alone = 1 if spoilt else 1.25**0.5, result.window_alone
        low, high, low_alone, high_alone = (
            result.value + (np.nan if edge is None else edge - result.value) * stretch
            for edge in (result.low, result.high, alone.low, alone.high)
        )
        caught = spoilt and judge_goal(
            msgspec.structs.replace(goal, max_gap=2 * point), spoilt.window(end, length), INTERVAL
        )
        held = low - 1e-9 <= truth <= high, low > truth + 1e-9, low_alone - 1e-9 <= truth <= high_alone
        found.append(
            (
                *held,
                result.verdict == "met",
                bool(caught) and caught.verdict == "violated",
                (result.high - result.low) / point,
            )
        )
    if found:
        *shares, widths = np.array(found, float).T
        covered, over, alone, met, caught = (f"{its.mean():.0%}" for its in shares)
        row(
            *label,
            len(found),
            covered,
            over,
            alone,
            f"{np.median(widths):.0f}",
            met,
            caught if spoilt else "",
        )


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["simulated", "real"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    {"simulated": simulated, "real": real}[arguments.part](arguments, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
