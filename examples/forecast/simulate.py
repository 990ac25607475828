"""Writes four weeks of made-up nightly forecasts for 40 shops, three days ahead, and the sales so far."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

NIGHTS, SHOPS = 28, 40
ERROR_BY_HORIZON = {1: 0.08, 2: 0.13, 3: 0.25}
random = np.random.default_rng(0)
first = datetime.now(UTC).replace(microsecond=0) - timedelta(days=NIGHTS - 1, hours=6)

usual = random.uniform(50, 400, SHOPS)
demand = random.poisson(usual, (NIGHTS + 2, SHOPS))
demand[random.random(demand.shape) < 0.01] = 0  # the shop stayed shut
forecasts, sales = [], []
for night in range(NIGHTS):
    run = first + timedelta(days=night)
    for shop in range(SHOPS):
        for horizon, error in ERROR_BY_HORIZON.items():
            sale = f"shop{shop}/{run + timedelta(days=horizon - 1):%F}"
            forecast = round(usual[shop] * random.normal(1, error))
            ends = (round(forecast * (1 + side * 1.4 * error)) for side in (-1, 1))
            last_week = demand[night + horizon - 8, shop] if night + horizon >= 8 else None
            forecasts.append((f"{sale}/{horizon}", sale, run, horizon, forecast, *ends, last_week))
        if night < NIGHTS - 1:
            sales.append((f"shop{shop}/{run:%F}", run + timedelta(days=1), demand[night, shop]))

columns = ["id", "outcome_id", "timestamp", "horizon", "prediction", "quantile_0.1", "quantile_0.9"]
columns.append("same_day_last_week")
pl.DataFrame(forecasts, columns, orient="row", infer_schema_length=None).write_csv("forecasts.csv")
pl.DataFrame(sales, ["id", "timestamp", "outcome"], orient="row").write_csv("sales.csv")
