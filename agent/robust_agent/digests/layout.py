"""What a model's digests are made of: its inputs, its segments and its references."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import msgspec
import polars as pl

from robust_agent.config.domain import vector_quantiles
from robust_agent.config.schema import Banded, Features, Model
from robust_agent.core.arrays import Categories, Observations
from robust_agent.core.times import DAY
from robust_agent.digests.digest import Digest, merge_digests
from robust_agent.drift.calendar.rules import Calendar
from robust_agent.drift.reference.baseline import Baseline
from robust_agent.drift.reference.histograms import Bins
from robust_agent.drift.settings import Settings
from robust_agent.features.neighbours import Neighbours
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.outline import Outline
from robust_agent.metrics.unlabelled.loss_model import LossModel
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.records.features import infer_features, vector_widths
from robust_agent.records.forecasts import with_quantiles
from robust_agent.records.observe import to_observations
from robust_agent.records.observe_inputs import segment_categories, segment_inputs, segment_values
from robust_agent.records.own_columns import own_inputs, without_measurements
from robust_agent.records.spellings import Spellings
from robust_agent.tasks import Task
from robust_agent.values.cells import distinct
from robust_agent.values.columns import INPUT
from robust_agent.values.segments import CROSS, OTHER, Bands, bands_of, in_order

_MOST_DIGESTS_HELD = 32
"""With a thousand classes, one takes megabytes."""


class Monitored(msgspec.Struct, frozen=True):
    """The inputs that are watched."""

    features: Features = Features()
    widths: dict[str, int] = {}
    spellings: Spellings | msgspec.UnsetType = msgspec.UNSET
    """Only a reference has them. Unset, they are no part of a fingerprint."""

    @classmethod
    def of(cls, model: Model, rows: pl.DataFrame) -> "Monitored":
        features = model.features or infer_features(without_measurements(with_quantiles(rows, model), model))
        return cls(features, vector_widths(rows, features))

    def only(self, names: Sequence[str]) -> "Monitored":
        kinds = self.features.kinds
        features = Features.of({name: kinds[name].name for name in names if name in kinds})
        if spellings := self.spellings:
            numeric = {
                name: spellings.numeric[name] for name in features.numeric if name in spellings.numeric
            }
            known = {name: its for name, its in spellings.categorical.items() if name in features.categorical}
            spellings = msgspec.structs.replace(spellings, numeric=numeric, categorical=known)
        return Monitored(features, self.widths, spellings)

    def observe(self, rows: pl.DataFrame, model: Model) -> Observations:
        found = to_observations(
            rows, _without_vector_domain(model, self.features.vector), self.features, self.widths
        )
        return self.spellings.applied(found, rows) if self.spellings else found


class Dates(msgspec.Struct, frozen=True):
    """What a reference's timestamps tell, or else the order of its rows."""

    outlines: dict[int, dict[int, Outline]] = {}
    """By the length of the period, then by its start."""
    periods: dict[int, Summary] = {}
    """Only where some rows lack a label."""
    period: int = DAY
    stretches: list[Scored] = []
    """Of consecutive rows, where they are undated. Most files are in time order all the same."""
    gaps: tuple[str, ...] = ()
    """The segments whose groups the outlines follow."""


class Reference(msgspec.Struct, frozen=True):
    """What is derived from a reference's rows."""

    id: int
    monitored: Monitored
    digest: Digest
    bins: Bins
    baseline: Baseline | None
    neighbours: dict[str, Neighbours] | None = None
    """For each vector of which it has enough. None in a profile that an earlier release made."""
    dates: Dates | None = None
    """None in a profile that was stored without them."""
    calendar: Calendar | None = None
    """None only in a profile that is yet to be brought up to date."""
    long_run_variances: dict[str, float] = {}
    """Of its outputs and outcomes."""
    losses: LossModel | msgspec.UnsetType | None = msgspec.UNSET
    """Of a regression with enough labels. Unset until that has been tried."""

    def lacks_groups(self, layout: "Layout") -> bool:
        """Those that goals have come to need since it was digested."""
        digest = self.digest
        pooled = (name for name in layout.judged_apart if OTHER in digest.segments.get(name, ()))
        return not (set(pooled) <= set(digest.rest) and set(layout.gaps) <= set((self.dates or Dates()).gaps))

    @property
    def lacks_neighbours(self) -> bool:
        return self.neighbours is None and bool(self.monitored.features.vector)


@dataclass
class Layout:
    model: Model
    monitored: Monitored
    """For rows that have no reference, and for the search for weak segments."""
    references: dict[str | None, Reference] = field(default_factory=dict)
    """By version; under None, the one for all other versions."""
    segment_values: dict[str, list[str]] = field(default_factory=dict)
    """The values that have a summary of their own. It grows, up to a cap, as rows bring new ones."""

    @cached_property
    def task(self) -> Task:
        return self.model.as_task()

    @cached_property
    def segments(self) -> tuple[str, ...]:
        return segment_names(self.model)

    @cached_property
    def judged_with(self) -> tuple[str, ...]:
        """The inputs that a label's row is read with."""
        return tuple(dict.fromkeys([*self.segments, *own_inputs(self.model)]))

    @cached_property
    def judged_apart(self) -> tuple[str, ...]:
        """The segments that goals go by."""
        return tuple(dict.fromkeys(goal.each for goal in self.model.goals if goal.each))

    @cached_property
    def gaps(self) -> tuple[str, ...]:
        """Those of `max_gap` goals."""
        return tuple(sorted({goal.each for goal in self.model.goals if goal.each and goal.max_gap}))

    def outline(self, digest: Digest, *, scores: bool = False) -> Outline:
        return digest.outline(self.task, scores=scores, gaps=self.gaps)

    @cached_property
    def bands(self) -> Bands:
        return self.model.bands

    def with_bands(self, bands: Bands) -> "Layout":
        """As an audit or a trial cut its segments, when it began."""
        if bands == self.bands:
            return self
        segments = (*(it for it in self.segments if it not in bands), *(Banded(*it) for it in bands.items()))
        alike = {
            name: values
            for name, values in self.segment_values.items()
            if bands_of(name, bands) == bands_of(name, self.bands)
        }
        return replace(
            self, model=msgspec.structs.replace(self.model, segments=segments), segment_values=alike
        )

    @cached_property
    def digested_with(self) -> tuple[str, ...]:
        """Those, and the ones that tell how large an error was expected."""
        telling = (name for its in self.references.values() if its.losses for name in its.losses.inputs)
        return tuple(dict.fromkeys([*self.judged_with, *telling]))

    @cached_property
    def bins(self) -> dict[int, Bins]:
        return {reference.id: reference.bins for reference in self.references.values()}

    @cached_property
    def vectors(self) -> set[str]:
        monitored = [self.monitored, *(reference.monitored for reference in self.references.values())]
        return {name for its in monitored for name in its.features.vector}

    @cached_property
    def without_vector_domain(self) -> Model:
        return _without_vector_domain(self.model, self.vectors)

    def reference_for(self, version: str) -> Reference | None:
        return self.references.get(version) or self.references.get(None)

    def reference_ids(self, rows: pl.DataFrame) -> pl.Series:
        """For each row the id of its reference, or 0."""
        ids = {version: reference.id for version, reference in self.references.items()}
        fallback = ids.pop(None, 0)
        if not ids:
            return pl.repeat(fallback, rows.height, dtype=pl.Int64, eager=True)
        return rows["version"].replace_strict(ids, default=fallback, return_dtype=pl.Int64)

    def known_values(self, segment: str) -> Iterable[str]:
        """As the references and the summaries spell them."""
        references = (its.digest.segments.get(segment, ()) for its in self.references.values())
        return dict.fromkeys(chain(*references, self.segment_values.get(segment, ())))

    def values_of(self, rows: pl.DataFrame, segment: str) -> pl.Series:
        return segment_values(rows, segment, self.known_values(segment), self.bands)

    def in_order(self, segment: str, values: Iterable[str]) -> list[str]:
        return in_order(segment, values, self.bands)

    def segment_columns(self, rows: pl.DataFrame) -> list[pl.Series]:
        """All that `segments_of` needs of the rows' inputs, under any bands."""
        cut = [name for name in self.segments if name in self.bands or CROSS in name]
        plain = [self.values_of(rows, name).alias(INPUT + name) for name in self.segments if name not in cut]
        return list({its.name: its for its in (*plain, *segment_inputs(rows, cut))}.values())

    def segments_of(self, rows: pl.DataFrame) -> dict[str, Categories]:
        """For `Observations.segments`."""
        found = {
            name: segment_categories(rows, name, self.known_values(name), self.bands)
            for name in self.segments
        }
        return {"version": distinct(rows["version"])} | found

    def merge(self, parts: Sequence[Digest]) -> Digest:
        return merge_digests(self.task, self.bins, parts)

    def lasting(self, digest: Digest) -> Digest:
        """As it may be kept once its rows have expired."""
        for number, histograms in digest.histograms.items():
            for name, lexicon in (self.bins[number].lexicons or {}).items() if number in self.bins else ():
                if name in histograms.words:
                    histograms.words[name] = lexicon.without_rare_words(histograms.words[name])
        return digest

    def add_to(self, parts: list[Digest], digest: Digest, most: int) -> None:
        """The parts are merged whenever there are more than `most`."""
        parts.append(digest)
        if len(parts) > most:
            parts[:] = [self.merge(parts)]

    def merge_periods(self, pieces: Iterable[tuple[int, Digest]], period: int) -> dict[int, Digest]:
        """Digests by their start, merged into longer periods. Earliest first."""
        grouped: dict[int, list[Digest]] = {}
        for start, digest in pieces:
            self.add_to(grouped.setdefault(start // period * period, []), digest, _MOST_DIGESTS_HELD)
        return {start: self.merge(grouped[start]) for start in sorted(grouped)}


def _without_vector_domain(model: Model, vectors: Collection[str]) -> Model:
    """What rows can be held to without a reference."""
    if not (near := vector_quantiles(model, vectors)):
        return model
    return msgspec.structs.replace(model, domain={n: its for n, its in model.domain.items() if n not in near})


def segment_names(model: Model) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*model.listed_segments, *(goal.each for goal in model.goals if goal.each)]))


def drift_settings(model: Model) -> Settings:
    return Settings(
        false_alarm_rows=model.drift.false_alarm_rows,
        min_shift=model.drift.min_shift,
        cadence=None if model.cadence is None else int(model.cadence),
        timezone=model.timezone,
        detector=model.drift.detector,
    )


def fingerprint(*settings: object) -> str:
    """Equal for equal settings, in any process."""
    encoded = msgspec.json.encode(settings, enc_hook=int, order="sorted")
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()
