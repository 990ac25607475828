"""What one model's jobs share while they hold its lock."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.times import BEGINNING, END
from robust_agent.digests.layout import Layout, Monitored
from robust_agent.pipeline.watching.late import Lateness
from robust_agent.records.observe import outcome_text
from robust_agent.store import measurements, outcomes, state
from robust_agent.store.blocks import BlockStore
from robust_agent.store.database import Session
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.values.segments import bands_of


class Stopped(Exception):
    """The process was asked to stop. What was committed stands, and the rest waits."""


class Era(msgspec.Struct, frozen=True):
    """The settings under which the days from `since` on were frozen."""

    since: int
    task: str
    bins: dict[int, str]
    """A fingerprint for each reference."""
    segments: tuple[str, ...]
    bands: dict[str, tuple[float, ...]] = {}

    def cuts_alike(self, other: "Era", segment: str) -> bool:
        return bands_of(segment, self.bands) == bands_of(segment, other.bands)


class Clock(msgspec.Struct, frozen=True):
    """What the host's clock has read at the runs so far."""

    latest: int
    leapt_to: int
    """Its first reading, or the first after its last leap."""
    leapt_from: int | None = None
    behind_since: int | None = None
    """Set while it reads far less than `latest`, and is not believed."""


class Progress(msgspec.Struct):
    """Saved in the same transaction as the work that it describes."""

    layout: str = ""
    """The fingerprint of the settings that the summaries were built under."""
    has_reference: bool = False
    first_inputs: Monitored | None = None
    inputs_reviewed: tuple[int, int] = (0, BEGINNING)
    """After how many predictions, and when."""
    segment_values: dict[str, list[str]] = {}
    judged_apart: tuple[str, ...] = ()
    """The segments whose summaries have kept every value apart."""
    readmitted: int = BEGINNING
    """When large segments last took the places of others."""
    predictions: int = 0
    outcomes: int = 0
    measurements: int = 0
    """Only while a metric reads some."""
    last_prediction: int | None = None
    """The latest timestamp that was not in the future when its row came."""
    last_outcome: int | None = None
    last_live_arrival: int = BEGINNING
    last_file_arrival: int = BEGINNING
    mature_until: int = BEGINNING
    """Earlier rows are old enough for their label, and have the default outcome if none came."""
    watched_until: int = BEGINNING
    labels_watched_until: int = BEGINNING
    labelled_until: int = BEGINNING
    """Just after the latest prediction whose label the detectors have had."""
    late_rows: Lateness = msgspec.field(default_factory=Lateness)
    late_labels: Lateness = msgspec.field(default_factory=Lateness)
    reviews: int = 0
    judged_by: list[tuple[int, list[tuple[str | None, int]]]] = []
    """From each timestamp on, the versions' references when the detectors got there."""
    followed: dict[str, tuple[int, int]] = {}
    """For each open change whose watcher is gone, how far it is known to last, and its latest rows."""
    has_own_watches: bool = False
    frozen_until: int = BEGINNING
    """Earlier days have lost their raw rows, and keep only their summaries."""
    eras: list[Era] = []
    swept_until: int = BEGINNING
    """Rejects, unmatched outcomes and the like that came earlier are gone."""
    tidied_until: int = BEGINNING
    """Earlier days and hours had their parts merged at that time."""

    def read_again_from(self, moment: int) -> None:
        """What the detectors have read from then on counts as unread."""
        self.watched_until = min(self.watched_until, moment)
        self.labelled_until = min(self.labelled_until, moment)
        self.late_rows.rewind(moment)
        self.late_labels.rewind(moment)
        self.followed = {
            name: (min(a, moment), min(b, moment))
            for name, (a, b) in self.followed.items()
            if moment > BEGINNING
        }
        self.judged_by = [era for era in self.judged_by if era[0] < moment]


@dataclass
class ModelHistory:
    """One model's stored rows and summaries, to be read while its lock is held."""

    session: Session
    name: str
    model: Model
    clock: int
    progress: Progress = field(init=False)
    layout: Layout = field(init=False)

    def __post_init__(self) -> None:
        self.progress = self._stored_progress()
        self.layout = Layout(self.model, Monitored())

    def _stored_progress(self) -> Progress:
        return state.load(self.session, self.name, "progress", Progress) or Progress()

    @cached_property
    def predictions(self) -> BlockStore:
        return BlockStore(self.session, self.name)

    @property
    def has_records(self) -> bool:
        """Shadow rows too, which `progress` does not count."""
        return bool(self.progress.predictions) or self.predictions.overlaps(BEGINNING, END)

    @cached_property
    def default_outcome(self) -> str | None:
        default = self.model.outcomes.default
        return None if default is None else outcome_text(self.model, default)

    @cached_property
    def wait(self) -> int | None:
        """How old a row must be before its label counts as in; None if labels count as they come."""
        if self.model.outcomes.wait is None:
            return None if self.default_outcome is None else 0
        return int(self.model.outcomes.wait)

    def labelled(self, rows: pl.DataFrame, standing: pl.DataFrame) -> pl.DataFrame:
        """The rows with their `outcome`, and with `reported`: its timestamp, null if it was only implied."""
        known = standing.select("outcome", key="id", reported="timestamp")
        rows = rows.with_columns(key=OUTCOME_KEY).join(known, on="key", how="left", maintain_order="left")
        return self.with_measurements(rows.with_columns(self.or_implied("outcome")))

    def with_measurements(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Those that the model's own metrics read."""
        for name in self.model.measurements:
            found = measurements.folded(self.session, self.name, name, rows["id"])
            rows = measurements.beside(rows, name, found)
        return rows

    def or_implied(self, outcome: str) -> pl.Expr:
        """The column, with the default outcome for the rows that are old enough and have none."""
        mature = pl.col("timestamp") < self.progress.mature_until
        return pl.col(outcome).fill_null(pl.when(mature).then(pl.lit(self.default_outcome, pl.String)))

    def with_outcomes(self, rows: pl.DataFrame, also: Sequence[int] = ()) -> pl.DataFrame:
        keys = rows.select(OUTCOME_KEY.unique()).to_series()
        return self.labelled(rows, outcomes.folded(self.session, self.name, keys, also))

    def rows(
        self, since: int, until: int, inputs: Sequence[str] | None = None, also: Sequence[int] = ()
    ) -> Iterator[pl.DataFrame]:
        """The period's rows with their outcomes, just as the summaries count them, a step at a time."""
        for rows in self.predictions.between(since, until, inputs):
            yield self.with_outcomes(rows, also)


@dataclass
class JobContext(ModelHistory):
    """What a job needs besides: to save its progress, to be stopped, and to fail alone."""

    stop: threading.Event = field(default_factory=threading.Event)
    failures: dict[str, str] = field(default_factory=dict)
    """Why each job that failed did."""
    readings: Clock | None = None
    """Set by the catch-up."""

    def load_progress(self) -> None:
        self.progress = self._stored_progress()

    def save_progress(self) -> None:
        state.save(self.session, self.name, "progress", self.progress)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped
