"""`rows`, against the same question asked of the logged frame, or of SQLite."""

import csv
import io
import json
import sqlite3
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.core.errors import UserError
from robust_agent.values.expressions import parse
from tests.support.models import ALWAYS, START, churn_log, model_report, open_agent, with_reference

ROWS = 3_000


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    place = pl.int_range(ROWS)
    log = churn_log(ROWS).with_columns(
        age=pl.when(place % 11 > 0).then("age"), floor=(place % 7).cast(pl.String), vip=place % 3 == 0
    )
    with open_agent(folder, f"sqlite:///{folder}/db") as agent:
        for part in log.iter_slices(700):
            agent.ingest("churn", part.drop("outcome"))
        agent.ingest("churn", log.select("id", "outcome")[:2_500], outcomes=True)
        yield agent, log.with_columns(outcome=pl.when(place < 2_500).then("outcome"))


def ids(agent, **options):
    return [row["id"] for row in agent.rows("churn", ALWAYS, **options)]


def test_the_latest_come_first_with_all_their_columns(stored):
    agent, log = stored
    found = pl.DataFrame(agent.rows("churn", ALWAYS, log["timestamp"][2_510], limit=30))
    expected = log[2_480:2_510].reverse()
    for name in ("id", "timestamp", "age", "region", "score", "prediction", "outcome"):
        assert found[name].to_list() == expected[name].to_list()


def test_wrong_rows_are_the_labelled_mistakes_with_the_surest_first(stored):
    agent, log = stored
    wrong = log.filter(pl.col("prediction") != pl.col("outcome"), region="north")
    expected = wrong.sort((pl.col("score") - 0.5).abs(), descending=True)["id"].to_list()
    assert ids(agent, wrong=True, where="region = 'north'", limit=ROWS) == expected
    assert ids(agent, wrong=True, where="REGION = ‘north’", limit=5) == expected[:5]


COMPARISONS = st.sampled_from(
    [
        "age > 45", "age IS NULL", "30 <= age", "age NOT BETWEEN 35 AND 50", "abs(spend) < 0.5",
        "spend * 10 > age", "spend < -1", "region = 'north'", "region IN ('west', 'south')", "vip",
        "region LIKE '%th'", "upper(region) <> 'WEST'", "floor = 3", "floor = '3'", "floor IN (1, 2)",
        "floor >= 5", "vip = TRUE", "prediction != outcome", "outcome IS NULL", "score > 0.9",
        "coalesce(floor, 'x') = '3'", "cast(floor AS TEXT) = '3'", "replace(region, 'th', '') = 'nor'",
        "40 BETWEEN spend AND age", "floor & 2 = 2", "substr(region, floor + 1, 1) = 'o'",
        "coalesce(age, 0) < 20", "CASE WHEN vip THEN spend ELSE 0 END > 1", '"region" = \'south\'',
    ]
)  # fmt: skip
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: (
        inner.map("NOT ({})".format)
        | st.tuples(inner, st.sampled_from(["AND", "or"]), inner).map(lambda it: f"({' '.join(it)})")
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def oracle(stored):
    connection = sqlite3.connect(":memory:")
    log = stored[1].drop("timestamp").cast({"floor": int})
    kinds = [f"{name} INTEGER" if name == "floor" else name for name in log.columns]
    connection.execute(f"CREATE TABLE log ({', '.join(kinds)})")
    connection.executemany(f"INSERT INTO log VALUES ({', '.join('?' * log.width)})", log.rows())
    yield connection
    connection.close()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(where=CONDITIONS)
def test_a_filter_keeps_what_sqlite_keeps(stored, oracle, where):
    expected = {id for (id,) in oracle.execute(f"SELECT id FROM log WHERE {where}")}
    assert set(ids(stored[0], where=where, limit=ROWS)) == expected


def test_a_ranking_is_filtered_as_it_is_shown(tmp_path):
    outcomes = ["[]", '["a"]', '{"a": 2}', None]
    log = pl.DataFrame({"id": list("0123"), "prediction": ['["a","b"]'] * 3 + ["[]"], "outcome": outcomes})
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/db", {"task": "ranking"}) as agent:
        agent.ingest("churn", log)
        for row in agent.rows("churn", ALWAYS, where="outcome IS NOT NULL"):
            assert ids(agent, where=f"outcome = '{json.dumps(row['outcome'])}'") == [row["id"]]
        assert ids(agent, where="outcome = '[]'") == ids(agent, where="outcome LIKE '{_'") == ["0"]
        assert ids(agent, where="""outcome = '["a"]' AND prediction = '["a", "b"]'""") == ["1"]
        assert ids(agent, where="array_length(prediction) = 0") == ["3"]
        assert ids(agent, where="array_contains(outcome, prediction[1])") == ["2", "1"]


def test_a_time_is_written_as_for_since(stored):
    agent, log = stored
    expected = log.filter(pl.col("timestamp").is_between(START + timedelta(1), START + timedelta(1.5)))
    where = "timestamp BETWEEN '2026-03-03' AND '2026-03-03T14:00+02:00'"
    assert set(ids(agent, where=where, limit=ROWS)) == set(expected["id"])
    nights = log.filter(pl.col("timestamp").dt.hour() < 3)
    assert len(ids(agent, where="EXTRACT(hour FROM timestamp) < 3", limit=ROWS)) == nights.height


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("regoin = 'north'", "did you mean 'region'"),
        ('region = "north"', "single quotes"),
        ("id IN (SELECT id FROM read_csv('other.csv'))", "only the row itself"),
        ("id IN (FROM 'other.csv')", "only the row itself"),
        ("read_csv('other.csv') = 1", "no function of one row"),
        ("age > avg(age)", "no function of one row"),
        ("row_number() OVER () = 1", "no function of one row"),
        ("abs(age) OVER () = 1", "no function of one row"),
        ("age = ANY(spend)", "no function of one row"),
        ("unnest([1, 2]) = 1", "no function of one row"),
        ("trim((FROM 'other.csv')) = ''", "only the row itself"),
        ("repeat(repeat(region, 1000), 1000) = ''", "times as long"),
        ("lpad(region, age) = ''", "times as long"),
        ("printf('%999999999d', 1) = ''", "times as long"),
        ("replace(" * 9 + "region" + ", 'o', 'oooo')" * 9 + " = ''", "times as long"),
        ("age > 1; DROP TABLE predictions", "';' means nothing"),
        ("age > 1) OR (1 = 1", "brackets do not match"),
        ("age > 1 region", "no SQL expression"),
        ("region = 'north", "not closed"),
        ("age + 1", "neither true nor false"),
        ("(" * 40 + "vip" + ")" * 40, "nested over 32"),
        ("age + " * 2_000 + "1 > 0", "over 500 words"),
        ("nullif(" * 30 + "age" + ", 1)" * 30 + " > 0", "too deeply"),
        ("age" + " BETWEEN 1 AND 2" * 40, "too deeply"),
        ("CASE " * 30 + "age" + " WHEN 1 THEN 1 WHEN 2 THEN 2 END" * 30 + " = 1", "too deeply"),
    ],
    ids=lambda it: it[:20],
)
def test_a_bad_filter_is_refused_with_its_cause(stored, where, cause):
    with pytest.raises(UserError, match=cause):
        ids(stored[0], where=where)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            [
                *"()'\",*-/=<:~1a ",
                " IN ",
                " AS ",
                " FROM ",
                "EXTRACT",
                "--",
                " NOT ",
                *"[]",
                " CASE ",
                " THEN ",
                " END ",
                "if(",
                "lpad(",
                " AND ",
            ]
        )
    )
)
def test_any_text_is_an_expression_or_a_clear_error(pieces):
    try:
        found = parse("".join(pieces))
    except UserError:
        return
    assert set(found.expr.meta.root_names()) <= set(found.names)


@pytest.mark.parametrize("referenced", [True, False])
def test_unusual_rows_are_the_planted_ones_and_say_why(tmp_path, referenced):
    def widened(log):
        random = np.random.default_rng(len(log))
        return log.with_columns(
            bill=pl.col("age") * 2 + random.normal(0, 2, len(log)), amount=random.lognormal(0, 1, len(log))
        )

    model = with_reference(tmp_path, 10)
    widened(churn_log(6_000, 9, START - timedelta(7))).write_parquet(tmp_path / "reference.parquet")
    log = widened(churn_log(1_000, seed=3))
    log[10, "spend"], log[20, "region"], log[30, "age"] = -7.0, "mars", None
    log[40, "age"], log[40, "bill"] = 25.0, 110.0
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/db", model if referenced else None) as agent:
        agent.ingest("churn", log)
        if not referenced:
            agent.ingest("churn", widened(churn_log(6_000, 9, START - timedelta(7), prefix="old")))
        why = {row["id"]: row["unusual_because"] for row in agent.rows("churn", START, unusual=True, limit=8)}
    assert why["r10"].startswith("spend is -7.000 (usually -2.")
    assert why["r20"].startswith("region is 'mars' (new)")
    assert why["r30"].startswith("age is missing")
    assert "does not go with" in why["r40"]


@pytest.mark.long
def test_an_episode_has_its_own_rows_with_its_examples_first(tmp_path, database):
    log, late = churn_log(4_000), pl.col("timestamp") > START + timedelta(4)
    with open_agent(tmp_path, database, with_reference(tmp_path, 4_000)) as agent:
        agent.ingest("churn", log.with_columns(age=pl.col("age") + 30 * late))
        (episode,) = model_report(agent).drift.episodes
        found = agent.rows("churn", episode=episode.id, limit=4_000)
        assert [row["id"] for row in found[:20]] == episode.changes[0].examples
        assert {row["id"] for row in found} == set(log.filter(pl.col("timestamp") >= episode.onset)["id"])
        assert agent.rows("churn", episode=episode.id, limit=25) == found[:25]


def test_regression_has_the_largest_errors_first_and_leaves_shadows_out(tmp_path):
    log = churn_log(200).select("id", "timestamp", prediction="age", outcome=pl.col("age") + pl.col("spend"))
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/db", {"task": "regression"}) as agent:
        agent.ingest("churn", log)
        agent.ingest("churn", log.drop("outcome").with_columns(prediction=0), version="next", shadow=True)
        expected = log.top_k(3, by=(pl.col("prediction") - pl.col("outcome")).abs())["id"].to_list()
        assert ids(agent, wrong=True, limit=3) == expected
        assert ids(agent, wrong=True, where="shadow", limit=1) == log.top_k(1, by="outcome")["id"].to_list()


def test_the_command_keeps_text_as_text_in_every_format(command, tmp_path):
    log = churn_log(50).with_columns(note=pl.lit("=1+1 [red]\x1b[2J"))
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/db") as agent:
        agent.ingest("churn", log)
    asked = "rows", "--since", ALWAYS, "--limit", 2, "--where", "note LIKE '=%'"
    assert [row["id"] for row in json.loads(command(*asked, "--format", "json").out)] == ["r49", "r48"]
    sheet = list(csv.DictReader(io.StringIO(command(*asked, "--format", "csv").out)))
    assert sheet[0]["note"].startswith("'=1+1")
    shown = command(*asked).out
    assert "=1+1 [red]" in shown
    assert "\x1b" not in shown
    assert json.loads(command("rows", "--format", "json").out) == []
    assert "not both" in command("rows", "--wrong", "--unusual", status=2).err
