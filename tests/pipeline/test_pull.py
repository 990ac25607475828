"""Outcomes pulled from the user's own database."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from robust_agent.core import times
from tests.support.models import ALWAYS, BINARY, churn_log, days_ago, model_report, open_agent
from tests.support.servers import free_port

labels = sa.Table(
    "labels",
    sa.MetaData(),
    sa.Column("order_id", sa.Integer),
    sa.Column("result", sa.Text),
    sa.Column("updated", sa.DateTime(timezone=True)),
)
QUERY = "SELECT order_id AS id, result AS outcome, updated AS timestamp FROM labels WHERE updated >= :since"


@pytest.fixture
def theirs(database, monkeypatch):
    monkeypatch.setenv("LABELS", database)
    engine = sa.create_engine(
        database.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT"
    )
    labels.create(engine)
    with engine.connect() as connection:
        yield connection


def pulling(tmp_path, query=QUERY, address="${LABELS}"):
    model = BINARY | {"outcomes": {"pull": {"database": address, "query": query, "every": "10m"}}}
    return open_agent(tmp_path, f"sqlite:///{tmp_path / 'ours.db'}", model)


def test_new_and_corrected_labels_come_on_schedule(tmp_path, theirs, monkeypatch):
    def write(number, result, age):
        theirs.execute(labels.insert().values(order_id=number, result=result, updated=days_ago(0) - age))

    write(0, "stay", timedelta(days=30))
    with pulling(tmp_path) as agent:
        agent.ingest("churn", churn_log(3, prefix="").drop("outcome"))
        assert model_report(agent).counts.labelled == 1
        write(0, "leave", timedelta(0))
        write(1, "leave", timedelta(hours=2))
        write(2, "leave", timedelta(days=9))
        assert model_report(agent).counts.labelled == 1
        real_now = times.now
        monkeypatch.setattr(times, "now", lambda: real_now() + 11 * times.MINUTE)
        report = model_report(agent)
    assert (report.counts.labelled, report.metrics["prevalence"].value) == (2, 1)


def test_a_query_cannot_write_and_its_failure_spares_the_report(tmp_path, theirs):
    theirs.execute(labels.insert().values(order_id=1))
    with pulling(tmp_path, "DELETE FROM labels RETURNING order_id AS id, result AS outcome") as agent:
        agent.ingest("churn", churn_log(3))
        report = agent.report(ALWAYS).models["churn"]
    assert (list(report.failures), report.counts.labelled) == (["pull"], 3)
    assert len(theirs.execute(labels.select()).all()) == 1


@pytest.mark.parametrize(
    ("address", "words"),
    [("${NOT_SET}", "NOT_SET"), ("sqlite:///absent.db", "absent.db"), ("me:hunter2 at home", "not a URL")],
)
def test_a_bad_address_is_explained_without_its_password(tmp_path, address, words):
    with pulling(tmp_path, address=address) as agent:
        cause = agent.report().models["churn"].failures["pull"]
    assert words in cause
    assert "hunter2" not in cause


def test_a_failed_query_shows_no_value_of_a_row(tmp_path, theirs):
    theirs.execute(labels.insert().values(order_id=1, result="alice"))
    spoilt = {"postgresql": "CAST(result AS int)", "sqlite": "result || CAST(x'ff' AS text)"}
    query = f"SELECT order_id AS id, {spoilt[theirs.engine.name]} AS outcome FROM labels"
    with pulling(tmp_path, query) as agent:
        cause = agent.report().models["churn"].failures["pull"]
    assert "22P02" in cause or "decode" in cause
    assert "alice" not in cause


def test_labels_come_from_the_second_host_whatever_its_encoding_and_date_style(tmp_path, postgres):
    theirs = postgres.new_database("ENCODING SQL_ASCII TEMPLATE template0")
    postgres.sql(
        "CREATE TABLE labels AS SELECT 'é0' AS order_id, 'stay' AS result, now() AS updated",
        f"ALTER DATABASE {theirs.rpartition('/')[2]} SET DateStyle = German",
        database=theirs,
    )
    with pulling(tmp_path, address=theirs.replace("@", f":a@b@127.0.0.1:{free_port()},")) as agent:
        agent.ingest("churn", churn_log(3, prefix="é").drop("outcome"))
        assert model_report(agent).counts.labelled == 1
