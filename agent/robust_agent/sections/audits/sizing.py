"""How many rows an audit needs to settle a goal."""

import math
from typing import NamedTuple

import polars as pl

from robust_agent.config.schema import Goal
from robust_agent.core.arrays import Rows
from robust_agent.digests.digest import Digest
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, described
from robust_agent.metrics.judge import judge_on, overall
from robust_agent.metrics.measure import measure
from robust_agent.metrics.sampling.design import ASSUMED_ERROR
from robust_agent.metrics.sampling.rehearsal import LARGEST, Part, Rehearsal
from robust_agent.metrics.summary import Summary
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits.estimates import ENOUGH_COVER, pool
from robust_agent.sections.audits.guidance import Guidance
from robust_agent.sections.audits.plan import Plan, segment_of
from robust_agent.sections.audits.store import LABELLED

_SEGMENTS_REHEARSED = 8


class Need(NamedTuple):
    rows: int | None
    explanation: str


class Sizing(NamedTuple):
    history: ModelHistory
    goal: Goal
    window: Digest
    version: str
    """That served most of the window."""

    def from_answers(self, since: int, until: int) -> Need | None:
        """If earlier audits of this window show where the value lies."""
        audits = pool(self.history, since, until)
        if not audits or self.goal.max_gap or audits.cover(since, until, self.window) < ENOUGH_COVER:
            return None
        each = self.goal.each
        segments = [(each, value) for value in self.window.segments.get(each, {})] if each else [None]
        parts = (audits.within(since, until, segment=one, reference=self._reference(one)) for one in segments)
        found = [judge_on(self.goal.requirement(), part, len(segments)) for part in parts]
        if (verdict := overall(one.verdict for one in found)) != "undecided":
            return Need(0, f"Earlier audits already show that {self.goal.name} is {verdict}.")
        needs = [one.labels_needed or 0 for one in found if one.verdict == "undecided"]
        if not all(needs) or any(one.estimate.low is None for one in found):
            return None
        rows = max(needs) * len(segments)
        said = f"Going by earlier audits, {self.goal.name} needs about {rows:,} more rows."
        if waiting := sum(sample.asked.filter(~LABELLED).height for sample in audits.samples):
            said += f" Their {waiting:,} unreviewed or tied rows would count toward that."
        return Need(rows, said)

    def from_rehearsal(self, plan: Plan, guidance: Guidance, frame: pl.DataFrame, rows: Rows) -> Need:
        goal, error = self.goal, self._error(guidance)
        if goal.metric in JUDGED_AS_OBSERVED:
            return Need(None, f"An audit can show that {goal.name} is violated, but never that it is met.")
        if goal.max_gap:
            return Need(
                None, f"How many rows {goal.name} needs depends on the gap, which a first audit will show."
            )
        if goal.max_drop is not None and self._reference(None) is None:
            return Need(None, f"An audit cannot settle {goal.name}: `max_drop` needs a reference.")
        if described(self.history.layout.task, goal.metric, goal.of_class).is_own_mean:
            return Need(None, f"Nothing tells yet how many rows {goal.name} needs; a first audit will.")
        if error is None:
            return Need(None, f"Nothing tells yet how many rows {goal.name} needs; a first audit will.")
        weights, controls = plan.appraise(self.history.layout, frame, rows)
        rehearsal = Rehearsal(
            plan.design, goal.requirement(), rows, weights, controls, self._parts(frame), error
        )
        needed, expected = rehearsal.rows_needed(), rehearsal.expected()
        if expected.value is None:
            return Need(None, f"An audit cannot settle {goal.name}: {expected.reason}.")
        premise = f"If {goal.metric} is about {expected.value:.3g}, going by {_basis(guidance, rows)},"
        if needed is None:
            most = f"{LARGEST:,} rows" if len(rows) > LARGEST else "every row of this window"
            return Need(None, f"{premise} even {most} may not settle {goal.name}.")
        needed = math.ceil(needed / 10) * 10 if needed < len(rows) else needed
        return Need(
            needed, f"{premise} {goal.name} needs about {needed:,} rows to be settled four times in five."
        )

    def _parts(self, frame: pl.DataFrame) -> list[Part]:
        if not (each := self.goal.each):
            return [Part(frame["id"].is_not_null().to_numpy(), self._reference(None))]
        values = segment_of(self.history.layout, frame, each).rename("value")
        smallest = values.value_counts().sort("count", "value")["value"].head(_SEGMENTS_REHEARSED)
        return [Part((values == value).to_numpy(), self._reference((each, value))) for value in smallest]

    def _reference(self, segment: tuple[str, str] | None) -> Summary | None:
        if not (reference := self.history.layout.reference_for(self.version)):
            return None
        own = segment and reference.digest.segments.get(segment[0], {}).get(segment[1])
        return own or reference.digest.total(self.history.layout.task)

    def _error(self, guidance: Guidance) -> tuple[float, float] | None:
        if (task := self.history.layout.task).classes:
            return 0, 0
        if guidance.labels is None or not task.numeric:
            return None
        bias, rmse = (e.value or 0 for e in measure(task, guidance.labels, names=["bias", "rmse"]).values())
        return bias, math.sqrt(max(rmse**2 - bias**2, 0))


def _basis(guidance: Guidance, rows: Rows) -> str:
    if guidance.calibration or (guidance.source and rows.scores is None):
        return str(guidance.source)
    return (
        "the model's own scores"
        if rows.scores is not None
        else f"a guess that {ASSUMED_ERROR:.0%} of calls are wrong"
    )
