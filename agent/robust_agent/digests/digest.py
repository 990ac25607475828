"""All that is kept about a set of rows: a summary for each version and segment value, and histograms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import msgspec

from robust_agent.core.packing import pack, unpack
from robust_agent.digests.rest import Values, compacted, joined
from robust_agent.drift.reference.histograms import Bins, Histograms, merge_histograms
from robust_agent.metrics.labels.sample import Strata
from robust_agent.metrics.summary import Summary, accumulator_keys, folded, merge, totals_of
from robust_agent.metrics.time.contrast import MOST_GROUPS
from robust_agent.metrics.time.hours import Hours, merge_hours
from robust_agent.metrics.time.outline import VERSION, Errors, Groups, Outline, outline
from robust_agent.metrics.time.slots import Slots, followed, merge_slots
from robust_agent.metrics.time.sums import errors
from robust_agent.metrics.unlabelled.loss_model import Sums, merge_sums
from robust_agent.metrics.unlabelled.scored import represent, scored
from robust_agent.tasks import Task
from robust_agent.values.segments import OTHER

MAX_VERSIONS = 50
"""In one window. Past it, the smallest are pooled as `OTHER`."""

K = TypeVar("K")
V = TypeVar("V")


class Digest(msgspec.Struct, omit_defaults=True):
    served: dict[str, Summary] = {}
    """By version."""
    shadow: dict[str, Summary] = {}
    segments: dict[str, dict[str, Summary]] = {}
    histograms: dict[int, Histograms] = {}
    """By the reference whose bins they use."""
    first: int | None = None
    last: int | None = None
    hours: Hours | None = None
    """Of the served rows. None where an earlier release summarised some."""
    rest: dict[str, list[bytes]] = {}
    """For the segments that goals go by: what `OTHER` pools, value by value. See `digests.rest`."""
    own: dict[str, Slots] = {}
    """Of the served rows, for the model's own metrics."""
    expected: dict[int, Sums] | None = None
    """The errors that each reference expects of a regression's served rows. None as for `hours`."""

    def total(self, task: Task) -> Summary:
        return _merged(task, list(self.served.values()))

    def lacks_an_accumulator(self, task: Task) -> bool:
        if any(its.key not in self.own for its in followed(task)):
            return True
        keys = set(accumulator_keys(task))
        kept = (its for its in self.served.values() if its.totals is not None or task.reads_own_columns)
        return any(not keys <= totals_of(task, its).states.keys() for its in kept)

    def outline(self, task: Task, *, scores: bool = False, gaps: Iterable[str] = ()) -> Outline:
        """`gaps` are the segments whose values are set against each other."""
        groups = group_sums(task, {name: self.segments.get(name, {}) for name in gaps})
        slices = {VERSION: self.versions(task), **self.segments}
        found = {name: Errors(list(its), errors(task, list(its.values()))) for name, its in slices.items()}
        if not scores:
            return outline(task, self.total(task), found, groups=groups)
        whole, strata = folded(task, self.total(task)), Strata(versions=self.served, segments=self.segments)
        made = outline(task, whole, found, scored(task, whole, strata), groups)
        if (expected := self.expected) and not represent(task, whole, strata):
            expected = {number: its.without_labels() for number, its in expected.items()}
        return msgspec.structs.replace(made, expected=expected)

    def rest_of(self, segment: str) -> list[bytes]:
        """Rows that were pooled before a goal went by the segment stay so."""
        pooled = self.segments.get(segment, {}).get(OTHER)
        return self.rest.get(segment) or ([pack({OTHER: pooled})] if pooled else [])

    def every_value(self, task: Task, segment: str) -> Values:
        followed = {value: its for value, its in self.segments.get(segment, {}).items() if value != OTHER}
        return joined(task, chain([followed], (unpack(part, Values) for part in self.rest_of(segment))))

    def of_value(self, task: Task, segment: str, value: str) -> Summary | None:
        found = self.segments.get(segment, {}).get(value)
        return found or (self.every_value(task, segment).get(value) if segment in self.rest else None)

    def compacted(self, task: Task) -> "Digest":
        """To be stored."""
        rest = {name: compacted(task, parts) for name, parts in self.rest.items()}
        return msgspec.structs.replace(self, rest=rest)

    def versions(self, task: Task) -> dict[str, Summary]:
        return _merged_by_key(task, [self.served, self.shadow])


@dataclass(frozen=True)
class Window:
    since: int
    until: int
    """These differ from what was asked where the raw rows have expired."""
    digest: Digest
    periods: dict[int, Digest]
    """The same rows by the start of their period, earliest first."""


def merge_digests(task: Task, bins: Mapping[int, Bins], parts: Sequence[Digest]) -> Digest:
    """Histograms of a reference that is not in `bins` are left out: nothing can be contrasted with them."""
    if len(parts) == 1 and len(parts[0].served) + len(parts[0].shadow) <= MAX_VERSIONS:
        return parts[0]
    histograms = _grouped(part.histograms for part in parts)
    segments = _grouped(part.segments for part in parts)
    return Digest(
        served=_capped(task, _merged_by_key(task, (part.served for part in parts))),
        shadow=_capped(task, _merged_by_key(task, (part.shadow for part in parts))),
        segments={name: _merged_by_key(task, values) for name, values in segments.items()},
        histograms={
            key: merge_histograms(bins[key], some) for key, some in histograms.items() if key in bins
        },
        first=min((part.first for part in parts if part.first is not None), default=None),
        last=max((part.last for part in parts if part.last is not None), default=None),
        hours=merge_hours(part.hours for part in parts if part.served),
        rest={
            name: [packed for part in parts for packed in part.rest_of(name)]
            for name in _grouped(part.rest for part in parts)
        },
        own=merge_slots(part.own for part in parts),
        expected=merge_sums(part.expected for part in parts if part.served) if task.numeric else None,
    )


def group_sums(task: Task, segments: Mapping[str, Mapping[str, Summary]]) -> Groups:
    return {
        name: {value: outline(task, its, {}).whole for value, its in values.items()}
        for name, values in segments.items()
        if 0 < len(values) <= MOST_GROUPS
    }


def _grouped(mappings: Iterable[Mapping[K, V]]) -> dict[K, list[V]]:
    groups = defaultdict(list)
    for mapping in mappings:
        for key, value in mapping.items():
            groups[key].append(value)
    return groups


def _merged(task: Task, summaries: list[Summary]) -> Summary:
    return summaries[0] if len(summaries) == 1 else merge(task, summaries)


def _merged_by_key(task: Task, mappings: Iterable[Mapping[str, Summary]]) -> dict[str, Summary]:
    return {key: _merged(task, summaries) for key, summaries in _grouped(mappings).items()}


def _capped(task: Task, versions: dict[str, Summary]) -> dict[str, Summary]:
    if len(versions) <= MAX_VERSIONS:
        return versions
    largest = set(sorted(versions, key=lambda name: -versions[name].predictions)[:MAX_VERSIONS])
    return _merged_by_key(task, ({name if name in largest else OTHER: s} for name, s in versions.items()))
