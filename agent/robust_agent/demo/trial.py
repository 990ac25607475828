"""The demo's shadow trial of a second network, and its incident."""

from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.api import Agent
from robust_agent.config.document import read_document
from robust_agent.core import times
from robust_agent.demo.network import Network
from robust_agent.demo.traffic import FAULT_AFTER, FAULT_GAIN, FAULTY_INPUT, INPUTS, Traffic
from robust_agent.sections import incidents
from robust_agent.sections.trials import lifecycle
from robust_agent.sections.trials.protocol import Protocol

_TRIAL = f"without-{FAULTY_INPUT}"
_SERVED, _CANDIDATE = "v1", "v2"
_TRAINING_ROWS = 1_000
_NOTICED_AFTER = 5 * times.HOUR
_IDS_LISTED = 3
_PROTOCOL = f"""\
model: {{model}}
design: shadow
rationale: {_CANDIDATE} was trained without {FAULTY_INPUT}, so the sensor fault should spare it
duration: 14d
arms: [{_SERVED}, {_CANDIDATE}]
primary:
  metric: f1
guardrails:
  - metric: precision
    min: 0.7
outcome_wait: 12h
planned_units: 5000
"""


def run(agent: Agent, model_name: str, traffic: Traffic, week: pl.DataFrame, folder: Path) -> None:
    """`week` is what `traffic.week` gave; its rows were served with their places as ids."""
    week = week.drop("id", strict=False).with_row_index("id").with_columns(at=pl.col("timestamp").dt.epoch())
    fault = week["at"][0] + FAULT_AFTER
    since_the_fault = week.filter(pl.col("at").is_between(fault, times.now(), "left"))
    agent.ingest(model_name, _shadow(traffic, since_the_fault), version=_CANDIDATE, shadow=True)
    protocol, start = _PROTOCOL.format(model=model_name), times.to_datetime(fault).isoformat()
    (folder / "trial.yaml").write_text(f"name: {_TRIAL}\nstart: {start}\n{protocol}")
    (folder / "next-trial.yaml").write_text(f"# Not started yet.\nname: second-look\n{protocol}")
    wrong = since_the_fault.filter(pl.col("prediction") != pl.col("outcome"))["id"].head(_IDS_LISTED)
    with agent.caught_up(model_name) as context:
        lifecycle.start(context, read_document(folder / "trial.yaml", Protocol), retrospective=True)
        lifecycle.status(context, _TRIAL)
        incidents.add(
            context.session,
            model_name,
            f"The {FAULTY_INPUT} sensor reads {FAULT_GAIN:.0%} of its true value (simulated)",
            "major",
            context.clock,
            occurred=fault,
            known=fault + _NOTICED_AFTER,
            ids=wrong.cast(pl.String).to_list(),
            action=f"{_CANDIDATE}, which does not use that sensor, was tried as a shadow",
        )


def _shadow(traffic: Traffic, rows: pl.DataFrame) -> pl.DataFrame:
    inputs = [name for name in INPUTS if name != FAULTY_INPUT]
    earlier = traffic.week(0, _TRAINING_ROWS, faulty=False)
    labels = (earlier["outcome"] == "foliage").to_numpy()
    network = Network(earlier[inputs].to_numpy(), labels, np.random.default_rng(2))
    scores = network.scores(rows[inputs].to_numpy())
    predictions = pl.Series(np.where(scores >= 0.5, "foliage", "other"))
    return rows.select("id", "timestamp", "camera", score=scores, prediction=predictions)
