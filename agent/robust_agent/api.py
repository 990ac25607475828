"""robust-agent from Python. The commands and the sidecar go through this class too."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from robust_agent.config.load import find_config, load_config
from robust_agent.config.schema import Config, Model
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.core.times import Moment
from robust_agent.pipeline import references
from robust_agent.pipeline.catch_up import attempt, job_context
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.intake import load
from robust_agent.pipeline.intake.delivery import Delivery
from robust_agent.pipeline.intake.load import Loaded
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.readers.files.reader import Source, sources
from robust_agent.records.frames import from_pandas
from robust_agent.render.document import Document
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.sections.explaining.report import Explanation
from robust_agent.sections.report import ModelReport
from robust_agent.sections.stored import Assessor
from robust_agent.sections.upkeep import bring_up_to_date
from robust_agent.store.database import Database
from robust_agent.store.rejects import Defaults
from robust_agent.values.extensions import without_extensions
from robust_collectors.wire import Kind

if TYPE_CHECKING:
    from robust_agent.sections.benchmarks.plan import Functions
    from robust_agent.sections.rows.search import Found
    from robust_agent.sections.thresholds.sweep import Sweep
    from robust_collectors import Collector

Location = str | os.PathLike[str]
_FLUSH_SECONDS = 120


class Agent:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.database = Database(config.database)
        self._collectors: list[Collector] = []

    @classmethod
    def open(cls, path: Location | None = None) -> Self:
        """Default: ROBUST_AGENT_CONFIG, or robust-agent.yaml in the current folder."""
        return cls(load_config(find_config(None if path is None else Path(path))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._collectors:
            self._collectors.pop().close()
        self.database.close()

    def ingest(
        self,
        model: str,
        data: Any,
        *,
        outcomes: bool = False,
        version: str | None = None,
        shadow: bool = False,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> Loaded:
        """Store a pandas or polars frame, or a file or folder (or a list of them). Repeating it is harmless.

        `version` and `shadow` apply to the rows that have none of their own.
        """
        settings = self._with_named_inputs(model)
        if outcomes and (version or shadow):
            raise UserError("an outcome serves every version, so outcomes take no version and no shadow")
        loaded = Loaded()
        loads = _loads(
            "outcomes" if outcomes else "predictions", data, settings, Defaults(version, shadow), on_progress
        )
        with self.database.session() as session, session.lock(load.loading_lock(model)):
            for deliveries in loads:
                load.load(session, model, settings, deliveries, loaded)
        return loaded

    def collector(self, model: str, **options: Any) -> "Collector":
        """A `Collector` that writes to the database, with no sidecar. Closing the agent closes it.

        It is for batch jobs, so by default it waits for the database rather than drop a record.
        """
        from robust_agent.pipeline.intake.direct import DirectTransport
        from robust_collectors import Collector

        transport = DirectTransport(self.database, model, self._with_named_inputs(model))
        options.setdefault("block", True)
        self._collectors.append(Collector(model, transport=transport, **options))
        return self._collectors[-1]

    def set_reference(self, model: str, path: Location, version: str | None = None) -> list[str]:
        """Contrast with this file from now on. Gives the problems of the rows that were left out."""
        found = sources([Path(path)])
        with self.caught_up(model) as context:  # The rows so far are the earlier reference's to judge.
            return references.set_from_file(context, str(path), found, version=version)

    def report(self, since: Moment = "7d", until: Moment | None = None, model: str | None = None) -> Document:
        """The rows with `since <= timestamp < until`. Each is a span back from now, or a moment."""
        self._flush()
        begin, end = times.parse_window(since, until, times.now())
        reports = {
            name: self._report(name, begin, end) for name in ([model] if model else self.config.models)
        }
        return Document(since=times.to_datetime(begin), until=times.to_datetime(end), models=reports)

    def explain(
        self,
        model: str,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        episode: str | None = None,
        metric: str | None = None,
    ) -> Explanation:
        """Why a metric fell in a window (by default the last 7 days), or during an episode."""
        from robust_agent.sections.episodes.ids import find_episode
        from robust_agent.sections.explaining.stored import explain_episode, explain_window

        if episode is not None and (since, until) != (None, None):
            raise UserError("an episode has its own period: give the episode or a window, not both")
        self._flush()
        begin, end = times.parse_window("7d" if since is None else since, until, times.now())
        with self.caught_up(model) as context:
            stored = Assessor(context, self.config.interval)
            if episode is None:
                return explain_window(stored, begin, end, metric)
            return explain_episode(stored, find_episode(context, episode), end, metric)

    def rows(
        self, model: str, since: Moment | None = None, until: Moment | None = None, **options: Any
    ) -> list[dict[str, Any]]:
        """Stored rows with their outcomes, as records. The options are those of `find_rows`."""
        return self.find_rows(model, since, until, **options).records()

    def thresholds(
        self, model: str, since: Moment = "7d", until: Moment | None = None, *, at: Sequence[float] = ()
    ) -> "Sweep":
        """What other thresholds on the scores would have given: those `at`, or a spread of them."""
        from robust_agent.sections.thresholds.sweep import sweep

        self._flush()
        begin, end = times.parse_window(since, until, times.now())
        with self.caught_up(model) as context:
            return sweep(Assessor(context, self.config.interval), begin, end, at)

    def find_rows(
        self,
        model: str,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        episode: str | None = None,
        wrong: bool = False,
        unusual: bool = False,
        where: str | None = None,
        limit: int = 20,
    ) -> "Found":
        """`since` is 7 days ago, or an episode's start. `where` is an SQL condition on one row."""
        from robust_agent.sections.episodes.ids import find_episode
        from robust_agent.sections.rows.search import Query, find_rows

        self._flush()
        default = "1000y" if episode else "7d"
        begin, end = times.parse_window(default if since is None else since, until, times.now())
        with self.caught_up(model) as context:
            of = find_episode(context, episode) if episode else None
            query = Query(
                since=begin, until=end, episode=of, wrong=wrong, unusual=unusual, where=where, limit=limit
            )
            return find_rows(context, query)

    def benchmark(
        self,
        path: Location,
        functions: "Functions | None" = None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> BenchmarkReport:
        """Run a benchmark's file and store the result. `functions` are further versions, by name."""
        from robust_agent.sections.benchmarks.run import run

        return run(self.config, self.database, Path(path), functions or {}, on_progress)

    @contextmanager
    def caught_up(self, model: str) -> Iterator[JobContext]:
        """The model with all that was stored so far folded in, and its lock held."""
        with job_context(self.database, model, self.config.model(model)) as context:
            bring_up_to_date(context, self.config.retention)
            yield context

    def _flush(self) -> None:
        for collector in self._collectors:
            collector.flush(_FLUSH_SECONDS)

    def _with_named_inputs(self, name: str) -> Model:
        model = self.config.model(name)
        if model.features:
            return model
        with job_context(self.database, name, model) as context:
            attempt(context, "reference", references.follow_configured_file)  # `report` tells of a failure
            return with_named_inputs(context.session, name, model)

    def _report(self, model: str, since: int, until: int) -> ModelReport:
        with self.caught_up(model) as context:
            return Assessor(context, self.config.interval).report(since, until)


def _loads(
    kind: Kind, data: Any, model: Model, defaults: Defaults, on_progress: Callable[[float], None]
) -> Sequence[Iterable[Delivery]]:
    if isinstance(data, pl.DataFrame):
        return [load.from_frame(kind, without_extensions(data), defaults)]
    if type(data).__module__.startswith("pandas"):
        return [load.from_frame(kind, from_pandas(data), defaults)]
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike | Source) for path in paths):
        raise UserError(f"cannot ingest a {type(data).__name__}; pass a pandas or polars frame, or a path")
    found = [source for path in paths for source in ([path] if isinstance(path, Source) else sources([path]))]
    return load.from_sources(kind, found, model, defaults, on_progress)
