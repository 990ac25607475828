import numpy as np
import polars as pl

from robust_agent.pipeline.intake.learning import with_learned_scores
from robust_agent.records.observe import to_rows
from tests.records.helpers import clean
from tests.support.models import churn_log, open_agent


def test_what_is_learned_follows_the_stored_rows(tmp_path, database):
    score = pl.col("score")
    winner, high = np.maximum(score, 1 - score), score > 0.9
    strict = {"prediction": pl.when(high).then(pl.lit("leave")).otherwise(pl.lit("stay"))}
    with open_agent(tmp_path, database) as agent:

        def after(prefix, rows, **columns):
            agent.ingest("churn", churn_log(rows, prefix=prefix).with_columns(**columns))
            with agent.database.session() as session:
                return with_learned_scores(session, "churn", agent.config.model("churn")).scores

        assert after("a", 10, score=winner) is None
        assert after("b", 100, score=winner) == "confidence"
        assert after("c", 1, score=0.1) == "confidence"
        assert after("d", 5_000, **strict) is None


def test_scores_out_of_order_in_small_batches_are_not_used(tmp_path):
    chances = np.random.default_rng(0).dirichlet([1] * 3, 40)
    log = pl.DataFrame({"prediction": np.array(["c", "a", "b"])[chances.argmax(axis=1)], "scores": chances})
    with open_agent(tmp_path, "sqlite:///a.db", {"task": "multiclass", "classes": ["a", "b", "c"]}) as agent:
        for batch in log.iter_slices(10):
            agent.ingest("churn", batch)
        with agent.database.session() as session:
            model = with_learned_scores(session, "churn", agent.config.model("churn"))
    assert to_rows(clean(log[:10].to_dict(), model).rows, model).scores is None
