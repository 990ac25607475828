import csv
import json
import stat

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.config.schema import Model
from robust_agent.records.exported import Columns
from robust_agent.store import blocks
from tests.support.measurements import post_measurements
from tests.support.models import ALWAYS, BINARY, model_report, open_agent
from tests.upkeep.looking import assert_same_figures, day, days

RANDOM = np.random.default_rng(0)
LOG = days(0, 2, rows=60)
NUMBERS = LOG.drop("score").with_columns(prediction="age", outcome=pl.col("age") + pl.col("spend"))
CHANCES = {
    f"score_{name}": column for name, column in zip("abc", RANDOM.dirichlet([1, 1, 1], 120).T, strict=True)
}
CLASSES = LOG.drop("score", "prediction").with_columns(**CHANCES, outcome=RANDOM.choice(list("abc"), 120))
LABELS = CLASSES.with_columns(outcome=RANDOM.choice(["[]", "a;b", "c"], 120))
SWAPPED = {
    "columns": {"id": "request", "score": "prediction", "prediction": "label"},
    "time_format": "%d/%m/%Y",
}
CASES = {
    "binary": (BINARY, LOG.with_columns(shadow=pl.col("age") > 50, version=pl.lit("1.10"), latency=0.25)),
    "renamed": (
        BINARY | SWAPPED,
        LOG.rename({"id": "request", "score": "prediction", "prediction": "label"}),
    ),
    "regression": ({"task": "regression", "output_range": {"min": 0, "max": 99}}, NUMBERS),
    "multiclass": ({"task": "multiclass", "classes": list("abc")}, CLASSES),
    "multilabel": ({"task": "multilabel", "classes": list("abc"), "threshold": 0.4}, LABELS),
}


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_an_export_gives_the_same_report_and_serves_as_a_reference(tmp_path, sqlite, command, case):
    model, log = CASES[case]
    with open_agent(tmp_path, sqlite, model) as agent:
        assert agent.ingest("churn", log).accepted == 120
        report = model_report(agent)
    for file in ("rows.parquet", "rows.csv"):
        assert command("export", "--output", file).out == f"churn: 120 rows in {file}\n"
    for file in ("rows.parquet", "rows.csv"):
        with open_agent(tmp_path, sqlite, model | {"reference": file}, name=file[5:]) as agent:
            assert agent.ingest(file[5:], tmp_path / file).accepted == 120
            again = model_report(agent)
        assert_same_figures(again, report)
        assert again.references[0].rows == 120


def test_blocks_of_other_columns_and_types_make_one_table(tmp_path, database, command, monkeypatch):
    monkeypatch.setattr(blocks, "STEP_BYTES", 1)
    inputs = [
        {"size": 1, "code": 2**60, "id": "inner", "vector": [1.5, 2.5]},
        {"size": 2.5, "code": 0.5, "late": True},
        {"size": 3, "code": 7},
    ]
    with open_agent(tmp_path, database) as agent:
        for number, features in enumerate(inputs):
            record = {
                "id": f"00{number}",
                "timestamp": day(number),
                "prediction": "stay",
                "features": features,
            }
            agent.ingest("churn", pl.DataFrame([record]))
        agent.ingest("churn", pl.DataFrame({"id": ["001"], "outcome": ["leave"]}), outcomes=True)
    command("export", "--output", "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").to_dict(as_series=False) == {
        "id": ["000", "001", "002"],
        "timestamp": [day(0), day(1), day(2)],
        "prediction": ["stay"] * 3,
        "outcome": [None, "leave", None],
        "size": [1, 2.5, 3],
        "code": [str(2**60), "0.5", "7"],
        "in:id": ["inner", None, None],
        "vector": [[1.5, 2.5], None, None],
        "late": [None, True, None],
    }
    assert stat.S_IMODE((tmp_path / "rows.parquet").stat().st_mode) == 0o600
    command("export", "--since", day(1).isoformat(), "--until", day(2).isoformat(), "--output", "rows.csv")
    assert pl.read_csv(tmp_path / "rows.csv", infer_schema=False)["id"].to_list() == ["001"]


def test_text_is_no_formula_in_csv_unless_it_is_asked_for_verbatim(tmp_path, sqlite, command):
    def last_column():
        with (tmp_path / "rows.csv").open(newline="") as file:
            return [row[-1] for row in csv.reader(file)]

    texts = ["=1+1", "@SUM(A1)", "-2+3", "-2.5", "plain, or not"]
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", pl.DataFrame({"prediction": "stay", "=note": texts}))
    assert "4 cells got a leading apostrophe" in command("export", "--output", "rows.csv").err
    assert last_column() == ["'=note", "'=1+1", "'@SUM(A1)", "'-2+3", "-2.5", "plain, or not"]
    assert command("export", "--output", "rows.csv", "--verbatim").err == ""
    assert last_column() == ["=note", *texts]


@pytest.mark.parametrize(
    ("output", "error"),
    [("rows.db", ".parquet or .csv"), ("nowhere/rows.csv", "No such file"), ("rows.csv", "no rows")],
)
def test_a_failed_export_says_why_and_leaves_no_file(tmp_path, sqlite, command, output, error):
    open_agent(tmp_path, sqlite).close()
    assert error in command("export", "--output", output, status=2).err
    assert not [*tmp_path.glob("rows*"), *tmp_path.glob(".robust*")]


VALUES = st.sampled_from([None, True, 3, -(2**60), 0.5, "text", [1.5, 2.0]])


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from(["in:a", "in:b"]), VALUES), min_size=1, max_size=4))
def test_any_blocks_convert_to_one_schema_and_lose_no_value(inputs):
    fields = {"id": "r", "timestamp": 0, "prediction": "stay", "outcome": "stay"}
    frames = [pl.DataFrame([fields | some]) for some in inputs]
    columns = Columns(Model(task="binary"))
    for frame in frames:
        columns.see(frame)
    converted = pl.concat(columns.convert(frame, columns.names()) for frame in frames)
    for name in ("a", "b"):
        filled = converted[name].count() if name in converted else 0
        assert filled == sum(some.get(f"in:{name}") is not None for some in inputs)


def measure(agent, name, values):
    sent = pl.DataFrame({"id": list(values), "name": name, "value": list(values.values())})
    assert not post_measurements(agent, sent.write_json().encode()).rejected


@pytest.mark.long
@pytest.mark.parametrize("read_as_an_input", [False, True])
def test_the_standing_measurements_are_exported_and_listed(tmp_path, database, command, read_as_an_input):
    own = [{"name": "helpful", "measurement": "rating"}, {"name": "judged", "measurement": "score"}]
    model = BINARY | {"metrics": own + [{"name": "happy", "mean": "rating >= 4"}] * read_as_an_input}
    ids = LOG["id"].to_list()
    with open_agent(tmp_path, database, model) as agent:
        agent.ingest("churn", LOG.with_columns(Rating=pl.when(pl.int_range(120) < 10).then(5)))
        measure(agent, "rating", dict.fromkeys(ids[5:40], 2))
        model_report(agent)
        measure(agent, "rating", dict.fromkeys(ids[8:12], 1))
        measure(agent, "score", dict.fromkeys(ids[:50], 7))
        measure(agent, "seconds", dict.fromkeys(ids[30:], 30))
        report = model_report(agent)
    assert report.metrics["helpful"].value == pytest.approx((5 * 5 + 31 * 2 + 4) / 40)

    def listed(where):
        found = command("rows", "--since", ALWAYS, "--where", where, "--format", "json", "--limit", 200)
        return [(row["id"], row["rating"]) for row in reversed(json.loads(found.out))]

    def check_rows():
        assert listed("rating = 1") == [(id, 1) for id in ids[8:12]]
        assert listed("rating = 5") == [(id, 5) for id in ids[:5]]
        assert listed('seconds = 30 AND "in:score" = 7 AND rating > 0') == [(id, 2) for id in ids[30:40]]

    check_rows()
    for file in ("rows.parquet", "rows.csv"):
        command("export", "--output", file)
    assert ("measured:rating" in pl.read_parquet(tmp_path / "rows.parquet")) == read_as_an_input
    for file in ("rows.parquet", "rows.csv"):
        with open_agent(tmp_path, database, model | {"reference": file}, name=file[5:]) as agent:
            agent.ingest(file[5:], tmp_path / file)
            again = model_report(agent)
        assert_same_figures(again, report)
        assert set(again.drift.features) == {"age", "spend", "region"}
        check_rows()


@pytest.mark.long
@pytest.mark.parametrize("last_line", ["", "a line, cut short\n"])
def test_empty_answers_come_back_from_csv(tmp_path, sqlite, command, last_line):
    answers = ["", 'a "", b', " ", "two\nlines", '"']
    log = LOG.select("id", "timestamp", prediction=pl.Series(answers * 24))
    log = log.with_columns(outcome=pl.Series(["", None, " "] * 40))
    model = {"task": "freeform", "metrics": [{"name": "blank", "mean": "prediction = ''"}]}
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log)
        report, rows = model_report(agent), agent.rows("churn", ALWAYS, limit=200)
    command("export", "--output", "rows.csv")
    (path := tmp_path / "rows.csv").write_text(path.read_text() + last_line)
    with open_agent(tmp_path, sqlite, model, name="again") as agent:
        assert agent.ingest("again", path).accepted == 120
        assert_same_figures(model_report(agent), report)
        assert agent.rows("again", ALWAYS, limit=200) == rows
