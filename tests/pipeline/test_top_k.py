from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import top_k_accuracy_score

from robust_agent.core.errors import ConfigError
from tests.support.models import days_ago, model_report, open_agent

CLASSES = list("abcdef")
MODEL = {"task": "multiclass", "classes": CLASSES, "outcomes": {"out_of_scope": ["z"]}}


def log(rows):
    """Scores with many ties, as a small forest gives."""
    rng = np.random.default_rng(rows)
    scores = rng.multinomial(8, rng.dirichlet(np.ones(6), rows)) / 8
    outcome = [rng.choice(CLASSES, p=0.7 * its + 0.05) for its in scores]
    times = [days_ago(5) + timedelta(days=4) * at / rows for at in range(rows)]
    columns = {f"score_{name}": its for name, its in zip(CLASSES, scores.T, strict=True)}
    weights = rng.choice([1.0, 3.0], rows)
    return pl.DataFrame(
        {"id": range(rows), "timestamp": times, "outcome": outcome, "sample_weight": weights} | columns
    )


def expected(rows, k):
    scores = rows.select(pl.col("^score_.*$")).to_numpy()
    return top_k_accuracy_score(
        rows["outcome"], scores, k=k, labels=CLASSES, sample_weight=rows["sample_weight"]
    )


def test_it_is_scikit_learns_and_follows_a_new_k(tmp_path):
    rows, reference = log(1500), log(400)
    reference.drop("timestamp").write_parquet(tmp_path / "reference.parquet")
    model = MODEL | {"reference": "reference.parquet"}
    with open_agent(tmp_path, "sqlite:///a.db", model) as agent:
        agent.ingest(
            "churn",
            rows.with_columns(outcome=pl.when(pl.col("id") >= 9).then("outcome").otherwise(pl.lit("z"))),
        )
        assert "top_k_accuracy" not in model_report(agent, "7d").metrics
    in_scope = rows["sample_weight"][9:].sum() / rows["sample_weight"].sum()
    goal = {"name": "shortlist", "metric": "top_k_accuracy", "min": 0.7}
    for k, verdict in ((1, "violated"), (4, "met")):
        with open_agent(tmp_path, "sqlite:///a.db", model | {"k": k, "goals": [goal]}) as agent:
            report = model_report(agent, "7d")
        value = report.metrics["top_k_accuracy"].value
        assert value == pytest.approx(expected(rows[9:], k) * in_scope)
        assert value - report.change["top_k_accuracy"].value == pytest.approx(expected(reference, k))
        assert report.verdict == verdict


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"k": 6}, "from 1 to 5"),
        ({"goals": [{"name": "a", "metric": "top_5_accuracy", "min": 0.5}]}, "its `k`"),
    ],
)
def test_a_wrong_or_missing_k_is_named(tmp_path, settings, words):
    with pytest.raises(ConfigError, match=words):
        open_agent(tmp_path, "sqlite:///a.db", MODEL | settings)
