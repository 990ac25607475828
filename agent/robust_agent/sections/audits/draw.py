"""Drawing an audit: one pass over the window, holding no more than the rows that may yet be chosen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from robust_agent.config.schema import Goal
from robust_agent.core.arrays import Rows
from robust_agent.core.errors import LimitError, UserError
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.sampling.design import aim, uniform_design
from robust_agent.metrics.sampling.weighted import labelled_metrics
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.window import read_window
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.sections.audits import results, sheet, store
from robust_agent.sections.audits.estimates import drawable
from robust_agent.sections.audits.guidance import Guidance, find_guidance
from robust_agent.sections.audits.plan import Plan
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.audits.review import Review
from robust_agent.sections.audits.sizing import Need, Sizing
from robust_agent.sections.audits.store import LABELLED, PLACE, PROBABILITY, SOURCE, load_samples
from robust_agent.store.blocks import BLOCK_ROWS, Block, in_steps
from robust_agent.store.evidence import audits
from robust_agent.store.evidence.answers import locate
from robust_agent.tasks import Task

USUAL_SIZE = 200
MAX_SIZE = 50_000
_SMALLEST_CHOSEN, _LARGEST_CHOSEN = 50, 1_000
_PILOT_ROWS, _PILOT_SCORES, _PILOT_BLOCKS = 20_000, 2_000_000, 40


class Drawn(NamedTuple):
    report: AuditReport
    need: Need | None


def draw(
    history: ModelHistory,
    since: int,
    until: int,
    output: Path | None,
    *,
    size: int | None = None,
    goal: str | None = None,
    blind: bool = True,
    seed: int | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Drawn:
    """`output` is the reviewers' file. With no `size`, as many rows as the goal needs, within reason."""
    if size is not None and not 1 <= size <= MAX_SIZE:
        raise LimitError(f"an audit has from 1 to {MAX_SIZE:,} rows, not {size:,}")
    if not labelled_metrics(history.layout.task):
        raise UserError(
            f"{history.name} has no metric that reviewers could give; "
            "add one such as `metrics: [{name: helpful, measurement: rating}]`"
        )
    if output:
        sheet.check_free(output)
    since = max(since, history.progress.frozen_until)
    window = _Window(history, since, until, _goal(history, goal), np.random.default_rng(seed))
    plan, need = window.plan(blind)
    if size is None:
        size = (
            USUAL_SIZE
            if not need or not need.rows
            else min(max(need.rows, _SMALLEST_CHOSEN), _LARGEST_CHOSEN)
        )
    rows = window.in_full(window.choose(plan, size, on_progress))
    session = history.session
    with session.transaction():
        plan.batch, plan.unfolded = audits.mark_arrivals(session, history.name, history.clock)
        number = audits.add(session, history.name, since, until, plan, Review())
        audit = store.Audit(number, history.name, since, until, plan, Review())
        store.write_sample(session, audit, rows.with_columns(pl.col(SOURCE).fill_null(audit.id)))
        report = results.describe(session, history.layout, audit)
        if output:
            sheet.write(output, history.model, audit, rows)
        results.save(session, [(audit, report)], history.clock)
    return Drawn(report, need)


def needs_labels(goal: Goal, task: Task) -> bool:
    return goal.of_class is not None or goal.metric in labelled_metrics(task)


def _goal(history: ModelHistory, name: str | None) -> Goal | None:
    goals = {goal.name: goal for goal in history.model.goals}
    if name is None:
        return None
    if name not in goals:
        raise UserError(f"{history.name} has no goal named {name!r}; it has: {', '.join(goals) or 'none'}")
    if not needs_labels(goals[name], history.layout.task):
        raise UserError(f"the goal {name} is on {goals[name].metric}, which needs no labels and so no audit")
    return goals[name]


@dataclass
class _Window:
    history: ModelHistory
    since: int
    until: int
    goal: Goal | None
    random: "np.random.Generator"

    def plan(self, blind: bool) -> tuple[Plan, Need | None]:
        history, goal, task = self.history, self.goal, self.history.layout.task
        frame, rows = self._pilot()
        digest = read_window(history, self.since, self.until).digest
        version = max(digest.served, key=lambda name: digest.served[name].answered)
        guidance = find_guidance(history, self.since, self.until, digest.served[version], version)
        design = uniform_design(task, rows, guidance.calibration, guidance.labels)
        metric, of_class = (goal.metric, goal.of_class) if goal else ("accuracy", None)
        sizes = digest.segments.get(goal.each, {}) if goal and goal.each else {}
        assert digest.first is not None and digest.last is not None
        plan = Plan(
            design=aim(
                design,
                rows,
                described(task, metric, of_class).plain_name if goal else metric,
                of_class,
                guidance.trust,
            ),
            method="",
            each=goal.each if goal else None,
            balance={value: 1 / float(drawable(task, summary)[1] or 1) for value, summary in sizes.items()},
            bands=dict(history.layout.bands),
            first=max(digest.first, self.since),
            last=min(digest.last + 1, self.until),
            drawn=history.clock,
            goal=goal.name if goal else None,
            blind=blind,
        )
        plan.method = _method(plan, guidance, metric)
        if not goal:
            return plan, None
        sizing = Sizing(history, goal, digest, version)
        return plan, sizing.from_answers(self.since, self.until) or sizing.from_rehearsal(
            plan, guidance, frame, rows
        )

    def choose(self, plan: Plan, size: int, on_progress: Callable[[float], None]) -> pl.DataFrame:
        """The rows of lowest key, up to `size` that still need an answer. Those that have one come free."""
        steps = list(in_steps(self._blocks))
        chosen, plan.threshold = pl.DataFrame(), np.inf
        for done, (frame, rows) in enumerate(self._eligible(steps), 1):
            weights, controls = plan.appraise(self.history.layout, frame, rows)
            plan.count(self.history.layout, frame, controls)
            keys = self.random.random(len(rows)) / weights
            new = frame.select("id", "version", weight=weights, key=keys).filter(keys < plan.threshold)
            chosen = concat([chosen, new.join(self._answered, on="id", how="left")]).sort("key")
            asked = _still_to_ask(chosen)
            if asked.height > size:
                plan.threshold = asked["key"][size]
                chosen = chosen.filter(pl.col("key") <= plan.threshold)
            on_progress(done / len(steps))
        chosen = chosen.filter(pl.col("key") < plan.threshold)
        return chosen.with_columns(pl.Series(PROBABILITY, plan.probabilities(chosen["weight"].to_numpy())))

    def in_full(self, chosen: pl.DataFrame) -> pl.DataFrame:
        """With their inputs, their places in the file, and the other versions' answers for the same ids."""
        history, ids = self.history, chosen["id"].unique(maintain_order=True)
        asked = _still_to_ask(chosen)
        if asked.is_empty():
            raise UserError("earlier audits have answered every prediction of this window")
        # In random order, so that a file filled from the top down is a fair sample at any point.
        places = asked.select("id", "version", pl.Series(PLACE, self.random.permutation(asked.height) + 1))
        keys = locate(history.session, history.name, ids)
        among = pl.col("id").is_in(ids.implode())
        rows = concat([found.filter(among) for found in history.predictions.at(keys["timestamp"])])
        for more in (keys.drop("timestamp"), places, chosen["id", "version", PROBABILITY]):
            rows = rows.join(more, on=["id", "version"], how="left")
        return rows.join(self._answered, on="id", how="left").sort("id", "version")

    @cached_property
    def _blocks(self) -> list[Block]:
        return self.history.predictions.overlapping(self.since, self.until)

    @cached_property
    def _answered(self) -> pl.DataFrame:
        """The ids that earlier audits have settled, and which audit did."""
        earlier = store.overlapping(self.history.session, self.history.name, self.since, self.until)
        samples = load_samples(self.history.session, self.history.layout, earlier)
        settled = [sample.rows.filter(LABELLED)["id", SOURCE] for sample in samples]
        none = pl.DataFrame(schema={"id": pl.String, SOURCE: pl.Int64})
        return pl.concat([none, *settled]).unique("id", keep="last")

    def _pilot(self) -> tuple[pl.DataFrame, Rows]:
        """Rows from all through the window. They only shape the draw, so they need not be an exact sample."""
        most = min(_PILOT_ROWS, _PILOT_SCORES // self.history.layout.task.columns)
        every = sum(block.rows for block in self._blocks) // (_PILOT_BLOCKS * BLOCK_ROWS) + 1
        for blocks in (self._blocks[::every], self._blocks):
            sample = pl.DataFrame()
            for frame, _ in self._eligible(list(in_steps(blocks))):
                keyed = frame.with_columns(key=self.random.random(frame.height))
                sample = concat([sample, keyed]).sort("key").head(most)
            if sample.height:
                return sample, to_rows(sample, self.history.model)
        raise UserError(
            f"{self.history.name} has no stored predictions in this window; try one that starts earlier"
        )

    def _eligible(self, steps: list[list[Block]]) -> Iterator[tuple[pl.DataFrame, Rows]]:
        """The answers that were served, but for those that stand for no row."""
        history = self.history
        served = pl.col("timestamp").is_between(self.since, self.until, "left") & ~pl.col("shadow")
        for step in steps:
            frame = history.predictions.read(step, history.layout.judged_with).filter(served)
            rows = to_rows(frame, history.model)
            eligible = rows.answered if rows.weight is None else rows.answered & (rows.weight > 0)
            if eligible.any():
                yield (frame, rows) if eligible.all() else (frame.filter(eligible), rows[eligible])


def _still_to_ask(chosen: pl.DataFrame) -> pl.DataFrame:
    return chosen.filter(pl.col(SOURCE).is_null()).unique("id", keep="first", maintain_order=True)


def _method(plan: Plan, guidance: Guidance, metric: str) -> str:
    design = plan.design
    if design.guided:
        how = f"{guidance.trust:.0%} by doubt about {metric}, calibrated on {guidance.source}"
    elif design.aimed and np.ptp(design.stakes) > 0 and plan.goal:
        how = f"by each row's influence on {metric}, with no calibration"
    else:
        how = "uniformly"
    return how + (f", equally from each {plan.each}" if plan.each else "")
