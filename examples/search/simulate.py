"""Writes two weeks of made-up searches, and the results that were clicked."""

import time

import numpy as np
import polars as pl

SEARCHES, CANDIDATES, SHOWN, DAY = 7000, 30, 10, 86_400
random = np.random.default_rng(0)

language = random.choice(["en", "de"], SEARCHES, p=[0.8, 0.2])
pages = np.array([random.choice(5000, CANDIDATES, replace=False) for _ in range(SEARCHES)])
merit = random.normal(size=pages.shape)
noise = np.where(language == "en", 0.7, 2.5)[:, None] * random.normal(size=pages.shape)
order = np.argsort(-merit - noise)[:, :SHOWN]
shown, clicked = np.take_along_axis(pages, order, 1), np.take_along_axis(merit, order, 1) > 1.7
# Half a day from the windows' edges, so that the figures do not depend on when the report is made.
asked = int(time.time()) - np.arange(SEARCHES)[::-1] * 14 // SEARCHES * DAY - DAY // 2

ids = [f"q{number}" for number in range(SEARCHES)]
searches = pl.DataFrame({"id": ids, "timestamp": asked, "language": language, "prediction": shown.tolist()})
searches.write_ndjson("searches.jsonl")
clicks = [results[chosen].tolist() for results, chosen in zip(shown, clicked, strict=True)]
outcomes = pl.DataFrame({"id": ids, "timestamp": asked + 60, "outcome": clicks})
outcomes.filter(clicked.any(1)).write_ndjson("clicks.jsonl")
