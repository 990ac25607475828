"""Writes two weeks of a made-up assistant's answers to sums. Some users gave a thumb, up or down."""

import time

import numpy as np
import polars as pl

ANSWERS, DAY = 7000, 86_400
random = np.random.default_rng(0)

first, second = random.integers(10, 99, (2, ANSWERS))
refused, wrong = random.random(ANSWERS) < 0.02, random.random(ANSWERS) < 0.3
said = first * second + 10 * wrong
# Users do not check the sum.
pleased = ~refused & (random.random(ANSWERS) < 0.85)
answers = {
    "id": [f"a{number}" for number in range(ANSWERS)],
    # Half a day from the windows' edges, so that the figures do not depend on when the report is made.
    "timestamp": int(time.time()) - np.arange(ANSWERS)[::-1] * 14 // ANSWERS * DAY - DAY // 2,
    "prompt": [f"What is {a} times {b}?" for a, b in zip(first, second, strict=True)],
    "prediction": np.where(refused, "I cannot help with that.", [f"That makes {its}." for its in said]),
    "thumbs_up": pl.Series(pleased).set(pl.Series(random.random(ANSWERS) > 0.2), None),
}
pl.DataFrame(answers).write_ndjson("answers.jsonl")
