"""Running each model's jobs at the interval, and keeping the latest results for scrapes."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from robust_agent import times
from robust_agent.assess.measuring import compute_results
from robust_agent.assess.results import Latest, Results, Run, Status
from robust_agent.assess.upkeep import bring_up_to_date
from robust_agent.config.schema import Config
from robust_agent.errors import StoreError
from robust_agent.jobs.catch_up import describe_failure, model_lock
from robust_agent.jobs.workspace import Stopped, Workspace
from robust_agent.packing import unpack
from robust_agent.server.health import Health
from robust_agent.store import batches, state
from robust_agent.store.database import Database, Session
from robust_agent.store.schema import model_state

log = logging.getLogger(__name__)

# Few run at once, because each holds rows. One that takes long leaves its lane to the next.
_LANES = 2
_PATIENCE_SECONDS = 2
_MOST_AT_ONCE = 8
_POLL = 2 * times.SECOND
"""How soon an agent shows what another has worked out."""


class Scheduler:
    """The clock is cut into intervals, and in each the first agent to come runs a model's jobs."""

    def __init__(self, config: Config, database: Database, *, run_jobs: bool = True) -> None:
        self._config = config
        self._database = database
        self._run_jobs = run_jobs
        self._started = times.now()
        self._stop = threading.Event()
        self._lanes = ThreadPoolExecutor(_LANES, "lanes")
        self._workers = ThreadPoolExecutor(_MOST_AT_ONCE, "jobs")
        self._under_way: set[str] = set()
        self._ran: dict[str, int] = {}
        self._adopting = threading.Lock()
        self._thread = threading.Thread(target=self._loop, name="scheduler", daemon=True)
        self.status = Status(config.interval, dict.fromkeys(config.models))
        self.health = Health(self.status)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A job gives up at its next commit."""
        self._stop.set()

    def join(self) -> None:
        self._thread.join()
        self._lanes.shutdown(cancel_futures=True)
        self._workers.shutdown(cancel_futures=True)

    def _loop(self) -> None:
        while not self._stop.is_set():
            self._tick()
            now = times.now()
            self._stop.wait(min(step - now % step for step in (_POLL, self._config.interval)) / times.SECOND)

    def _tick(self) -> None:
        try:
            with self._database.session(check_format=True) as session:
                self.status.backlog = batches.backlog(session)
                self._adopt(session, *self._config.models)
                self.health.check(session)
        except Exception as error:
            self.status.backlog = None
            self.health.failed(error)
            return
        for name in self._config.models:
            if self._run_jobs and name not in self._under_way and self._is_due(name):
                self._under_way.add(name)
                self._lanes.submit(self._in_a_lane, name)

    def _adopt(self, session: Session, *names: str) -> None:
        """Take the stored runs of these models, whichever agent made them."""
        columns = model_state.c
        query = sa.select(columns.model, columns.value).where(columns.name == "run", columns.model.in_(names))
        with self._adopting:
            for name, data in session.execute(query).all():
                # Another release may have written it; the next run replaces it.
                with suppress(msgspec.DecodeError):
                    run, known = unpack(data, Run), self.status.models[name]
                    if not known or known.run != run:
                        self.status.publish(name, Latest(run, _results_of(session, name, run, known)))

    def _is_due(self, name: str) -> bool:
        interval, now, latest = self._config.interval, times.now(), self.status.models[name]
        if self._ran.get(name) == now // interval:
            return False
        # An earlier process may have had other settings, and another machine's clock may be wrong.
        if not latest or not self._started <= latest.run.started <= now + interval:
            return True
        return latest.run.started // interval < now // interval

    def _in_a_lane(self, name: str) -> None:
        wait([self._workers.submit(self._refresh, name)], _PATIENCE_SECONDS)

    def _refresh(self, name: str) -> None:
        """Run the model's jobs, unless another agent is running them or just has."""
        try:
            with self._database.session() as session, session.lock(model_lock(name), wait=False) as held:
                self._adopt(session, name)
                if held and self._is_due(name):
                    self._run(session, name, self.status.models[name])
                    self._adopt(session, name)
        except StoreError as error:
            self.health.failed(error)
        except Stopped:
            pass
        except Exception:
            log.exception("%s: the jobs' results could not be stored", name)
        finally:
            self._under_way.discard(name)

    def _run(self, session: Session, name: str, last: Latest | None) -> None:
        clock, first = times.now(), name not in self._ran
        self._ran[name] = clock // self._config.interval
        work = Workspace(session, name, self._config.models[name], clock, self._stop)
        work.check_stop()
        # At a start nothing is kept: an earlier release may have measured otherwise.
        results = self._results(work, None if first else last)
        results_from = None if results is None else clock
        if last and results and results == last.results:
            results_from = last.run.results_from
        run = Run.after(last.run if last else None, work, results_from)
        _log_new_failures(work, None if first or not last else last.run)
        with session.transaction():
            if results_from == clock:
                state.save(session, name, "results", results)
            state.save(session, name, "run", run)

    def _results(self, work: Workspace, last: Latest | None) -> Results | None:
        try:
            bring_up_to_date(work, self._config.retention)
            return compute_results(work, self._config.windows, self._config.interval, last)
        except Stopped:
            raise
        except Exception as error:
            work.failures["metrics"] = describe_failure(work.name, "metrics", error)
            return None


def _results_of(session: Session, name: str, run: Run, known: Latest | None) -> Results | None:
    if known and known.run.results_from == run.results_from:
        return known.results
    return None if run.results_from is None else state.load(session, name, "results", Results)


def _log_new_failures(work: Workspace, last: Run | None) -> None:
    known = {job: record.cause for job, record in last.jobs.items()} if last else {}
    for job, cause in work.failures.items():
        if known.get(job) != cause:
            log.error("%s: the %s job failed: %s", work.name, job, cause)
