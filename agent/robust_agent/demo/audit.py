"""The demo's audit: a real draw and a real file, answered by two simulated reviewers."""

from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.api import Agent
from robust_agent.core.times import DAY
from robust_agent.readers.files.reader import sources
from robust_agent.sections.audits.draw import draw
from robust_agent.sections.audits.record import read_filled, record
from robust_agent.sections.audits.sheet import AUDIT, ID, OUTCOME, REVIEWER

_ROWS = 300
_SLIPS = 0.01


def run(agent: Agent, model_name: str, week: pl.DataFrame, folder: Path) -> None:
    """`week` has each `id` with its true `outcome`."""
    random, classes = np.random.default_rng(0), agent.config.model(model_name).classes
    truth = week.select(pl.col(ID).cast(pl.String), OUTCOME)
    with agent.caught_up(model_name) as context:
        path, filled = folder / "audit-blank.csv", folder / "audit-filled.csv"
        report, _ = draw(context, context.clock - 7 * DAY, context.clock, path, size=_ROWS, seed=0)
        asked = pl.read_csv(path, columns=[AUDIT, ID], infer_schema=False).join(
            truth, on=ID, maintain_order="left"
        )
        answers = []
        for reviewer in ("simulated reviewer A", "simulated reviewer B"):
            true = np.array([classes.index(outcome) for outcome in asked[OUTCOME]])
            given = np.array(classes)[(true + (random.random(len(true)) < _SLIPS)) % len(classes)]
            answers.append(asked.with_columns(pl.Series(OUTCOME, given), pl.lit(reviewer).alias(REVIEWER)))
        pl.concat(answers).write_csv(filled)
        files = [read_filled(source) for source in sources([filled])]
        record(context.session, context.layout, report.name, files, context.clock)
