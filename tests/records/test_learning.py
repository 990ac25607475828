import numpy as np
import polars as pl

from robust_agent.intake.learning import with_learned_scores
from tests.support.models import churn_log, open_agent


def test_what_is_learned_follows_the_stored_rows(tmp_path):
    score = pl.col("score")
    winner, high = np.maximum(score, 1 - score), score > 0.9
    strict = {"prediction": pl.when(high).then(pl.lit("leave")).otherwise(pl.lit("stay"))}
    with open_agent(tmp_path, "sqlite:///a.db") as agent:

        def after(prefix, rows, **columns):
            agent.ingest("churn", churn_log(rows, prefix=prefix).with_columns(**columns))
            with agent.database.session() as session:
                return with_learned_scores(session, "churn", agent.config.model("churn")).scores

        assert after("a", 10, score=winner) is None
        assert after("b", 100, score=winner) == "confidence"
        assert after("c", 1, score=0.1) == "confidence"
        assert after("d", 5_000, **strict) is None
