"""What stored rows tell of their scores. The right figures are scikit-learn's, of the true probabilities."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from robust_agent.config.schema import Model
from robust_agent.pipeline.intake.learning import with_learned_scores
from robust_agent.records.guessing.guess import guess_model
from robust_agent.records.meanings import told
from tests.readers.serving.test_sagemaker import capture, side
from tests.records.helpers import clean
from tests.support.models import BINARY, START, churn_log, model_report, open_agent, with_reference

DATABASE = "sqlite:///a.db"
SCORE = pl.col("score")
WINNER = pl.max_horizontal(SCORE, 1 - SCORE)
LOG = churn_log(1_000)
CHURN = Model(task="binary", classes=("stay", "leave"), positive="leave")
ABC = {"task": "multiclass", "classes": ["a", "b", "c"]}
RANDOM = np.random.default_rng(0)
CHANCES = RANDOM.dirichlet([0.4] * 3, 300)
TRUE = (RANDOM.random((300, 1)) > CHANCES.cumsum(axis=1)).sum(axis=1)


def cut_at(threshold):
    return pl.when(threshold < SCORE).then(pl.lit("leave")).otherwise(pl.lit("stay"))


def auc_of(log):
    return pytest.approx(roc_auc_score(log["outcome"] == "leave", log["score"]), abs=0.005)


def metric(agent, name="roc_auc"):
    found = model_report(agent).metrics.get(name)
    return found and found.value


def listed(predicted, true):
    names = {
        "prediction": np.array(list(predicted))[CHANCES.argmax(axis=1)],
        "outcome": np.array(list(true))[TRUE],
    }
    return pl.DataFrame({"id": range(300), "timestamp": LOG["timestamp"][:300], "scores": CHANCES} | names)


def test_what_is_learned_follows_the_stored_rows(tmp_path, database):
    with open_agent(tmp_path, database) as agent:

        def after(prefix, rows, **columns):
            agent.ingest("churn", churn_log(rows, prefix=prefix).with_columns(**columns))
            with agent.database.session() as session:
                return with_learned_scores(session, "churn", agent.config.model("churn")).scores

        assert after("a", 10, score=WINNER) is None
        assert after("b", 100, score=WINNER) == "confidence"
        assert after("c", 1, score=0.1) == "confidence"
        assert (
            after("d", 5_000, prediction=cut_at(pl.when(pl.col("age") > 40).then(0.7).otherwise(0.85)))
            is None
        )


@pytest.mark.long
@pytest.mark.parametrize(
    "logged", [{"prediction": cut_at(0.8)}, {"score": WINNER}], ids=["high cut", "winner"]
)
def test_small_capture_files_tell_together(tmp_path, logged):
    log = LOG[:120]
    (folder := tmp_path / "captures").mkdir()
    for number, part in enumerate(log.with_columns(**logged).iter_slices(4)):
        calls = [
            capture(
                side("1,2"),
                side(f"{it['prediction']},{it['score']}"),
                eventId=it["id"],
                inferenceTime=START.isoformat(),
            )
            for it in part.to_dicts()
        ]
        (folder / f"{number}.jsonl").write_text("\n".join(map(json.dumps, calls)))
    with open_agent(tmp_path, DATABASE) as agent:
        agent.ingest("churn", folder)
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        assert metric(agent) == auc_of(log)


@pytest.mark.parametrize("odd", [0.0, 0.49, 1.0])
@pytest.mark.parametrize("predicted", ["stay", "leave"])
@pytest.mark.parametrize(
    ("logged", "reading"),
    [
        ({"score": WINNER}, "confidence"),
        ({"score": 1 - SCORE}, "other_class"),
        ({"prediction": cut_at(0.8)}, "probabilities"),
    ],
)
def test_one_odd_row_changes_nothing(logged, reading, predicted, odd):
    log = LOG[:100].with_columns(**logged)
    log[log["prediction"].index_of(predicted), "score"] = odd
    assert told(clean(log.to_dict(), CHURN).rows, CHURN) == {"": reading}
    assert (guess_model(log).model.scores == "confidence") == (reading == "confidence")


def test_scores_that_are_inverted_beside_the_reference_violate_the_goal(tmp_path):
    model = with_reference(tmp_path, 500, goals=[{"name": "auc", "metric": "roc_auc", "min": 0.7}])
    log = LOG.with_columns(score=1 - SCORE)
    with open_agent(tmp_path, DATABASE, model) as agent:
        agent.ingest("churn", log)
        assert model_report(agent).goals[0].verdict == "violated"
        agent.ingest("churn", log[:1].with_columns(id=pl.lit("after the reference was stored")))
        assert metric(agent) == auc_of(log)


def test_scores_that_a_new_version_inverts_are_not_turned(tmp_path):
    later = churn_log(500, 1, START + timedelta(days=7), prefix="n").with_columns(score=1 - SCORE)
    log = pl.concat([LOG.with_columns(version=pl.lit("v1")), later.with_columns(version=pl.lit("v2"))])
    with open_agent(tmp_path, DATABASE) as agent:
        agent.ingest("churn", log)
        assert metric(agent) == auc_of(log)


@pytest.mark.long
@pytest.mark.parametrize(
    "log",
    [
        LOG.with_columns(prediction=pl.col("prediction").replace({"stay": "leave", "leave": "stay"})),
        churn_log(3_000)
        .filter(SCORE > 0.5)
        .with_columns(prediction=cut_at(pl.when(pl.col("age") > 40).then(0.55).otherwise(0.95))),
    ],
    ids=["predictions mapped wrongly", "a cut for each segment"],
)
def test_later_outcomes_overrule_what_the_predictions_hint(tmp_path, database, log):
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", log.drop("outcome"))
        assert "The score is read as" in " ".join(model_report(agent).notes)
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        assert metric(agent) == auc_of(log)
    assert guess_model(log).model.positive == "leave"


@pytest.mark.parametrize("first", [WINNER, 1 - SCORE], ids=["winner", "other"])
def test_each_version_is_read_in_its_own_way(tmp_path, first):
    later = churn_log(1_000, 1, START + timedelta(days=7), prefix="n").with_columns(prediction=cut_at(0.8))
    with open_agent(tmp_path, DATABASE) as agent:
        agent.ingest("churn", LOG.with_columns(score=first, version=pl.lit("v1")))
        assert metric(agent) == auc_of(LOG)
        agent.ingest("churn", later.with_columns(version=pl.lit("v2")))
        assert metric(agent) == auc_of(pl.concat([LOG, later]))


def test_winners_scores_with_no_positive_prediction_give_no_auc_until_it_is_set(tmp_path):
    log = LOG.filter(SCORE < 0.5)
    with open_agent(tmp_path, DATABASE) as agent:
        agent.ingest("churn", log.with_columns(score=WINNER))
        assert metric(agent) is None
        assert "set `scores: confidence`" in " ".join(model_report(agent).notes)
    with open_agent(tmp_path, DATABASE, BINARY | {"scores": "confidence"}) as agent:
        assert metric(agent) == auc_of(log)


def test_listed_scores_stay_where_the_outcomes_bear_them_out(tmp_path):
    log = listed(predicted="acb", true="abc")
    with open_agent(tmp_path, DATABASE, ABC) as agent:
        agent.ingest("churn", log)
        assert metric(agent, "log_loss") == pytest.approx(log_loss(TRUE, CHANCES))
    assert guess_model(log).model.classes == ("a", "b", "c")


def test_another_order_waits_for_outcomes_and_changes_no_stored_row(tmp_path):
    log = listed(predicted="cab", true="cab")
    with open_agent(tmp_path, DATABASE, ABC) as agent:
        agent.ingest("churn", log.drop("outcome"))
        assert "The scores are not used" in " ".join(model_report(agent).notes)
        agent.ingest("churn", log.drop("outcome")[:10])
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        assert model_report(agent).counts.rejected == 0
        assert metric(agent, "log_loss") == pytest.approx(log_loss(TRUE, CHANCES))


@pytest.mark.parametrize("scale", ["logits", "log_probabilities"])
def test_a_rare_class_s_scores_below_zero(scale):
    random = np.random.default_rng(0)
    scores = np.minimum(random.normal(-3, 1.4, 5_000), -0.01)
    chances = np.exp(scores) / (1 + np.exp(scores) * (scale == "logits"))
    log = pl.DataFrame(
        {"score": scores, "prediction": scores > -1.5, "outcome": random.random(5_000) < chances}
    )
    assert guess_model(log).model.scores == scale
