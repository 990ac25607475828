"""Running each model's jobs at the interval, and keeping the latest results for scrapes."""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from robust_agent import times
from robust_agent.assess.results import Results, Run, Status, compute_results
from robust_agent.assess.upkeep import bring_up_to_date
from robust_agent.config.schema import Config
from robust_agent.errors import StoreError
from robust_agent.jobs.catch_up import describe_failure, model_lock
from robust_agent.jobs.workspace import Stopped, Workspace
from robust_agent.store import batches, state
from robust_agent.store.database import Database, Session

log = logging.getLogger(__name__)

# More than one, so that a model with a long backlog spares the others; few, because each holds rows.
_THREADS = 2


class Scheduler:
    def __init__(self, config: Config, database: Database, *, run_jobs: bool = True) -> None:
        self._config = config
        self._database = database
        self._run_jobs = run_jobs
        self._started = times.now()
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(_THREADS, "jobs")
        self._running: dict[str, Future[None]] = {}
        self._thread = threading.Thread(target=self._loop, name="scheduler", daemon=True)
        self.status = Status(config.interval, dict.fromkeys(config.models))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A job gives up at its next commit."""
        self._stop.set()

    def join(self) -> None:
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)

    def _loop(self) -> None:
        while not self._stop.is_set():
            began = time.monotonic()
            self._tick()
            self._stop.wait(self._config.interval / times.SECOND - (time.monotonic() - began))

    def _tick(self) -> None:
        try:
            with self._database.session() as session:
                self.status.backlog = batches.backlog(session)
        except Exception as error:
            self._note_database(error)
            return
        self._note_database(None)
        for name in self._config.models:
            if not self._stop.is_set() and (name not in self._running or self._running[name].done()):
                self._running[name] = self._pool.submit(self._refresh, name)

    def _note_database(self, error: Exception | None) -> None:
        if error and self.status.database_up is not False:
            log.error("%s; trying again every %s", error, times.format_span(self._config.interval))
        elif not error and self.status.database_up is False:
            log.info("the database is back")
        self.status.database_up = error is None

    def _refresh(self, name: str) -> None:
        """Run the model's jobs unless another agent is running them or just has; then take its results."""
        try:
            with self._database.session() as session:
                with session.lock(model_lock(name), wait=False) as held:
                    if held and self._run_jobs and self._is_due(last := _stored(session, name)):
                        self._run(session, name, last)
                self.status.models[name] = _stored(session, name)
        except StoreError as error:
            self._note_database(error)
        except Stopped:
            pass
        except Exception:
            log.exception("%s: the jobs' results could not be stored", name)

    def _is_due(self, last: Run | None) -> bool:
        if last is None or last.started < self._started:
            return True
        return last.agent == self._started or times.now() - last.started >= self._config.interval

    def _run(self, session: Session, name: str, last: Run | None) -> None:
        work = Workspace(session, name, self._config.models[name], times.now(), self._stop)
        results: Results | None = None
        try:
            bring_up_to_date(work, self._config.retention)
            results = compute_results(work, self._config.windows, self._config.interval)
        except Stopped:
            raise
        except Exception as error:
            work.failures["metrics"] = describe_failure(name, "metrics", error)
        run = Run.after(last, work, results, agent=self._started)
        for job, cause in work.failures.items():
            if last is None or last.started < self._started or last.failures.get(job) != cause:
                log.error("%s: the %s job failed: %s", name, job, cause)
        with session.transaction():
            state.save(session, name, "run", run)


def _stored(session: Session, name: str) -> Run | None:
    try:
        return state.load(session, name, "run", Run)
    except msgspec.ValidationError:
        return None  # Another release wrote it; the next run replaces it.
