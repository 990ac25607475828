"""Rows for the tests: made up, or read from the real logs."""

import json

import numpy as np
import polars as pl

from robust_agent import tasks
from robust_agent.core.arrays import Rows
from robust_agent.metrics.labels.sample import Labels
from robust_agent.metrics.summary import summarise
from robust_agent.values.items import read_items
from robust_agent.values.problems import Problems

BINARY = tasks.TASKS["binary"](("no", "yes"))
MULTICLASS = tasks.TASKS["multiclass"](("a", "b", "c"))
MULTILABEL = tasks.TASKS["multilabel"](("a", "b", "c"))
REGRESSION = tasks.TASKS["regression"]()
RANKING = tasks.TASKS["ranking"](k=3)
TASKS = [BINARY, MULTICLASS, MULTILABEL, REGRESSION]


def ranked_rows(task, shown, relevant, **optional):
    """Of lists of items; and of those or dicts of grades."""
    sides = (
        read_items(
            pl.Series(list(map(json.dumps, side)), dtype=pl.String), Problems(len(side)), graded=graded
        )
        for side, graded in ((shown, False), (relevant, True))
    )
    return rows_of(task.to_array(next(sides))[0], task.truth(next(sides), ()).answers, **optional)


def rows_of(predicted, outcome, labelled=None, **optional):
    everywhere = np.ones(len(predicted), bool)
    labelled = everywhere if labelled is None else np.asarray(labelled)
    return Rows(np.asarray(predicted), everywhere, np.asarray(outcome), labelled, **optional)


def table_rows(tp, fp, fn, tn, **optional):
    counts = [tp, fp, fn, tn]
    return rows_of(np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts), **optional)


def label_bias(task, summary):
    return Labels(task, summary).bias


def table(*cells):
    return summarise(BINARY, table_rows(*cells))


def random_rows(task, count, seed=0, sharpness=2.0, **optional):
    """A calibrated model."""
    rng = np.random.default_rng(seed)
    if task.kind == "ranking":
        merit = rng.normal(0, 1, (count, 8))
        shown = np.argsort(-merit - rng.normal(0, 2 / sharpness, merit.shape))[:, :5].tolist()
        grades = [dict(enumerate(row)) for row in np.rint(merit).clip(0).tolist()]
        return ranked_rows(task, shown, grades, **optional)
    if task.kind == "regression":
        outcome = rng.normal(10, 3, count)
        return rows_of(outcome + rng.normal(0.2, 1, count), outcome, **optional)
    logits = rng.normal(0, sharpness, count if task.kind == "binary" else (count, len(task.classes)))
    if task.kind == "multiclass":
        scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        outcome = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        return rows_of(scores.argmax(1), outcome, scores=scores, **optional)
    scores = 1 / (1 + np.exp(-logits))
    kind = int if task.kind == "binary" else bool
    outcome = (rng.random(scores.shape) < scores).astype(kind)
    return rows_of((scores >= 0.5).astype(kind), outcome, scores=scores, **optional)


def real_log(folder):
    """The task, the reference's rows, production's rows in time order, and scikit-learn's metrics."""
    expected = json.loads((folder / "expected.json").read_text())
    classes = tuple(expected["classes"] or ())
    positive = classes.index(expected["positive_class"]) if expected["positive_class"] else 1
    task = tasks.TASKS[expected["task"]](classes, positive)
    outcomes = pl.read_parquet(folder / "outcomes.parquet", columns=["id", "outcome"])
    production = (
        pl.read_parquet(folder / "predictions.parquet").join(outcomes, "id", "left").sort("timestamp")
    )
    reference = pl.read_parquet(folder / "reference.parquet")
    return task, _frame_rows(task, reference), _frame_rows(task, production), expected["metrics"]


def _frame_rows(task, frame):
    def answers(column):
        if task.kind == "regression":
            return column.to_numpy()
        if task.kind == "multilabel":
            return np.array([column.list.contains(name).fill_null(False) for name in task.classes]).T
        return column.cast(pl.Enum(task.classes)).to_physical().fill_null(0).to_numpy().astype(int)

    scores = None
    if task.kind == "binary":
        scores = frame["score"].to_numpy()
    elif task.classes:
        scores = frame.select(f"score_{name}" for name in task.classes).to_numpy()
    labelled = frame["outcome"].is_not_null().to_numpy()
    return rows_of(answers(frame["prediction"]), answers(frame["outcome"]), labelled, scores=scores)
