"""Intervals, verdicts and pages on the real logs, in time order.

python -m benchmarks.real_verdicts ../shared/data [coverage] [first] [falls] [pages] [sharpness] [--seed N]

Each window is judged as the sidecar would at its end, knowing only the reference and the days before.
"""

import argparse
from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace

from benchmarks.drift.logs import Log, load
from benchmarks.drift.planted import more_errors
from robust_agent.config.schema import Config, Goal, Model
from robust_agent.core.times import DAY, HOUR, now
from robust_agent.digests.digester import Digester, profile_reference
from robust_agent.digests.layout import Layout, Monitored
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.time.course import days_needed
from robust_agent.records.clean import clean_predictions
from robust_agent.sections.goals import judge_goal
from robust_agent.sections.performance import Measured

INTERVAL = Config(models={}).interval
WINDOWS = (1, 7, 28)
MOST_WINDOWS = 300
FALLS = 20


class Days:
    """A log's digests, without a database."""

    def __init__(self, model: Model, served: pl.DataFrame, reference=None):
        self.layout = Layout(model, Monitored(), {None: reference} if reference else {})
        self._digester = Digester(Layout(model, Monitored()), clean(served, model))
        self._parts = dict(self._digester.buckets(DAY))
        self.digests = {day: self._digester.digest(part) for day, part in self._parts.items()}
        self.first, self.last = min(self.digests), max(self.digests)

    @cached_property
    def outlines(self):
        return {day: self.layout.outline(digest) for day, digest in self.digests.items()}

    def hours(self, day):
        hours = self._digester.buckets(HOUR, self._parts[day])
        return {hour: self._digester.digest(part) for hour, part in hours}

    def window(self, last, days) -> Measured:
        """Up to the end of the day `last`."""
        own = {
            day: self.digests[day]
            for day in range(last - (days - 1) * DAY, last + 1, DAY)
            if day in self.digests
        }
        past = [entry for entry in self.outlines.items() if entry[0] <= last]
        past = dict(past[-days_needed(self.layout.task, days * DAY) :])
        whole, period = self.layout.merge(list(own.values())), HOUR if days == 1 else DAY
        if days == 1 and own:
            own = self.hours(last)
        return Measured(self.layout, whole, own, period, lambda span: past if span == DAY else {})

    def followed_by(self, other, start) -> "Days":
        mixed = copy(self)
        for part in ("digests", "outlines"):
            later = {day: its for day, its in getattr(other, part).items() if day >= start}
            setattr(mixed, part, getattr(self, part) | later)
        return mixed

    def level(self, metric, last, days):
        found = [its for day, its in self.digests.items() if last - days * DAY < day <= last]
        return Measured(self.layout, self.layout.merge(found)).evidence().figures([metric])[metric].value


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def clean(frame, model):
    return clean_predictions(frame.drop("matured", strict=False), model, now=now()).rows.sort("timestamp")


def days_of(log: Log) -> Days:
    rows = clean(log.earlier, log.model).with_columns(dated=True)
    return Days(log.model, log.served, profile_reference(1, log.model, rows, with_baseline=False))


def as_forecast(log: Log) -> Log:
    """With quantiles as the reference's errors suggest them, and the outcome of a week before to beat."""
    size = pl.col("prediction").abs().sqrt() + 1
    errors = log.earlier.select((pl.col("outcome") - pl.col("prediction")) / size).to_series()
    ends = {f"quantile_{q}": pl.col("prediction") + size * errors.quantile(q) for q in (0.1, 0.9)}
    known = pl.concat(its.select("timestamp", last_week="outcome") for its in (log.earlier, log.served))
    known = known.with_columns(pl.col("timestamp").dt.offset_by("7d")).unique("timestamp", keep="first")
    earlier, served = (
        its.with_columns(**ends).join(known, "timestamp", "left", maintain_order="left")
        for its in (log.earlier, log.served)
    )
    return Log(replace(log.model, quantiles=(0.1, 0.9), baseline="last_week"), log.features, earlier, served)


def main_metric(log):
    """A share for classifiers, so that points mean something. Of a regression, they are per cent."""
    return "mae" if log.task.numeric else "accuracy" if log.task.exclusive else "accuracy_micro"


def goal_at(log, level, points, days):
    """Its limit lies so many points on the bad side of `level`."""
    limit = {"max": level * (1 + points / 100)} if log.task.numeric else {"min": level - points / 100}
    return Goal(name="goal", metric=main_metric(log), window=days * DAY, **limit)


def coverage(logs, rng):
    """A window's interval should hold the mean of the two windows before and the two after.

    That mean is noisy too, so the interval is stretched by the root of 1 + 1/4.
    """
    row(
        "Log", "Days", "Windows", "Main metric", "Width", "Alone", "Lowest headline", "All: median, under 88%"
    )
    for name, (log, days) in logs.items():
        metrics = metrics_for(log.task)
        names = [name for name in metrics if metrics[name].source != "traffic" or name == "positive_rate"]
        main, added = main_metric(log), log.task.leading[len(log.task.headline) :]
        for length in WINDOWS:
            # Five windows in a row are needed, so these steps share them.
            apart = min(length, 7 if days.last - days.first < 500 * DAY else 2 if length > 7 else 1)
            ends = range(days.first + (length - 1) * DAY, days.last + 1, length // apart * DAY)
            ends = ends[rng.integers(max(len(ends) - MOST_WINDOWS, 0) + 1) :][:MOST_WINDOWS]
            if len(ends) <= 4 * apart:
                continue
            found = []
            for end in ends:
                evidence = days.window(end, length).evidence()
                figures = [*evidence.figures(names).values(), evidence.alone.figures([main])[main]]
                found.append([(its.value, its.low, its.high) for its in figures])
            value, low, high = np.array(found, float).transpose(2, 0, 1)
            inner = np.arange(2 * apart, len(ends) - 2 * apart)
            around = sum(value[inner + apart * by] for by in (-2, -1, 1, 2)) / 4 - value[inner]
            below, above = ((edge - value)[inner] * 1.25**0.5 for edge in (low, high))
            given = np.isfinite(around + below).sum(0)
            held = ((below <= around + 1e-12) & (around <= above + 1e-12)).sum(0) / given
            covers = {n: its for n, its, count in zip(names, held, given, strict=False) if count > 2}
            if main not in covers:  # A day holds too few labels for an interval.
                continue
            worst = min((n for n in log.task.leading if n in covers), key=covers.get)
            width = np.nanmedian((high - low)[:, names.index(main)])
            short = " ".join(f"{n} {its:.0%}" for n, its in covers.items() if its < 0.88 or n in added)
            row(
                *(name, length, len(inner), f"{covers[main]:.0%}", f"{width:.3g}", f"{held[-1]:.0%}"),
                *(f"{covers[worst]:.0%} {worst}", f"{np.median(list(covers.values())):.0%} {short}"),
            )


def first(logs, rng):
    """As `coverage`, but as if each window were the model's first: no reference, and no day before it."""
    row("Log", "Days", "Windows", "Covered", "Width", "Alone", "10 clear: met")
    for name, (log, days) in logs.items():
        metric, layout = main_metric(log), Layout(log.model, Monitored())
        for length in (7, 28):
            ends = range(days.first + (length - 1) * DAY, days.last + 1, 7 * DAY)
            if len(ends) <= 4 * (apart := length // 7):
                continue
            found = []
            for end in ends:
                own = {day: its for day, its in days.digests.items() if end - length * DAY < day <= end}
                evidence = Measured(layout, layout.merge(list(own.values())), own).evidence()
                figures = (its.figures([metric])[metric] for its in (evidence, evidence.alone))
                found.append([(its.value, its.low, its.high) for its in figures])
            value, low, high = np.array(found, float).transpose(2, 0, 1)
            inner = np.arange(2 * apart, len(ends) - 2 * apart)
            around = sum(value[inner + apart * by] for by in (-2, -1, 1, 2)) / 4
            value, low, high, around = (
                its[np.isfinite(around + low[inner]).all(1)]
                for its in (value[inner], low[inner], high[inner], around)
            )
            below, above = (value + (edge - value) * 1.25**0.5 for edge in (low, high))
            ours, alone = ((below <= around) & (around <= above)).mean(0)
            level = (4 * around + value) / 5
            met = (high < 1.1 * level if log.task.numeric else low > level - 0.1)[:, 0].mean()
            width = np.median((high - low)[:, 0])
            row(name, length, len(value), f"{ours:.0%}", f"{width:.3g}", f"{alone:.0%}", f"{met:.0%}")


def falls(logs, rng):
    """A lasting fall of 25 points; the weekly goal's limit is 5 under the level of the four weeks before."""
    row("Log", "Median days to `violated`", "Within 7 days", "Median days to a page", "Still `met` on day 7")
    found = {}
    for name, (log, days) in logs.items():
        spoiled, room = Days(log.model, more_errors(25)(log, rng)), (days.last - days.first) // DAY
        for start in days.first + DAY * rng.integers(min(28, room // 4), room - min(21, room // 2), FALLS):
            if (level := days.level(main_metric(log), start - DAY, 28)) is None:
                continue
            goal, mixed = goal_at(log, level, 5, 7), days.followed_by(spoiled, start)
            ends = range(start, min(start + 21 * DAY, days.last + 1), DAY)
            results = [judge_goal(goal, mixed.window(end, 7), INTERVAL) for end in ends]
            violated = next((at for at, its in enumerate(results, 1) if its.verdict == "violated"), np.inf)
            paged = next((at for at, its in enumerate(results, 1) if its.pages), np.inf)
            for group in (name, "all regressions" if log.task.numeric else "all classifiers"):
                found.setdefault(group, []).append((violated, paged, results[:7][-1].verdict == "met"))
    for name, runs in sorted(found.items()):
        violated, paged, met = np.array(runs).T
        row(name, np.median(violated), f"{np.mean(violated <= 7):.0%}", np.median(paged), f"{met.mean():.0%}")


def pages(logs, rng):
    """Looked at daily, with the limit 5 points under the long-run level. A page is a rise of the alert.

    Then the limit is put 10 points to either side of the level of the five windows around, or of four weeks.
    """
    row("Log", "Days", "Pages a year", "`violated` alone", "10 clear: met", "10 short: violated", "Wrong")
    for name, (log, days) in logs.items():
        metric, span = main_metric(log), (days.last - days.first) // DAY + 1
        long_run = days.level(metric, days.last, span)
        for length in (length for length in WINDOWS if length < span):
            paging, verdicts, around = [], [], max(5 * length, 28)
            ends = [day for day in days.digests if day >= days.first + (length - 1) * DAY]
            for place, end in enumerate(ends):
                window = days.window(end, length)
                found = judge_goal(goal_at(log, long_run, 5, length), window, INTERVAL)
                paging.append((found.pages, found.window_alone.verdict == "violated"))
                if place % max(len(ends) // 60, 1) == 0:
                    level = days.level(metric, end + (around - length) // 2 * DAY, around)
                    goals = (goal_at(log, level, points, length) for points in (10, -10))
                    verdicts.append([judge_goal(goal, window, INTERVAL).verdict for goal in goals])
            rises = (np.diff(np.array(paging, int), axis=0, prepend=0) > 0).sum(0) * 365 / len(ends)
            clear, short = np.array(verdicts).T
            shares = clear == "met", short == "violated", [clear == "violated", short == "met"]
            row(name, length, *rises.round(1), *(f"{np.mean(its):.0%}" for its in shares))


def sharpness(logs, rng):
    """The real logs' rows in random order are independent."""
    row("Log, shuffled", "Days", "Mean width against the window alone", "Over 1.25")
    for name, (log, _) in logs.items():
        served = log.served.sample(fraction=1.0, shuffle=True, seed=int(rng.integers(1 << 30)))
        days = Days(log.model, served.with_columns(log.served["timestamp"]).head(12_000))
        for length in WINDOWS:
            ends, ratios = list(days.digests)[length - 1 :], []
            for end in ends[:: max(len(ends) // 60, 1)]:
                evidence, metric = days.window(end, length).evidence(), main_metric(log)
                ours, alone = (its.figures([metric])[metric] for its in (evidence, evidence.alone))
                if ours.low is not None and alone.low is not None:
                    ratios.append((ours.high - ours.low) / (alone.high - alone.low))
            if ratios:
                row(name, length, f"{np.mean(ratios):.2f}", f"{np.mean(np.array(ratios) > 1.25):.0%}")


PARTS = {part.__name__: part for part in (coverage, first, falls, pages, sharpness)}


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", default="")
    parser.add_argument("--forecasts", action="store_true", help="Give regressions quantiles and a baseline.")
    arguments = parser.parse_args()
    folders = (its for its in sorted(arguments.data.iterdir()) if its.is_dir() and arguments.logs in its.name)
    loaded = {folder.name: load(folder) for folder in folders}
    if arguments.forecasts:
        loaded = {name: as_forecast(log) for name, log in loaded.items() if log.task.numeric}
    logs = {name: (log, days_of(log)) for name, log in loaded.items()}
    for name in arguments.parts or PARTS:
        PARTS[name](logs, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
