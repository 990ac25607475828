"""Running each model's jobs at the interval, and keeping the latest results for scrapes."""

import logging
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from polars.exceptions import PanicException

from robust_agent.config.schema import Config
from robust_agent.core import times
from robust_agent.core.errors import StoreError, describe_failure
from robust_agent.core.packing import pack, unpack
from robust_agent.pipeline.catch_up import attempt, model_lock
from robust_agent.pipeline.context import JobContext, Stopped
from robust_agent.sections.measuring import compute_results
from robust_agent.sections.notify.noticing import notice
from robust_agent.sections.report import ModelReport
from robust_agent.sections.results import Latest, Results, Run, Status
from robust_agent.sections.upkeep import bring_up_to_date
from robust_agent.server.claims import Claims
from robust_agent.server.health import Health
from robust_agent.server.notifier import Notifier
from robust_agent.store import batches, state
from robust_agent.store.database import Database, Session, is_lost_connection

log = logging.getLogger(__name__)

# Few run at once, because each holds rows. One that takes long leaves its lane to the next.
_LANES = 2
_PATIENCE_SECONDS = 2
_MOST_AT_ONCE = 8
_POLL = 2 * times.SECOND
"""How soon an agent shows what another has worked out."""
_CLOCKS_DIFFER = 5 * times.MINUTE
"""A run that is dated further ahead was made under a wrong clock, or is read under one."""
_UNDECODABLE = msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError, zlib.error


@dataclass
class _Plan:
    """All that a reload replaces. A job keeps the plan that it began with."""

    config: Config
    since: int
    stop: threading.Event = field(default_factory=threading.Event)
    ran: dict[str, int] = field(default_factory=dict)
    """The interval in which each model's jobs last ran here."""


class Scheduler:
    """The clock is cut into intervals, and in each the first agent to come runs a model's jobs."""

    def __init__(self, config: Config, database: Database, *, run_jobs: bool = True) -> None:
        self._plan = _Plan(config, times.now())
        self._database = database
        self._run_jobs = run_jobs
        self._wake = threading.Event()
        self._stopping = False
        self._lanes = ThreadPoolExecutor(_LANES, "lanes")
        self._workers = ThreadPoolExecutor(_MOST_AT_ONCE, "jobs")
        self._under_way: set[str] = set()
        self._wanted_soon: set[str] = set()
        self._adopting = threading.Lock()
        self._publishing = threading.Lock()
        """Never held across a query, so a reload does not wait for the database."""
        self._thread = threading.Thread(target=self._loop, name="scheduler", daemon=True)
        self._notifier = Notifier(database)
        self.status = Status(config.interval, dict.fromkeys(config.models))
        self.health = Health(self.status)
        self.claims = Claims(self.status)

    def start(self) -> None:
        self._thread.start()

    def follow(self, config: Config) -> None:
        """Jobs under way give up at their next commit, and every model's run again at once."""
        with self._publishing:
            self.status.interval = config.interval
            self.status.models = {name: self.status.models.get(name) for name in config.models}
            earlier, self._plan = self._plan, _Plan(config, times.now())
        earlier.stop.set()
        self._wake.set()

    def run_soon(self, name: str) -> None:
        """Without waiting for the next interval."""
        self._wanted_soon.add(name)
        self._wake.set()

    def stop(self) -> None:
        """A job gives up at its next commit."""
        self._stopping = True
        self._notifier.stop()
        self._plan.stop.set()
        self._wake.set()

    def join(self) -> None:
        self._thread.join()
        self._lanes.shutdown(cancel_futures=True)
        self._workers.shutdown(cancel_futures=True)
        self._notifier.join()

    def _loop(self) -> None:
        while not self._stopping:
            try:
                self._tick()
            except BaseException:
                log.exception("the jobs could not be started")
            now = times.now()
            pause = min(step - now % step for step in (_POLL, self._plan.config.interval))
            if self._wake.wait(pause / times.SECOND):
                self._wake.clear()

    def _tick(self) -> None:
        plan = self._plan
        try:
            with self._database.session(check_format=True) as session:
                self.status.backlog = batches.backlog(session)
                self._adopt(session, *plan.config.models)
                self.health.check(session)
                if self._run_jobs:
                    self._notifier.tick(session, plan.config, self._all_have_run)
        except Exception as error:
            self.status.backlog = None
            self.health.failed(error)
            return
        finally:
            self.health.answered_at = time.monotonic()
        for name in plan.config.models:
            if self._run_jobs and name not in self._under_way and self._is_due(plan, name):
                self._under_way.add(name)
                self._lanes.submit(self._in_a_lane, name)

    def _all_have_run(self, moment: int) -> bool:
        """In its interval or later."""
        since = max(moment - moment % self._plan.config.interval, min(moment, self._plan.since))
        return all(its and its.run.finished >= since for its in self.status.models.values())

    def _adopt(self, session: Session, *names: str) -> None:
        """Take the stored runs of these models, whichever agent made them."""
        with self._adopting:
            for name, data in state.of_models(session, names, "run"):
                known = self.status.models.get(name)
                latest = _latest(session, name, data, known)
                with self._publishing:
                    if latest and latest is not known and name in self.status.models:
                        self.status.publish(name, latest)

    def _is_due(self, plan: _Plan, name: str) -> bool:
        interval, now, latest = plan.config.interval, times.now(), self.status.models.get(name)
        if name in self._wanted_soon and name in plan.config.models:
            return True
        if name not in plan.config.models or plan.ran.get(name) == now // interval:
            return False
        plan.since = min(plan.since, now)  # The clock may have been put back.
        # An earlier run may have had other settings, or a wrong clock.
        if not latest or not plan.since <= latest.run.started <= now + min(interval, _CLOCKS_DIFFER):
            return True
        return latest.run.started // interval < now // interval

    def _in_a_lane(self, name: str) -> None:
        try:
            wait([self._workers.submit(self._refresh, name)], _PATIENCE_SECONDS)
        except RuntimeError:  # No thread was to be had; the next tick asks again.
            self._under_way.discard(name)

    def _refresh(self, name: str) -> None:
        """Run the model's jobs, unless another agent is running them or just has."""
        # Pages take the lock too, and one after another they would keep the jobs out for good.
        plan, queues = self._plan, self.status.readers > 0
        try:
            with self._database.session() as session, session.lock(model_lock(name), wait=queues) as held:
                self._adopt(session, name)
                if held and self._is_due(plan, name) and self.claims.take(session, plan.config, name):
                    self._wanted_soon.discard(name)
                    _run(plan, session, name, self.status.models.get(name))
                    self._adopt(session, name)
        except StoreError as error:
            self.health.failed(error)
        except Stopped:
            pass
        except BaseException:
            log.exception("%s: the jobs' results could not be stored", name)
        finally:
            self._under_way.discard(name)


def _run(plan: _Plan, session: Session, name: str, last: Latest | None) -> None:
    clock, first = times.now(), name not in plan.ran
    plan.ran[name] = clock // plan.config.interval
    context = JobContext(session, name, plan.config.models[name], clock, plan.stop)
    context.check_stop()
    # At a start nothing is kept: an earlier release may have measured otherwise.
    reports: list[ModelReport] = []
    results = _results(plan.config, context, None if first else last, reports.append)
    context.check_stop()
    attempt(context, "notify", lambda it: notice(it, plan.config, reports[0] if results else None))
    results_from = None if results is None else clock
    if last and results and results == last.results:
        results_from = last.run.results_from
    run = Run.after(last.run if last else None, context, results_from)
    _log_new_failures(context, None if first or not last else last.run)
    with session.transaction():
        if results_from == clock:
            state.save(session, name, "results", zlib.compress(pack(results), 1))
        state.save(session, name, "run", run)


def _results(
    config: Config, context: JobContext, last: Latest | None, on_report: Callable[[ModelReport], None]
) -> Results | None:
    try:
        bring_up_to_date(context, config.retention)
        return compute_results(context, config.windows, config.interval, last, on_report)
    except Stopped:
        raise
    except (Exception, PanicException) as error:
        if is_lost_connection(error):
            raise
        cause = error if isinstance(error, Exception) else RuntimeError(repr(error))
        context.failures["metrics"] = describe_failure(context.name, "metrics", cause)
        return None


def _latest(session: Session, name: str, data: bytes, known: Latest | None) -> Latest | None:
    """What is damaged, or was written by another release, is left out until the next run replaces it."""
    try:
        run = unpack(data, Run)
    except _UNDECODABLE:
        return None
    if known and known.run.results_from == run.results_from:
        return known if known.run == run else Latest(run, known.results)
    try:
        packed = None if run.results_from is None else state.load(session, name, "results", bytes)
        results = unpack(zlib.decompress(packed), Results) if packed else None
    except _UNDECODABLE:
        results = None
    return Latest(run if results else replace(run, results_from=None), results)


def _log_new_failures(context: JobContext, last: Run | None) -> None:
    known = {job: record.cause for job, record in last.jobs.items()} if last else {}
    for job, cause in context.failures.items():
        if known.get(job) != cause:
            log.error("%s: the %s job failed: %s", context.name, job, cause)
