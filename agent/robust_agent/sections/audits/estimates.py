"""Metrics from all the audits that bear on a period.

A row's own weight is divided by its chance of being labelled by any of them, so audits may overlap, differ in
their aim and be partly reviewed. A row that none could have drawn is not described.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.core.times import DAY
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Layout
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.sampling.design import CONTROLS
from robust_agent.metrics.sampling.weighted import Sampled, Weighted
from robust_agent.metrics.summary import Summary, merge, summarise, totals_of
from robust_agent.metrics.time.course import Timing
from robust_agent.metrics.time.outline import Outline, outline
from robust_agent.metrics.time.periods import Span, by_period, courses
from robust_agent.pipeline.context import ModelHistory
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import segment_values
from robust_agent.sections.audits import store
from robust_agent.sections.audits.plan import Segment, segment_of
from robust_agent.sections.audits.store import BATCH, LABELLED, SOURCE, TIED, Sample, load_samples
from robust_agent.tasks import Task
from robust_agent.values.cells import category_text
from robust_agent.values.columns import WEIGHT
from robust_agent.values.segments import Bands

ENOUGH_COVER = 0.9
"""Audits settle nothing about a window unless they could have drawn this share of it."""
Population = Mapping[str, Sequence[str]]
"""For each input that restricts it, the values allowed."""
_EVERYONE: Population = {}


class _Reading(NamedTuple):
    """The labelled rows, with ties either left out or broken one way."""

    frame: pl.DataFrame
    rows: Rows
    probabilities: Floats
    controls: Floats

    def only(self, chosen: Flags) -> "_Reading":
        return _Reading(
            self.frame.filter(chosen), self.rows[chosen], self.probabilities[chosen], self.controls[chosen]
        )


class Pool:
    def __init__(self, layout: Layout, samples: Sequence[Sample]) -> None:
        self.layout, self.samples = layout, samples

    def with_bands(self, bands: Bands) -> "Pool":
        return self if bands == self.layout.bands else Pool(self.layout.with_bands(bands), self.samples)

    def within(
        self,
        since: int,
        until: int,
        *,
        version: str | None = None,
        population: Population = _EVERYONE,
        segment: Segment | None = None,
        reference: Summary | None = None,
        pasts: Sequence[Sequence[Outline]] | None = None,
        timezone: str = "UTC",
    ) -> Sampled:
        """Without a `version`, the answers that were served. Without `pasts`, time is not allowed for."""
        plans = [sample.audit.plan for sample in self.samples]
        counted = (plan for plan in plans if not segment or plan.has_counted(segment, self.layout))
        known = [census.controls for plan in counted if (census := plan.census(segment))]
        task, readings = self.layout.task, []
        for reading in self._readings:
            if segment:
                values = segment_of(self.layout, reading.frame, segment[0])
                reading = reading.only((values == segment[1]).to_numpy())
            inside = _inside(reading.frame, since, until, version, population)
            controls = reading.controls * (len(known) == len(plans))
            totals = sum(known, np.zeros(CONTROLS))
            times = reading.frame["timestamp"].to_numpy()
            readings.append(
                Weighted(task, reading.rows, reading.probabilities, controls, totals, inside, times)
            )
        found = Sampled.of(readings, reference)
        if pasts is None or not found.summary.labelled:
            return found
        span, periods = _by_period(readings[0])
        outlines = {
            period: {at: outline(task, its, {}) for at, its in parts.items()}
            for period, parts in periods.items()
        }
        whole = merge(task, list(periods[DAY].values()))
        timing = Timing(courses(task, whole, outlines, pasts), span.since, span.until)
        strata = Strata(periods[span.periods[-1]], span.periods[-1], timezone=timezone)
        return dataclasses.replace(found, timing=timing, strata=strata)

    def days(self, since: int, until: int) -> list[Outline]:
        periods = _by_period(self.within(since, until).readings[0])[1]
        return [outline(self.layout.task, its, {}) for its in periods[DAY].values()]

    def cover(self, since: int, until: int, window: Digest, segment: Segment | None = None) -> float:
        """About what share of the period's predictions, or of a segment's, the audits could have drawn."""
        plans = [sample.audit.plan for sample in self.samples]
        if segment and all(plan.has_counted(segment, self.layout) for plan in plans):
            parts = [window.segments[segment[0]][segment[1]]]
        else:
            segment, parts = None, list(window.served.values())
        answered = sum(drawable(self.layout.task, part)[0] for part in parts)
        edges = np.unique(np.clip([edge for plan in plans for edge in (plan.first, plan.last)], since, until))
        counts = [np.diff(plan.rows_before(edges, segment)) for plan in plans]
        return float(np.max(counts, 0).sum() / answered) if answered else 0

    @cached_property
    def _readings(self) -> list[_Reading]:
        drawn = concat([sample.rows for sample in self.samples])
        if WEIGHT in drawn.columns:  # A shadow's answer stands for as many rows as the served one.
            served = pl.col(WEIGHT).filter(~pl.col("shadow")).first().over("id")
            drawn = drawn.with_columns(pl.when("shadow").then(served).otherwise(WEIGHT).alias(WEIGHT))
        # Where two audits' reviewers answered one id, the later audit's answer stands.
        answers = drawn.filter(LABELLED | TIED).sort(LABELLED, SOURCE).unique("id", keep="last")
        frame = drawn.unique(["id", "version"], maintain_order=True).drop("outcome", "tied", SOURCE)
        frame = frame.join(answers["id", "outcome", "tied", SOURCE], on="id", maintain_order="left")
        readings = [self._read(frame.filter(LABELLED), LABELLED)]
        if frame.filter(TIED).height:
            readings += [
                self._read(frame.with_columns(pl.col("outcome").fill_null(choice)), LABELLED | TIED)
                for choice in self._best_and_worst(frame)
            ]
        return readings

    def _best_and_worst(self, frame: pl.DataFrame) -> list[pl.Series]:
        """Of each row's tied answers, the one that makes the model's error least, and that makes it most."""
        ways = frame.select("prediction", outcome="tied").with_row_index().explode("outcome")
        ways = ways.with_columns(error=self.layout.task.errors(to_rows(ways, self.layout.model)))
        return [
            ways.sort("index", "error", descending=[False, worst], maintain_order=True)
            .unique("index", keep="first", maintain_order=True)
            .get_column("outcome")
            for worst in (False, True)
        ]

    def _read(self, frame: pl.DataFrame, answered: pl.Expr) -> _Reading:
        # A reviewer may know what the log never will.
        rows = to_rows(self.layout.task.as_reviewed(frame).drop("censored", strict=False), self.layout.model)
        timestamps, served = frame["timestamp"].to_numpy(), rows.answered & ~frame["shadow"].to_numpy()
        answered_before = ~frame[SOURCE].is_in([sample.audit.id for sample in self.samples]).to_numpy()
        missed, controls = np.ones(len(rows)), np.zeros((len(rows), CONTROLS))
        for sample in self.samples:
            audit, plan = sample.audit, sample.audit.plan
            could = served & (audit.since <= timestamps) & (timestamps < audit.until)
            could &= plan.had_arrived(frame[BATCH])
            weights, own = plan.appraise(self.layout, frame.filter(could), rows[could])
            response = np.where(answered_before[could], 1, sample.share(answered))
            missed[could] *= 1 - plan.probabilities(weights) * response
            controls[could] += own
        # One answer serves every version, so an id is labelled if any of its rows is drawn.
        by_id = frame.select("id", missed=missed).select(pl.col("missed").product().over("id"))
        probabilities = 1 - by_id.to_series().to_numpy()
        return _Reading(frame, rows, probabilities, controls).only(rows.labelled & (probabilities > 0))


def _by_period(reading: Weighted) -> tuple[Span, dict[int, dict[int, Summary]]]:
    (span := Span()).add(reading.times)
    return span, {
        period: {
            at: summarise(reading.task, reading.rows[its]) for at, its in by_period(reading.times, period)
        }
        for period in span.periods
    }


def drawable(task: Task, summary: Summary) -> tuple[float, float]:
    """The answered rows, but for those of weight 0, and their weight."""
    coverage = totals_of(task, summary).coverage
    return (coverage.rows[0], coverage.weights[0]) if coverage else (summary.answered, summary.answered)


def pool(history: ModelHistory, since: int, until: int, inputs: Sequence[str] = ()) -> Pool | None:
    """None unless an audit of the period has answers that are a fair sample."""
    audits = store.overlapping(history.session, history.name, since, until)
    answered = [audit for audit in audits if audit.review.answers or audit.review.rulings]
    samples = [
        sample
        for sample in load_samples(history.session, history.layout, answered, inputs)
        if not sample.selective
    ]
    return Pool(history.layout, samples) if samples else None


def _inside(
    frame: pl.DataFrame, since: int, until: int, version: str | None, population: Population
) -> Flags:
    inside = frame["timestamp"].is_between(since, until, "left")
    inside &= ~frame["shadow"] if version is None else frame["version"] == version
    for name, values in population.items():
        allowed = [text for value in values if (text := category_text(str(value)))]
        inside &= segment_values(frame, name, allowed).is_in(allowed).fill_null(False)
    return inside.to_numpy()
