"""The loss alarm of a built-in metric under other weights follows that metric."""

import dataclasses
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.time.slots import PLAIN_SUM, PLAIN_WEIGHT, followed, terms
from robust_agent.tasks import TASKS
from robust_agent.tasks.own import OwnMetric
from tests.metrics import logs
from tests.support.models import START, model_report, open_agent

MODEL = {
    "task": "regression",
    "quantiles": [0.1, 0.9],
    "baseline": "last_week",
    "metrics": [
        {"name": name, "metric": metric, "weight_by": "price"}
        for name, metric in (("wrel", "relative_mae"), ("wcover", "interval_coverage"), ("wr2", "r2"))
    ],
}
ROWS, ONSET = 6000, 4000


def forecasts(error=1, baseline=1, width=1):
    """Twenty days. The arguments are the factors by which each grows from ONSET on."""
    random, later = np.random.default_rng(0), np.arange(ROWS) >= ONSET
    outcome, ours, theirs = random.normal([[100], [0], [0]], [[20], [2], [4]], (3, ROWS))
    prediction, reach = outcome + ours * np.where(later, error, 1), 2.56 * np.where(later, width, 1)
    theirs *= np.where(later, baseline, 1) * (random.random(ROWS) < 0.8)  # At times it is exact.
    return pl.DataFrame(
        {
            "timestamp": [START + timedelta(days=20) * row / ROWS for row in range(ROWS)],
            "price": random.lognormal(0, 0.5, ROWS),
            "last_week": outcome + theirs,
            "prediction": prediction,
            "quantile_0.1": prediction - reach,
            "quantile_0.9": prediction + reach,
            "outcome": outcome,
        }
    )


def true_values(log):
    price, baseline, prediction, low, high, outcome = (its.to_numpy() for its in log.drop("timestamp"))
    return {
        "wrel": price @ abs(prediction - outcome) / (price @ abs(baseline - outcome)),
        "wcover": np.average((low <= outcome) & (outcome <= high), weights=price),
        "wr2": np.average(abs(prediction - outcome), weights=price),
    }


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"error": 3, "baseline": 3, "width": 3}, {"wr2": "has a weighted mean error that rose"}),
        ({"baseline": 0.4}, {"wrel": "rose"}),
        ({"width": 0.4}, {"wcover": "fell"}),
    ],
)
def test_a_forecasts_alarm_tells_the_metrics_own_values(tmp_path, change, told):
    log = forecasts(**change)
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}", MODEL) as agent:
        agent.ingest("churn", log)
        changes = [it for episode in model_report(agent).drift.episodes for it in episode.changes]
    before, after = true_values(log[:ONSET]), true_values(log[ONSET:])
    found = {it.signal: it.description for it in changes if it.signal in before}
    assert found.keys() == told.keys()
    for name, words in told.items():
        was, now = map(float, found[name].removeprefix(f"{name}: {words} from ").split(" to "))
        assert (was, now) == pytest.approx((before[name], after[name]), rel=0.03)


@pytest.mark.parametrize("task", [*logs.TASKS, TASKS["ranking"]()], ids=lambda task: task.kind)
def test_what_is_followed_itself_has_the_value_that_is_reported(task):
    plain = [name for name in metrics_for(task) if "max_error" not in name]
    task = replace(task, own=tuple(OwnMetric(name=f"w_{it}", metric=it, weight_by="w") for it in plain))
    rows, weights = logs.random_rows(task, 400), np.random.default_rng(1).lognormal(0, 1, 400)
    rows = dataclasses.replace(rows, own=rows.own | {task.own[0].weights.tag: weights})
    reported, added = measure(task, summarise(task, rows)), terms(task, rows, weights > 0, labels_only=False)
    exact = {its.metric.plain_name: its for its in followed(task) if its.is_exact}
    usual = {"accuracy", "f1", "recall", "recall_micro", "log_loss", "rmse", "mae", "wape", "mape", "ndcg"}
    assert usual.intersection(plain) <= exact.keys()
    for its in exact.values():
        sums = added[its.key].sums.sum(1)
        value = its.value(sums[PLAIN_SUM] / sums[PLAIN_WEIGHT])
        assert value == pytest.approx(reported[its.metric.name].value), its.metric.name


def test_sums_under_another_baseline_are_not_mistaken():
    own = (OwnMetric(name="wrel", metric="relative_mae", weight_by="price"),)
    first, second = (followed(TASKS["regression"](own=own, baseline=name))[0].key for name in "ab")
    assert first != second
