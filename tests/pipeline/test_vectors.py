"""A vector's neighbours, from the configuration to the report."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import msgspec
import polars as pl
import pytest

from robust_agent.core.errors import ConfigError
from robust_agent.store import drift
from tests.support.models import BINARY, START, churn_log, model_report, open_agent
from tests.support.topics import questions
from tests.upkeep import test_released

SQLITE = "sqlite:///test.db"
MODEL = BINARY | {"reference": "reference.parquet", "features": {"numeric": ["age"], "vector": ["e"]}}
COVERED = {"name": "covered", "metric": "domain_coverage", "min": 0.95}


def log_of(rows, seed, new=0.0, day=0):
    log = churn_log(rows, seed, START + timedelta(days=day), timedelta(days=1), prefix=f"d{day}-")
    return log.select("id", "timestamp", "age", "prediction", e=pl.Series(questions(rows, seed, new=new)))


@pytest.fixture
def folder(tmp_path):
    log_of(800, 0, day=-9).write_parquet(tmp_path / "reference.parquet")
    return tmp_path


def changes_of(report):
    return [change for episode in report.drift.episodes for change in episode.changes]


def test_new_topics_are_one_change_with_their_rows_and_lower_the_coverage(folder):
    later = log_of(700, 2, new=0.1, day=1)
    with open_agent(folder, SQLITE, MODEL | {"goals": [COVERED]}) as agent:
        agent.ingest("churn", log_of(500, 1))
        calm = model_report(agent)
        agent.ingest("churn", later)
        report = model_report(agent, START + timedelta(days=1))
    assert (changes_of(calm), calm.drift.features["e"].shifted, calm.verdict) == ([], False, "met")
    (change,) = changes_of(report)
    strangers = (questions(700, 2, new=0.1) != questions(700, 2)).any(axis=1)
    assert len(set(change.examples) & set(later.filter(strangers)["id"])) >= 18
    assert report.metrics["domain_coverage"].value == pytest.approx(0.99 - strangers.mean(), abs=0.015)
    assert report.reference["domain_coverage"].value == pytest.approx(0.99, abs=0.005)
    assert report.verdict != "met"


def test_plain_compare_sees_them(folder, command):
    log_of(700, 2, new=0.07).write_parquet(folder / "current.parquet")
    text = command("compare", folder / "reference.parquet", folder / "current.parquet").out
    assert "unlike anything in the reference" in text


@pytest.mark.parametrize(
    ("model", "coverage"),
    [
        (MODEL | {"domain": {"age": {"min": 40}}}, 0.5),
        (MODEL | {"domain": {"age": {"min": 40}, "e": "reference"}}, 0.25),
        (BINARY | {"reference": "reference.parquet", "domain": {"e": {"quantile": 0.6}}}, 0.3),
        (MODEL | {"reference": None, "domain": {"age": {"min": 40}, "e": {}}}, None),
    ],
)
def test_a_declared_domain_holds_the_vectors_that_it_names(folder, model, coverage):
    with open_agent(folder, SQLITE, model) as agent:
        agent.ingest("churn", log_of(400, 1, new=0.5))
        report = model_report(agent)
    assert report.metrics["domain_coverage"].value == (coverage and pytest.approx(coverage, abs=0.06))
    assert [gap.names for gap in report.unwatched if gap.kind == "domain"] == ([] if coverage else [["e"]])


@pytest.mark.parametrize(
    ("domain", "cause"),
    [
        ({"e": {"max": 0.4}}, "write `reference`"),
        ({"e": 0.99}, "write `reference`"),
        ({"e": {"quantile": 99}}, "must be from 0.5 to 0.999"),
        ({"age": {"quantile": 0.9}}, "listed as a vector"),
    ],
)
def test_another_domain_for_a_vector_is_refused_with_the_cure(folder, domain, cause):
    with pytest.raises(ConfigError, match=cause):
        open_agent(folder, SQLITE, MODEL | {"domain": domain})


def test_a_forgotten_row_leaves_the_references_sample_and_the_first_rows(folder, command):
    with open_agent(folder, SQLITE, MODEL) as agent:
        model_report(agent)
        command("forget", "--model", "churn", "--id", "d-9-3")
    with closing(sqlite3.connect(folder / "test.db")) as database:
        ((profile,),) = database.execute("SELECT profile FROM model_references")
    assert msgspec.msgpack.decode(profile)["neighbours"]["e"]["points"][1] == [799, 32]

    def first_rows():
        with agent.database.session() as session:
            (name,) = drift.last_seen(session, "other")
            return drift.load_state(session, "other", name).topics.inputs["e"].stand_in

    with open_agent(folder, SQLITE, BINARY, name="other") as agent:
        agent.ingest("other", log_of(100, 1))
        model_report(agent)
        assert len(first_rows().points) == 100
        command("forget", "--model", "other", "--id", "d0-3")
        assert first_rows() is None


@pytest.mark.long
def test_a_released_profile_gains_its_neighbours_and_its_changes_their_examples(tmp_path, command):
    test_released.unpack("0006", "sqlite", tmp_path)
    test_released.configure(tmp_path, test_released.SQLITE)
    for model in ("demand", "churn"):
        report = command("report", "--model", model, "--since", "2026-03-02", "--format", "json").model()
    assert all(len(change["examples"]) == 20 for change in report["drift"]["episodes"][0]["changes"])
    with closing(sqlite3.connect(tmp_path / "released.db")) as database:
        ((profile,),) = database.execute("SELECT profile FROM model_references WHERE model = 'demand'")
    assert list(msgspec.msgpack.decode(profile)["neighbours"]) == ["shape"]
