"""`max_gap`: how often its interval holds the true gap, and how often it decides.

python -m benchmarks.gaps simulated [--seed N] [--logs 10]
python -m benchmarks.gaps real --data ../shared/data [--seed N]

Each window is judged as the sidecar would at its end, knowing only the reference and the days before.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs
from scipy.signal import lfilter

from benchmarks.drift.logs import load
from benchmarks.drift.planted import more_errors
from benchmarks.real_verdicts import INTERVAL, Days, days_of, main_metric, row
from robust_agent.config.schema import Goal, Model
from robust_agent.core.times import DAY
from robust_agent.sections.goals import judge_goal
from robust_agent.sections.performance import Measured

WEEKS, WARM_UP = 18, 8
MOST_WINDOWS, LONGEST = 40, 430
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
    return structs.replace(model, goals=(goal,)), goal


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
    cent of the error. The planted gap is 25 points of errors in one random group, against a limit of 5.
    """
    row("Log", "Groups", "Days", "Windows", "Covered", "Too high", "Alone", "Met", "Planted", "Width")
    for folder in sorted(its for its in arguments.data.iterdir() if its.is_dir()):
        log = load(folder)
        model, goal = with_goal(log.model, main_metric(log))
        first = log.served.filter(pl.col("timestamp") < pl.col("timestamp").min() + pl.duration(days=LONGEST))
        for name, group in groupings(rng).items():
            served, earlier = (
                its.with_columns(group=group).drop("^score.*$") for its in (first, log.earlier)
            )
            own, spoilt = replace(log, model=model, served=served, earlier=earlier), None
            days = days_of(own)
            if "random" in name:
                rows = pl.concat(
                    [more_errors(25)(own, rng).filter(group=0), served.filter(pl.col("group") > 0)]
                )
                spoilt = Days(model, rows, days.layout.references[None])
            for length in (7, 28):
                ends = range(days.first + (3 * length - 1) * DAY, days.last + 1 - 2 * length * DAY, 7 * DAY)
                scored = (
                    score(days, spoilt, goal, end, length)
                    for end in rng.permutation(ends)[:MOST_WINDOWS].tolist()
                )
                if found := list(filter(None, scored)):
                    *shares, widths = np.array(found, float).T
                    cells = (f"{its.mean():.0%}".replace("nan%", "") for its in shares)
                    row(folder.name, name, length, len(found), *cells, f"{np.median(widths):.0f}")


def score(days, spoilt, goal, end, length):
    """`Met` is with the limit 20 points above the truth."""
    around = [its for day, its in days.digests.items() if (end - day) // (length * DAY) in (-2, -1, 1, 2)]
    others = Measured(days.layout, days.layout.merge(around))
    levels = [
        others.evidence(("group", it)).figures([goal.metric])[goal.metric].value
        for it in others.values("group")
    ]
    if len(levels) < 2 or None in levels:
        return None
    truth, stretch = (0, 1) if spoilt else (np.ptp(levels), 1.25**0.5)
    point = np.mean(levels) / 100 if goal.metric == "mae" else 0.01

    def judged(rows, limit):
        return judge_goal(structs.replace(goal, max_gap=limit), rows.window(end, length), INTERVAL)

    if (found := judged(days, truth + 20 * point)).low is None:
        return None
    edges = np.array([found.low, found.high, found.window_alone.low, found.window_alone.high], float)
    low, high, low_alone, high_alone = (found.value + (edges - found.value) * stretch).round(9)
    caught = judged(spoilt, 5 * point).verdict == "violated" if spoilt else np.nan
    held = low <= truth <= high, low > truth, low_alone <= truth <= high_alone
    return *held, found.verdict == "met", caught, (found.high - found.low) / point


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["simulated", "real"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    {"simulated": simulated, "real": real}[arguments.part](arguments, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
