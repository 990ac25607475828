"""Whose settings a model's jobs run under, when agents that share a database disagree.

Each would rebuild the other's summaries at every run. So the last to come with new settings has the jobs,
for as long as it keeps running them.
"""

import logging
from pathlib import Path

import msgspec

from robust_agent.config.schema import Config
from robust_agent.core import times
from robust_agent.core.errors import StoreError, UserError
from robust_agent.digests.layout import fingerprint
from robust_agent.pipeline.references import file_digests
from robust_agent.sections.results import Status
from robust_agent.store import state
from robust_agent.store.database import Session

log = logging.getLogger(__name__)

_DOCUMENT = "claim"
_MISSED_RUNS = 3
_LEAST_PATIENCE = 10 * times.SECOND


class _Settings(msgspec.Struct, frozen=True):
    fingerprint: str
    reference: str | None
    """Of the file's contents. None if there is none, or this machine lacks it."""

    @classmethod
    def of(cls, config: Config, name: str) -> "_Settings":
        model, contents = config.model(name), None
        if isinstance(path := model.reference, str):
            model = msgspec.structs.replace(model, reference=Path(path).name)
            try:
                contents = fingerprint(file_digests(path))
            except (UserError, OSError):
                contents = None  # The reference job tells of that.
        return cls(fingerprint(model, config.windows, config.retention), contents)

    def agree_with(self, other: "_Settings") -> bool:
        same_file = None in (self.reference, other.reference) or self.reference == other.reference
        return self.fingerprint == other.fingerprint and same_file


class _Claim(msgspec.Struct, frozen=True):
    settings: _Settings
    interval: int
    made: int


class Claims:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._made: dict[str, _Settings] = {}
        self.lost: set[str] = set()
        """The models whose jobs this agent leaves to another."""

    def take(self, session: Session, config: Config, name: str) -> bool:
        """With the model's lock. False if the jobs are another's."""
        settings = _Settings.of(config, name)
        claim = state.load(session, name, _DOCUMENT, _Claim)
        if claim is None or not claim.settings.agree_with(settings):
            if claim and self._made.get(name) == settings and self._stands(claim, name):
                if name not in self.lost:
                    log.warning("%s, so this one only takes in its records", _anothers(name))
                self.lost.add(name)
                return False
            with session.transaction():
                state.save(session, name, _DOCUMENT, _Claim(settings, int(config.interval), times.now()))
        self._made[name] = settings
        self.lost.discard(name)
        return True

    def check(self, session: Session, config: Config, name: str) -> None:
        """Before a report, which would rebuild the summaries too."""
        claim = state.load(session, name, _DOCUMENT, _Claim)
        settings = _Settings.of(config, name)
        # A claim of its own from before a reload gives way at the next run.
        if claim is None or claim.settings.agree_with(settings) or claim.settings == self._made.get(name):
            return
        if self._stands(claim, name):
            raise StoreError(f"{_anothers(name)}; ask that one, or give both the same")

    def _stands(self, claim: _Claim, name: str) -> bool:
        latest, patience = self._status.models.get(name), max(_MISSED_RUNS * claim.interval, _LEAST_PATIENCE)
        signs_of_life = claim.made, latest.run.finished if latest else claim.made
        return any(abs(times.now() - moment) <= patience for moment in signs_of_life)


def _anothers(name: str) -> str:
    return f"{name}: another agent runs its jobs under a different configuration"
