"""From the rows to the report, where two sides spell a value differently or a score is not the positive's."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from robust_agent.pipeline.intake import bodies
from tests.support.models import ALWAYS, BINARY, churn_log, model_report, open_agent, settings

DATABASE = "sqlite:///a.db"


def priced(seed, price, flag):
    random = np.random.default_rng(seed)
    return churn_log(3_000, seed).with_columns(
        price=pl.Series(random.choice([0.1, 0.7, 4.99, 1 / 3, 19.99], 3_000)).cast(price).cast(pl.Float64),
        member=pl.Series(random.random(3_000) < 0.3).cast(flag),
    )


@pytest.mark.long
@pytest.mark.parametrize("types", [(pl.Float32, pl.Float64), (pl.Float64, pl.Float32)])
def test_types_are_no_drift(tmp_path, types):
    priced(1, types[0], pl.Boolean).write_parquet(tmp_path / "reference.parquet")
    goals = [{"name": "holds", "metric": "accuracy", "max_drop": 0.2, "each": "member"}]
    with open_agent(tmp_path, DATABASE, BINARY | {"reference": "reference.parquet", "goals": goals}) as agent:
        agent.ingest("churn", priced(2, types[1], pl.Int8))
        report = model_report(agent)
    assert not report.drift.episodes
    assert [report.drift.features[name].shifted for name in ("price", "member")] == [False, False]
    assert report.goals[0].verdict == "met"


@pytest.mark.long
@pytest.mark.parametrize("logged", [lambda p: max(p, 1 - p), lambda p: 1 - p], ids=["winner", "other"])
def test_records_that_come_one_at_a_time_tell_together(tmp_path, logged):
    log = churn_log(80)
    with open_agent(tmp_path, DATABASE) as agent:
        model = agent.config.model("churn")
        for row, record in enumerate(log.drop("timestamp").to_dicts()):
            data = json.dumps(record | {"score": logged(record["score"])}).encode()
            with agent.database.session() as session:
                body = bodies.decode("predictions", data, "application/json", model)
                bodies.store("predictions", session, "churn", model, [body])
            if row == 10:
                model_report(agent)
        auc = model_report(agent).metrics["roc_auc"].value
    assert auc == pytest.approx(roc_auc_score(log["outcome"] == "leave", log["score"]), abs=0.005)


def test_an_entry_listed_later_is_found_in_stored_rows_and_in_their_export(command, tmp_path):
    log = churn_log(500)
    log.select(pl.exclude("age", "region"), input=pl.struct("age", "region")).write_ndjson("log.jsonl")
    config, listed = tmp_path / "robust-agent.yaml", {"m": BINARY | {"segments": ["input.region"]}}
    config.write_text(settings(DATABASE, {"m": BINARY}))
    command("ingest", "log.jsonl")
    config.write_text(settings(DATABASE, listed))
    before = command("report", "--since", ALWAYS, "--format", "json").model()["segments"]
    assert all(region in json.dumps(before) for region in log["region"].unique())
    command("export", "--output", "rows.csv", "--since", ALWAYS)
    config.write_text(settings("sqlite:///b.db", listed))
    command("ingest", "rows.csv")
    assert command("report", "--since", ALWAYS, "--format", "json").model()["segments"] == before
