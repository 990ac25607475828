"""Notifying from a command, for the models that no sidecar runs."""

from collections.abc import Mapping

from robust_agent.config.schema import Config
from robust_agent.core import times
from robust_agent.pipeline.catch_up import job_context
from robust_agent.sections.measuring import EVIDENCE_SHOWN
from robust_agent.sections.notify import outbox
from robust_agent.sections.notify.delivery import deliver_now
from robust_agent.sections.notify.noticing import notice
from robust_agent.sections.registry import assess
from robust_agent.sections.results import Run
from robust_agent.sections.stored import Assessor
from robust_agent.sections.upkeep import bring_up_to_date
from robust_agent.store import state
from robust_agent.store.database import Database

_MISSED_RUNS = 3


def look_and_send(database: Database, config: Config, models: list[str]) -> Mapping[str, str]:
    """Gives the cause for each receiver that failed."""
    alone = [name for name in models if _needs_a_look(database, config, name)]
    for name in alone:
        with job_context(database, name, config.model(name)) as context:
            bring_up_to_date(context, config.retention)
            stored, now = Assessor(context, config.interval), context.clock
            notice(context, config, assess(stored.ask(now - EVIDENCE_SHOWN, now, "model")), once=True)
    return deliver_now(database, config) if alone and config.notify else {}


def _needs_a_look(database: Database, config: Config, name: str) -> bool:
    with database.session() as session:
        if not (config.notify or outbox.load_noticed(session, name).receivers):
            return False
        run = state.load(session, name, "run", Run)
    return run is None or abs(times.now() - run.finished) > _MISSED_RUNS * config.interval
