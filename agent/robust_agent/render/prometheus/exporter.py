"""A scrape. Each model's series are written out once, when its results come, and a scrape only joins them."""

import logging
from typing import NamedTuple

from robust_agent.core import times
from robust_agent.render.prometheus import evidence, health, performance, watching
from robust_agent.render.prometheus.families import Series, Text, joined
from robust_agent.sections.results import Latest, Results, Status

log = logging.getLogger(__name__)

_STALE_AFTER_RUNS = 4
_STALE_AT_THE_EARLIEST = 5 * times.MINUTE


class _Written(NamedTuple):
    latest: Latest
    jobs: Text
    results: Text


class Exporter:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._written: dict[str, _Written] = {}
        status.listeners.append(self._write)

    def scrape(self) -> bytes:
        status, agent, texts = self._status, Series.start(), []
        now, patience = times.now(), max(_STALE_AFTER_RUNS * status.interval, _STALE_AT_THE_EARLIEST)
        health.add_agent(agent, status)
        for model in status.models:
            written = self._written.get(model)
            # Results from a clock that was ahead would otherwise stay current until it is caught up with.
            current = (
                written.results if written and abs(now - written.latest.run.finished) <= patience else {}
            )
            health.add_waiting(agent.of(model=model), status, model, current=bool(current))
            texts += [written.jobs, current] if written else []
        return joined([agent.text(), *texts])

    def _write(self, model: str, latest: Latest) -> None:
        jobs, before = Series.start(model=model), self._written.get(model)
        health.add_jobs(jobs, latest.run)
        if before and before.latest.results is latest.results:
            results = before.results
        else:
            results = _results_text(model, latest.results) if latest.results else {}
        self._written[model] = _Written(latest, jobs.text(), results)


def _results_text(model: str, results: Results) -> Text:
    series = Series.start(model=model)
    try:
        for part in (health, performance, watching, evidence):
            part.add_results(series, results)
        return series.text()
    except Exception:
        # A later release on the same database may have stored a metric that this one lacks.
        log.exception("%s: the results could not be written as series", model)
        return {}
