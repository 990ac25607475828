import numpy as np
import polars as pl
import pytest
from sklearn.metrics import recall_score

from robust_agent.core.errors import ConfigError
from tests.pipeline.test_own_metrics import COST, OWN, rate
from tests.sections.trials.field import RANDOMISED, SHADOW, served
from tests.support.models import BINARY

MODEL = BINARY | {"metrics": OWN}


def with_amounts(log):
    return log.with_columns(amount=np.random.default_rng(1).lognormal(3, 1, log.height))


def test_the_money_caught_decides(open_field):
    field, log = open_field(MODEL), with_amounts(served(4000, (0.6, 0.9)))
    guardrails = [{"metric": "cost", "max": 10}]
    field.start(RANDOMISED | {"primary": {"metric": "value_caught"}, "guardrails": guardrails})
    field.ingest(log)
    report = field.status()
    assert (report.decision, report.guardrails[0].verdict) == ("adopt", "met")
    for arm in report.arms:
        rows = log.filter(version=arm.version).sort("timestamp").head(arm.labelled)
        caught = recall_score(
            rows["outcome"], rows["prediction"], pos_label="leave", sample_weight=rows["amount"]
        )
        assert arm.estimate.value == pytest.approx(caught)


def test_a_trial_keeps_the_definition_that_it_began_with(open_field):
    open_field(MODEL).start(RANDOMISED | {"primary": {"metric": "cost"}})
    field = open_field(BINARY | {"metrics": [{"name": "other", "mean": f"-{COST}"}]})
    field.ingest(with_amounts(served(4000, (0.9, 0.6), days=(0, 20))))
    report = field.status(21)
    assert (report.decision, report.difference.low > 0) == ("reject", True)


def test_late_ratings_count_as_the_primary_and_as_a_guardrail(open_field):
    field, log = open_field(MODEL), served(2000).drop("outcome")
    field.start(
        RANDOMISED | {"primary": {"metric": "helpful"}, "guardrails": [{"metric": "helpful", "min": 2}]}
    )
    field.ingest(log)
    assert field.status().decision == "continue"
    rate(field.agent, log.select("id", rating=2 + pl.int_range(2000) % 3 + (pl.col("version") == "v4")))
    report = field.status()
    assert (report.decision, report.guardrails[0].verdict) == ("adopt", "met")
    assert report.difference.low < 1 < report.difference.high


def test_nobody_rates_a_shadow(open_field):
    with pytest.raises(ConfigError, match="needs a randomised trial"):
        open_field(MODEL).start(SHADOW | {"primary": {"metric": "helpful"}})
