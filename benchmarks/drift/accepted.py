"""Accepted levels on the real logs: does the input alarm again while it stays, and when it moves?

python -m benchmarks.drift.accepted ../shared/data SEED CASES_A_LOG [--verbose]
"""

import sys
import tempfile
from collections import Counter
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from benchmarks.drift.logs import Log, load
from robust_agent import Agent
from robust_agent.core.times import from_datetime, to_datetime
from robust_agent.sections.episodes.decisions import accept
from robust_agent.sections.episodes.ids import all_episodes
from robust_agent.sections.stored import Assessor

DEVIATIONS = 4
DAYS = {"before": 7, "accepted after": 7, "stays": 28, "found within": 14}


def case(folder: Path, log: Log, rng: np.random.Generator, returns: bool) -> Counter[str]:
    """An input steps up and is accepted. Later it returns, or steps up as far again."""
    name = str(rng.choice(log.features.numeric))
    step = DEVIATIONS * log.earlier[name].std()
    scale = min(1.0, log.weeks * 7 / 2 / sum(DAYS.values()))  # for a short log
    start = to_datetime(log.moment(rng)) - timedelta(days=DAYS["before"] * scale)
    edges = [start + timedelta(days=scale * days) for days in np.cumsum([0, *DAYS.values()]).tolist()]
    model = {
        "task": log.model.task,
        "features": log.features.by_kind,
        "reference": f"{folder}/reference.parquet",
    }
    model |= {"classes": log.model.classes, "positive": log.model.positive} if log.model.classes else {}
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "robust-agent.yaml")).write_text(yaml.safe_dump({"models": {"model": model}}))
        with Agent.open(path) as agent:

            def changes(part: int, level: int) -> list:
                rows = log.served.filter(pl.col("timestamp").is_between(*edges[part : part + 2], "left"))
                agent.ingest("model", rows.drop("matured").with_columns(pl.col(name) + level * step))
                with agent.caught_up("model") as context:
                    assert not context.failures, context.failures
                    found = [(one, it) for one in all_episodes(context) for it in one.changes]
                since = from_datetime(edges[part])
                return [(one, it) for one, it in found if it.signal == name and it.detected > since]

            changes(0, 0)
            if not (found := [one for one, it in changes(1, 1) if it.ended is None]):
                return Counter(["step not found"])
            with agent.caught_up("model") as context:
                accept(Assessor(context, 0), found[0].id, "benchmark")
            again, moved = changes(2, 1), changes(3, 0 if returns else 2)
    if "--verbose" in sys.argv:
        print(
            folder.name,
            name,
            start,
            [it.description for _, it in again],
            "|",
            returns,
            [round((it.detected - from_datetime(edges[3])) / 864e8, 1) for _, it in moved],
            flush=True,
        )
    move = "returns" if returns else "further steps"
    return Counter({"accepted": 1, "alarmed again": bool(again), move: 1, f"{move} found": bool(moved)})


def main() -> None:
    data, seed, cases = [it for it in sys.argv[1:] if it != "--verbose"]
    rng, total = np.random.default_rng(int(seed)), Counter()
    for folder in sorted(path for path in Path(data).absolute().iterdir() if path.is_dir()):
        log = load(folder)
        for number in range(int(cases)):
            total.update(case(folder, log, rng, returns=number % 2 == 0))
    print(*(f"{name}: {count}" for name, count in sorted(total.items())), sep="\n")


if __name__ == "__main__":
    main()
