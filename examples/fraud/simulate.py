"""Writes 90 days of made-up payments, and the chargebacks that have come for them so far."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

PAYMENTS, ONE_IN, DAY = 90_000, 10, 86_400
random, now = np.random.default_rng(0), int(datetime.now(UTC).timestamp())

score = 1 / (1 + np.exp(-random.normal(-9, 5.5, PAYMENTS)))
fraud = random.random(PAYMENTS) < score
flagged = score > 0.5
holdout = flagged & (random.random(PAYMENTS) < 1 / ONE_IN)
blocked = flagged & ~holdout
# Half a day from the windows' edges, so that the figures do not depend on when the report is made.
paid = now - np.arange(PAYMENTS)[::-1] * 90 // PAYMENTS * DAY - DAY // 2
disputed = paid + random.integers(5, 55, PAYMENTS) * DAY

payments = pl.DataFrame(
    {
        "id": [f"p{number}" for number in range(PAYMENTS)],
        "timestamp": paid,
        "amount": random.lognormal(3.5, 1, PAYMENTS).round(2),
        "score": score,
        "prediction": np.where(flagged, "fraud", "ok"),
        "censored": blocked,
        "sample_weight": np.select([holdout, blocked], [ONE_IN, 0], 1),
    }
)
payments.write_csv("payments.csv")
chargebacks = payments.select("id", timestamp=disputed, outcome=pl.lit("fraud"))
chargebacks.filter(fraud & ~blocked & (disputed < now)).write_csv("chargebacks.csv")
