"""Small models and seeded logs for the tests of the whole path."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import yaml

from robust_agent import Agent

START = datetime(2026, 3, 2, tzinfo=UTC)
BINARY = {"task": "binary", "classes": ["stay", "leave"], "positive": "leave"}
ALWAYS = "1990-01-01"


def settings(database, models, **top):
    return yaml.safe_dump({"database": database, "models": models, **top})


def open_agent(folder, database, model=None, name="churn", **top):
    path = folder / "robust-agent.yaml"
    path.write_text(settings(database, {name: model or BINARY}, **top))
    return Agent.open(path)


def model_report(agent, since=ALWAYS, until=None):
    (report,) = agent.report(since, until).models.values()
    assert report.failures == {}
    return report


def churn_log(rows, seed=0, start=START, span=timedelta(days=7), prefix="r"):
    """A calibrated binary model's rows, with their outcomes."""
    random = np.random.default_rng(seed)
    age, spend = random.normal(40, 10, rows), random.normal(0, 1, rows)
    score = 1 / (1 + np.exp(-(2.5 * spend + 0.02 * (age - 40) - 0.5)))
    offsets = np.sort(random.integers(span // timedelta(microseconds=1), size=rows))
    return pl.DataFrame(
        {
            "id": [f"{prefix}{row}" for row in range(rows)],
            "timestamp": pl.Series(offsets).cast(pl.Duration("us")) + start,
            "age": age,
            "spend": spend,
            "region": random.choice(["north", "south", "west"], rows),
            "score": score,
            "prediction": np.where(score > 0.5, "leave", "stay"),
            "outcome": np.where(random.random(rows) < score, "leave", "stay"),
        }
    )


def with_reference(folder, rows=20_000, **more):
    churn_log(rows, seed=99, start=START - timedelta(days=7)).write_parquet(folder / "reference.parquet")
    return BINARY | {"reference": "reference.parquet"} | more


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)
