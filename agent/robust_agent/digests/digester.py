"""Digests of any slices of one frame, whose columns are turned into arrays only once."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags, Floats, Ints, Observations, Rows
from robust_agent.core.packing import pack
from robust_agent.core.times import DAY, HOUR
from robust_agent.digests.digest import MAX_VERSIONS, Digest, group_sums
from robust_agent.digests.layout import Dates, Layout, Monitored, Reference, drift_settings, segment_names
from robust_agent.digests.novelty import Novelty
from robust_agent.drift.calendar.recognise import fit_calendar
from robust_agent.drift.outputs import long_run_variances
from robust_agent.drift.reference.baseline import Baseline, fit_baseline
from robust_agent.drift.reference.histograms import Binned, Histograms, assign, count, fit_bins
from robust_agent.drift.reference.tail import Tail
from robust_agent.features.neighbours import Neighbours, fit_neighbours
from robust_agent.metrics.summary import Summary, folded, merge, summarise, summarise_each
from robust_agent.metrics.time.course import FEWEST_PERIODS, cluster_for, days_needed
from robust_agent.metrics.time.hours import by_hour
from robust_agent.metrics.time.outline import Errors, Outline, outline
from robust_agent.metrics.time.slots import terms
from robust_agent.metrics.time.sums import errors_by
from robust_agent.metrics.unlabelled.loss_model import LossModel, Sums, fit_loss_model
from robust_agent.metrics.unlabelled.scored import Scored, scored, stretches
from robust_agent.records.meanings import as_reference_tells
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import field_column, segment_categories
from robust_agent.records.spellings import Spellings
from robust_agent.tasks import Task
from robust_agent.values.columns import MEASURED
from robust_agent.values.numbers import read_numbers
from robust_agent.values.segments import MAX_SEGMENT_VALUES, MISSING, MOST_JUDGED, OTHER

_SCORES_AT_ONCE = 4 << 20
"""A digester copies all the class scores that it is given."""
_SHORTEST_STRETCH = 24


class Groups(NamedTuple):
    names: list[str]
    codes: Ints
    """For each row a place in `names`, or -1 if it belongs to none."""


class Digester:
    def __init__(self, layout: Layout, frame: pl.DataFrame, *, labels_only: bool = False) -> None:
        """With `labels_only`, the rows were digested before and bring only labels or measurements."""
        self.frame = frame
        self.labels_only = labels_only
        self.timestamps: Ints = frame["timestamp"].to_numpy()
        self._layout = layout
        self._novelty = Novelty(layout, frame)
        self._rows = to_rows(frame, layout.without_vector_domain) if labels_only else self._novelty.rows()
        for column in (its for its in layout.model.own_columns if labels_only and its.measured):
            self._rows.own[column.tag] = read_numbers(field_column(frame, MEASURED + column.text)).values
        served: Flags = ~frame["shadow"].to_numpy()
        versions = _admit(frame["version"], [], 20 * MAX_VERSIONS)
        self._served = _only(versions, served)
        self._shadow = None if served.all() else _only(versions, ~served)
        self._rest: dict[str, Groups] = {}
        self._segments = {name: _only(self._segment(name, served), served) for name in layout.segments}
        self._own = terms(layout.task, self._rows, served, labels_only=labels_only)
        self._binned: dict[int, tuple[Binned, Flags | None]] = {}
        self._expected: dict[int, tuple[LossModel, Floats, Flags]] = {}
        self._read_inputs(served)

    def digest(self, part: slice = slice(None)) -> Digest:
        rows, timestamps, served = self._rows[part], self.timestamps[part], self._served.codes[part] >= 0
        return Digest(
            served=self._summaries(rows, self._served, part),
            shadow=self._summaries(rows, self._shadow, part) if self._shadow else {},
            segments={name: self._summaries(rows, groups, part) for name, groups in self._segments.items()},
            histograms=dict(self._histograms(part)),
            first=int(timestamps.min()),
            last=int(timestamps.max()),
            hours=by_hour(self._layout.task, rows, timestamps, served, labels_only=self.labels_only),
            rest={name: [pack(found)] for name in self._rest if (found := self._apart(name, rows, part))},
            own={key: its.by_slot(self.timestamps, part) for key, its in self._own.items()},
            expected=self._expected_errors(rows, part),
        )

    def summary(self, part: slice) -> Summary:
        return summarise(self._layout.task, self._rows[part])

    def stretches(self, size: int) -> list[Scored]:
        return stretches(self._layout.task, self._rows, size)

    def outline(self, part: slice, *, scores: bool) -> Outline:
        """Without the cost of a digest."""
        task, rows = self._layout.task, self._rows[part]
        slices = {
            name: Errors(names, errors_by(task, rows, codes[part], len(names)))
            for name, (names, codes) in self._segments.items()
        }
        whole = folded(task, self.summary(part))
        groups = {name: self._summaries(rows, self._segments[name], part) for name in self._layout.gaps}
        return outline(task, whole, slices, scored(task, whole) if scores else None, group_sums(task, groups))

    def buckets(self, span: int, part: slice = slice(None)) -> Iterator[tuple[int, slice]]:
        """The start and the rows of each time bucket in a part of a frame that is sorted by time."""
        offset = part.start or 0
        starts = self.timestamps[part] // span * span
        edges = [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(starts)]
        for begin, end in pairwise(edges):
            yield int(starts[begin]), slice(offset + begin, offset + end)

    def _segment(self, name: str, served: Flags) -> Groups:
        admitted = self._layout.segment_values.setdefault(name, [])
        values = self._layout.values_of(self.frame, name).fill_null(MISSING)
        found = _admit(values, admitted, MAX_SEGMENT_VALUES)
        if name in self._layout.judged_apart and (pooled := served & (found.codes == len(admitted))).any():
            names, codes = _admit(values.filter(pooled), [], MOST_JUDGED)
            self._rest[name] = Groups(names, np.full(len(pooled), -1))
            self._rest[name].codes[pooled] = codes
        return found

    def _apart(self, name: str, rows: Rows, part: slice) -> dict[str, Summary]:
        names, codes = self._rest[name].names, self._rest[name].codes[part]
        order = np.argsort(codes.astype(np.int16), kind="stable")[np.count_nonzero(codes < 0) :]
        if not len(order):
            return {}
        present, sizes = np.unique(codes[order], return_counts=True)
        found = summarise_each(
            self._layout.task, rows[order], sizes.cumsum().tolist(), labels_only=self.labels_only
        )
        return {names[code]: its for code, its in zip(present.tolist(), found, strict=True)}

    def _read_inputs(self, served: Flags) -> None:
        """Each reference's way, for the rows that are held to it."""
        layout = self._layout
        if not (
            references := [its for its in layout.references.values() if its.losses or not self.labels_only]
        ):
            return
        owners = layout.reference_ids(self.frame).to_numpy()
        for reference in references:
            if not (mine := served & (owners == reference.id)).any():
                continue
            losses, monitored = reference.losses, reference.monitored
            monitored = monitored.only(losses.inputs) if losses and self.labels_only else monitored
            observations = monitored.observe(self.frame, layout.model)
            if losses:
                self._expected[reference.id] = (
                    losses,
                    losses.expect(observations.rows, observations.inputs),
                    mine,
                )
            if not self.labels_only:
                self._binned[reference.id] = self._bin(reference, observations), None if mine.all() else mine

    def _bin(self, reference: Reference, observations: Observations) -> Binned:
        observations.inputs.outside.update(self._novelty.outside(reference))
        binned = assign(reference.bins, observations, reference.calendar)
        for name, neighbours in (reference.neighbours or {}).items():
            binned.novelty[name] = Tail(neighbours).cells(self._novelty.against(reference)[name])
        return binned

    def _expected_errors(self, rows: Rows, part: slice) -> dict[int, Sums] | None:
        if not any(its.losses for its in self._layout.references.values()):
            return None
        return {
            number: losses.sums(rows, expected[:, part], mine[part], labels_only=self.labels_only)
            for number, (losses, expected, mine) in self._expected.items()
        }

    def _histograms(self, part: slice) -> Iterator[tuple[int, Histograms]]:
        for number, (binned, mine) in self._binned.items():
            chosen = binned[part] if mine is None else binned[part][mine[part]]
            yield number, count(self._layout.bins[number], chosen)

    def _summaries(self, rows: Rows, groups: Groups, part: slice) -> dict[str, Summary]:
        return {
            groups.names[code]: summarise(self._layout.task, members, labels_only=self.labels_only)
            for code, members in _split(rows, groups.codes[part])
            if code >= 0
        }


def _admit(values: pl.Series, admitted: list[str], cap: int) -> Groups:
    """Add the commonest new values to `admitted` while there is room; the rest become `OTHER`."""
    if len(admitted) < cap:
        counts = values.rename("value").value_counts().sort("count", "value", descending=[True, False])
        known = {*admitted, OTHER}
        admitted += [value for value in counts["value"].head(2 * cap) if value not in known][
            : cap - len(admitted)
        ]
    names = [*admitted, OTHER]
    codes = values.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int64).fill_null(len(admitted))
    return Groups(names, codes.to_numpy())


def _only(groups: Groups, chosen: Flags) -> Groups:
    return Groups(groups.names, np.where(chosen, groups.codes, -1))


def _split(rows: Rows, codes: Ints) -> Iterator[tuple[int, Rows]]:
    if codes.min() == codes.max():
        yield int(codes[0]), rows
        return
    order = np.argsort(codes.astype(np.int16), kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[members[0]]), rows[members]


def profile_reference(
    number: int, model: Model, rows: pl.DataFrame, *, with_baseline: bool = True
) -> Reference:
    """`rows` are clean, with a `dated` column. The baseline is only needed to find episodes."""
    model = as_reference_tells(model, rows)
    monitored = Monitored.of(model, rows)
    observations = monitored.observe(rows, model)
    monitored = replace(monitored, spellings=Spellings.of(observations, rows))
    if not rows["dated"].all():
        observations = type(observations)(None, observations.rows, observations.inputs)
    bare = Reference(number, monitored, Digest(), fit_bins(observations), None, sampled_vectors(observations))
    baseline = _baseline(model, rows, observations) if with_baseline else None
    calendar = baseline.calendar if baseline else fit_calendar(observations, model.timezone)
    bare = replace(
        bare, calendar=calendar, long_run_variances=long_run_variances(model.as_task(), observations)
    )
    losses = fit_loss_model(observations, model.quantile_fields) if model.as_task().numeric else None
    return replace(digested(bare, model, rows), baseline=baseline, losses=losses)


def _baseline(model: Model, rows: pl.DataFrame, observations: Observations) -> Baseline:
    segments = {name: segment_categories(rows, name, bands=model.bands) for name in segment_names(model)}
    observations = Observations(observations.timestamps, observations.rows, observations.inputs, segments)
    return fit_baseline(model.as_task(), observations, drift_settings(model))


def _observed(reference: Reference, model: Model, rows: pl.DataFrame) -> Observations:
    found = reference.monitored.observe(rows, model)
    return found if rows["dated"].all() else Observations(None, found.rows, found.inputs)


def with_calendar(reference: Reference, model: Model, rows: pl.DataFrame) -> Reference:
    """For a profile from before calendars were known. Its bins and its detectors' signals stay."""
    observations = _observed(reference, model, rows)
    calendar = fit_calendar(observations, model.timezone)
    baseline = reference.baseline and replace(reference.baseline, calendar=calendar)
    variances = long_run_variances(model.as_task(), observations)
    return replace(reference, calendar=calendar, baseline=baseline, long_run_variances=variances)


def with_loss_model(reference: Reference, model: Model, rows: pl.DataFrame) -> Reference:
    """For a regression's profile from before errors were estimated."""
    observations = _observed(reference, model, rows)
    return replace(reference, losses=fit_loss_model(observations, model.quantile_fields))


def sampled_vectors(reference: Observations) -> dict[str, Neighbours]:
    times = reference.timestamps
    dated = times is not None and bool(times.min() < times.max())
    fitted = {name: fit_neighbours(vectors, dated=dated) for name, vectors in reference.inputs.vector.items()}
    return {name: neighbours for name, neighbours in fitted.items() if neighbours}


def digested(reference: Reference, model: Model, rows: pl.DataFrame) -> Reference:
    """With its digest made again from its rows. Its bins and baseline stay: detectors rest on them."""
    layout = Layout(
        as_reference_tells(model, rows),
        reference.monitored,
        {None: replace(reference, digest=Digest(), losses=None)},
    )
    served = rows.with_columns(shadow=False, version=pl.lit(""))
    step = max(1, _SCORES_AT_ONCE // layout.task.columns)
    parts: list[Digest] = []
    dates = _Dating(layout.task, served)
    for part in served.iter_slices(step):
        digester = Digester(layout, part)
        parts.append(digester.digest())
        dates.add(digester)
    digest = layout.merge(parts).compacted(layout.task)
    for name, neighbours in (reference.neighbours or {}).items():
        # Rows that it repeats lie at no distance, which says nothing of how far a fresh row will.
        digest.histograms[reference.id].novelty[name] = Tail(neighbours).usual.tolist()
    return replace(reference, digest=digest, dates=replace(dates.found, gaps=layout.gaps))


class _Dating:
    def __init__(self, task: Task, rows: pl.DataFrame) -> None:
        self._task, self._dated = task, rows["dated"].all() and rows["timestamp"].is_sorted()
        times = rows["timestamp"].to_numpy()
        days = np.unique(times // DAY * DAY)[-days_needed(task, 7 * DAY) :]
        self._since = {DAY: days[0]} | ({HOUR: times[-1] - 2 * DAY} if len(days) < FEWEST_PERIODS else {})
        self._partly_labelled = 0 < rows["outcome"].count() < rows.height
        self.found = Dates({}, {}, cluster_for(int(times[-1] - times[0])))
        self._stretch = 0
        # Rows that are sorted by class are not in time order.
        if not (self._dated or task.numeric) and rows["outcome"].rle().len() > 2 * task.columns + 2:
            self._stretch = max(-(-rows["outcome"].count() // days_needed(task, 7 * DAY)), _SHORTEST_STRETCH)

    def add(self, digester: Digester) -> None:
        if self._stretch:
            self.found.stretches.extend(digester.stretches(self._stretch))
        if not self._dated:
            return
        for span, since in self._since.items():
            latest = ((start, part) for start, part in digester.buckets(span) if start >= since)
            made = {at: digester.outline(its, scores=span == DAY) for at, its in latest}
            self.found.outlines.setdefault(span, {}).update(made)
        periods = self.found.periods
        for start, part in digester.buckets(self.found.period) if self._partly_labelled else ():
            periods[start] = merge(self._task, [periods.get(start, Summary()), digester.summary(part)])
