"""Predictions and outcomes, from any spelling to their one stored text."""

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.tasks.multilabel import labels_text as labels_text
from robust_agent.values.numbers import checked_numbers as checked_numbers
from robust_agent.values.problems import Problems


def read_answers(column: pl.Series, model: Model, problems: Problems) -> pl.Series:
    return model.as_task().read_answers(column, problems)
