"""Writes a week of made-up scans, and apart from them the truth, which only `review.py` reads."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

CASES = 7 * 300
random, now = np.random.default_rng(0), datetime.now(UTC)

score = 1 / (1 + np.exp(-random.normal(-5, 12, CASES)))
week = pl.DataFrame(
    {
        "id": [f"{number:07}" for number in range(CASES)],
        "timestamp": [now - timedelta(days=age) for age in random.uniform(0.01, 6.9, CASES)],
        "site": random.choice(["north", "south"], CASES, p=[0.65, 0.35]),
        "score": score,
        "prediction": np.where(score > 0.5, "fracture", "normal"),
        "outcome": np.where(random.random(CASES) < score, "fracture", "normal"),
    }
)
week.drop("outcome").write_csv("scans.csv")
week.select("id", "outcome").write_csv("truth.csv")
