"""A small model of each task, with a log that has everything that a gauge can show."""

from datetime import timedelta

import numpy as np
import polars as pl

from tests.support.models import churn_log, days_ago

CLASSES = ["cat", "dog", "eel"]
MODELS = {
    "binary": {"classes": ["stay", "leave"], "positive": "leave"},
    "multiclass": {"classes": CLASSES},
    "multilabel": {"classes": CLASSES},
    "regression": {},
}
GOALS = {
    "binary": {"metric": "recall", "min": 0.5},
    "multiclass": {"metric": "accuracy", "max_drop": 0.2},
    "multilabel": {"metric": "hamming_loss", "max": 0.4},
    "regression": {"metric": "bias", "max_drop": 0.5},
}


def task_log(task, rows, seed, days=0.9):
    random = np.random.default_rng(seed)
    log = churn_log(rows, seed, days_ago(days), timedelta(days=days)).with_columns(
        version=pl.lit("v1"), latency=random.exponential(0.05, rows)
    )
    if task == "regression":
        log = log.with_columns(prediction="spend", outcome=pl.col("spend") + random.normal(0, 1, rows))
        log = log.drop("score")
    elif task != "binary":
        scores = random.dirichlet([0.4] * 3, rows)
        if task == "multiclass":
            predicted = [CLASSES[row.argmax()] for row in scores]
            outcomes = [random.choice(CLASSES, p=row) for row in scores]
        else:
            predicted, outcomes = (
                [np.array(CLASSES)[row].tolist() for row in chosen]
                for chosen in (scores > 0.5, random.random((rows, 3)) < scores)
            )
        log = log.drop("score").hstack(pl.DataFrame(scores, [f"score_{name}" for name in CLASSES]))
        log = log.with_columns(prediction=pl.Series(predicted), outcome=pl.Series(outcomes))
    return log.with_columns(pl.when(pl.Series(random.random(rows) < 0.8)).then("outcome"))


def task_model(folder, task):
    task_log(task, 1_500, seed=1).write_parquet(folder / f"{task}.parquet")
    goals = [{"name": "holds", "each": "region", **GOALS[task]}]
    return {"task": task, "reference": f"{task}.parquet", "goals": goals, **MODELS[task]}
