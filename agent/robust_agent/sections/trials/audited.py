"""Judging a trial on its audits."""

import zlib

from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import difference
from robust_agent.core.packing import pack
from robust_agent.core.sequential import level_of_one_look
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits import store as audits
from robust_agent.sections.audits.estimates import AuditedRows, pool
from robust_agent.sections.trials.protocol import Frozen, Guardrail, Primary
from robust_agent.sections.trials.sources import Comparison
from robust_agent.sections.trials.tallies import Segment

_NO_LABELS = Estimate(None, reason="no audit has labelled such a row; see `robust-agent audit draw`")


def fingerprint(history: ModelHistory, protocol: Frozen) -> int | None:
    """Changes whenever a reviewer's answer does."""
    if protocol.labels != "audit":
        return None
    found = audits.overlapping(history.session, history.name, protocol.since, protocol.until)
    return zlib.crc32(pack([audit.review for audit in found]))


class Audited:
    """The sequence counts audited rows, so it holds over successive audits and partly filled files alike."""

    def __init__(self, history: ModelHistory, protocol: Frozen) -> None:
        self._protocol = protocol
        inputs = [*protocol.population, *(goal.each for goal in protocol.fixed_goals if goal.each)]
        self._pool = pool(history, protocol.since, protocol.until, inputs)
        self._arms = [self._rows(version, None) for version in protocol.versions]

    def labelled(self) -> list[int]:
        return [rows.labelled if rows else 0 for rows in self._arms]

    units = labelled

    def of_candidate(self, judged: Guardrail, segment: Segment | None, alpha: float) -> Estimate:
        rows = self._rows(self._protocol.versions[-1], segment) if segment else self._arms[-1]
        return rows.estimate(judged.metric, of_class=judged.of_class, alpha=alpha) if rows else _NO_LABELS

    def compare(self, primary: Primary) -> Comparison:
        """A shadow's pairing is not used, which widens the interval."""
        units = self._protocol.total(self.labelled())
        alpha = level_of_one_look(units / self._protocol.planned_units, self._protocol.alpha)
        arms = [
            rows.estimate(primary.metric or "", of_class=primary.of_class, alpha=alpha)
            if rows
            else _NO_LABELS
            for rows in self._arms
        ]
        return Comparison(difference(arms[1], arms[0]), arms, self.labelled(), units)

    def _rows(self, version: str, segment: Segment | None) -> AuditedRows | None:
        if self._pool is None:
            return None
        protocol = self._protocol
        population = {
            name: listed for name, listed in protocol.population.items() if isinstance(listed, tuple)
        }
        rows = self._pool.within(
            protocol.since, protocol.until, version=version, population=population, segment=segment
        )
        return rows if rows.labelled else None
