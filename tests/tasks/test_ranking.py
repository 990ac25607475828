"""Rankings as people log them, held against trec_eval."""

import csv
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.config.schema import Model
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.records.clean import clean_outcomes, clean_predictions
from robust_agent.records.collected import decode_batch
from robust_agent.tasks import TASKS
from robust_agent.values.items import grades_in, read_items
from robust_agent.values.problems import Problems
from robust_collectors import Collector, assign, wrap
from tests.metrics.logs import ranked_rows
from tests.metrics.oracles import of_rankings
from tests.sections.trials import field
from tests.support import models

ALWAYS = ("--since", models.ALWAYS)
ITEMS = st.sampled_from(
    ["a", "b", "7", "10", 'say "hi"', '","', "\\", 'a",', ",", "é", "x y", "it's", "[]", "a:1"]
)


def read(cells, graded=False):
    column = cells if isinstance(cells, pl.Series) else pl.Series(cells, dtype=pl.String)
    problems = Problems(len(column))
    return read_items(column, problems, graded=graded).to_list(), problems.rejects()


def values(metrics):
    return {name: metrics[name]["value"] for name in TASKS["ranking"].headline}


def searches(count, seed=0, noise=1.0):
    """Lists of up to 8 numbered items, some short, empty or with a repeat; and their grades."""
    random, shown, grades = np.random.default_rng(seed), [], []
    for _ in range(count):
        items, merit = random.choice(500, 12, replace=False), random.normal(size=12)
        best = items[np.argsort(-merit - noise * random.normal(size=12))].tolist()
        shown.append(best[:8] if random.random() < 0.85 else [*best[:2], *best[:2]][: random.integers(5)])
        grades.append(
            {item: int(its) for item, its in zip(items.tolist(), merit * 1.5, strict=True) if its >= 1}
        )
    return shown, grades


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.tuples(st.lists(ITEMS, max_size=7), st.dictionaries(ITEMS, st.integers(0, 4)) | st.lists(ITEMS)),
        min_size=1,
    ),
    k=st.integers(1, 8),
)
def test_any_lists_measure_as_in_trec_eval(rows, k):
    task, (shown, grades) = TASKS["ranking"](k=k), zip(*rows, strict=True)
    expected = of_rankings(
        shown, [its if isinstance(its, dict) else dict.fromkeys(its, 1) for its in grades], k
    )
    found = measure(task, summarise(task, ranked_rows(task, shown, grades)), names=expected)
    assert {name: its.value for name, its in found.items()} == pytest.approx(expected)
    assert all(0 <= its.low <= its.value + 1e-12 <= its.high + 2e-12 <= 1.001 for its in found.values())


WORDS = st.text("01.e-+' a:,}[nT", max_size=4) | st.sampled_from(["True", "nan", "x" * 300, ":1.0,"])
GRADES = st.sampled_from([0, 1, 2, 2.0, 0.5, 10.0, 0.25, 1e-7, -1])


@settings(max_examples=150)
@given(
    items=st.lists(ITEMS | WORDS, max_size=3)
    | st.lists(st.integers(-9, 10**21), max_size=3)
    | st.dictionaries(WORDS, GRADES, max_size=3),
    spell=st.sampled_from([json.dumps, repr, lambda its: json.dumps(its, separators=(",", ":"))]),
)
def test_the_quick_reading_equals_the_thorough_one_and_stored_text_reads_as_itself(items, spell):
    (stored,), _ = read([spell(items)], graded=True)
    assert [stored] == read([f" {json.dumps(items)}"], graded=True)[0] == read([stored], graded=True)[0]


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "[3, 10, 2]",
            '["3","10","2"]',
            "['3', '10', '2']",
            "[ 3 10  2]",
            "['3' '10'\n '2']",
            "[ 3. 10.  2.]",
        ),
        *("3;10;2", "3|10|2", "3,10,2", "3 10 2", "{3,10,2}", "(3, 10, 2)", "[3.0, 10.0, 2.0, null]"),
        *("[[3, 10, 2]]", "array([ 3, 10,  2])", "[np.int64(3), np.int64(10), np.str_('2')]"),
        *('{"2": 0.1, "3": 0.9, "10": 0.5}', "[(3, 0.9), (10, 0.5), (2, 0.1)]"),
        '[{"id": 3, "score": 0.9}, {"id": 10, "score": 0.5}, {"id": 2}]',
    ],
)
def test_a_list_in_any_spelling(cell):
    assert read([cell]) == (['["3","10","2"]'], [])


@pytest.mark.parametrize(
    ("cell", "grades"),
    [
        ("{'a': 2, 'b': 0, 7: 1.0}", {"7": 1, "a": 2}),
        ('{"a": true, "b": null, "c": -1}', {"a": 1}),
        ('[{"key": "a", "value": 0.5}]', {"a": 0.5}),
        ("{'b', 'a'}", {"a": 1, "b": 1}),
        ("The Matrix", {"The Matrix": 1}),
        ("17.0", {"17": 1}),
        *((empty, {}) for empty in ("[]", "{}", "set()")),
    ],
)
def test_grades_in_any_spelling(cell, grades):
    assert {item: its for item, its in grades_in(read([cell], graded=True)[0][0]).items() if its} == grades


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[1 2 3 ... 7 8 9]", "`...`"),
        ('["a", "b', "cut short"),
        ('{"a": "good"}', "'good', which is not a number"),
        ("[[1, 2, 3], [4, 5, 6]]", "lists within a list"),
        (str(list(range(70_000))), "the limit is 65,536"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_no_list_of_items_is_set_aside(cell, cause):
    stored, (reject,) = read([cell], graded=True)
    assert stored == [None] and cause in reject.reason


def _as_map(rows, path):
    grades = pa.array([list(its.items()) for its in rows["outcome"]], pa.map_(pa.int64(), pa.int64()))
    pq.write_table(pa.table(rows | {"outcome": grades}), path)


def _as_struct(rows, path):
    grades = [{str(item): grade for item, grade in its.items()} for its in rows["outcome"]]
    pd.DataFrame(rows | {"outcome": grades}).to_parquet(path)


WRITERS = {
    "pandas.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "pandas.jsonl": lambda rows, path: pd.DataFrame(rows).to_json(path, orient="records", lines=True),
    "map.parquet": _as_map,
    "struct.parquet": _as_struct,
}


@pytest.mark.long
@pytest.mark.parametrize("name", WRITERS)
def test_compare_recognises_a_file(name, command, tmp_path):
    shown, grades = searches(150)
    WRITERS[name]({"prediction": shown, "outcome": grades}, tmp_path / name)
    found = command("compare", name, name, "--format", "json").model()["metrics"]
    assert values(found) == pytest.approx(of_rankings(shown, grades, 8))


def test_lists_that_start_empty_and_mix_numbers_with_texts(command, tmp_path):
    rows = [{"prediction": [], "outcome": []}] * 3000 + [{"prediction": [1, "b"], "outcome": ["1"]}] * 1000
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "robust-agent.yaml").write_text("models: {m: {task: ranking}}")
    command("ingest", "log.jsonl")
    assert command("report", *ALWAYS, "--format", "json").model()["metrics"]["mrr"]["value"] == 0.25


def test_the_collector_passes_lists_and_grades_whole():
    class Decoding(dict):
        def send(self, kind, body):
            self.setdefault(kind, []).append(decode_batch(body).frame)

    sent, model = Decoding(), Model(task="ranking")
    with Collector("m", transport=sent, leave_out=["email"]) as log:
        log.prediction({"email": "x"}, np.array([3, 1]))
        log.prediction(None, np.array([3]))
        log.prediction(None, [])
        log.predictions(None, np.array([[3, 1], [2, 4]]))
        wrap(lambda query: [("a", np.float32(0.9)), ("b", np.float32(0.2))], log)({"query": "q"})
        log.outcome("1", {np.int64(3): np.float32(2), 5: 1})
        log.outcome("2", {"a"})
        log.outcomes(["3", "4"], [[], {"a": 3}])
    shown = [
        its
        for frame in sent["predictions"]
        for its in clean_predictions(frame, model, now=0).rows["prediction"]
    ]
    assert list(map(json.loads, shown)) == [["3", "1"], ["3"], [], ["3", "1"], ["2", "4"], ["a", "b"]]
    relevant = [
        its for frame in sent["outcomes"] for its in clean_outcomes(frame, model, now=0).rows["outcome"]
    ]
    assert list(map(json.loads, relevant)) == [{"3": 2, "5": 1}, ["a"], [], {"a": 3}]


def write_log(path, shown, grades=None, start=1_700_000_000):
    rows = {"id": [f"{path.stem}{row}" for row in range(len(shown))], "prediction": shown}
    rows |= {"timestamp": start + 60 * np.arange(len(shown)), "side": np.resize(["l", "r"], len(shown))}
    pd.DataFrame(rows | ({"outcome": grades} if grades else {})).to_json(path, orient="records", lines=True)


@pytest.mark.long
def test_a_worse_order_raises_the_loss_alarm_and_one_list_for_all_shifts_the_outputs(command, tmp_path):
    write_log(tmp_path / "reference.jsonl", *searches(1500), start=1_690_000_000)
    shown, grades = searches(1500, seed=1)
    write_log(tmp_path / "reversed.jsonl", shown[:700] + [its[::-1] for its in shown[700:]], grades)
    write_log(tmp_path / "fallback.jsonl", [list(range(8))] * 300)
    (tmp_path / "robust-agent.yaml").write_text(
        "models: {m: {task: ranking, k: 5, reference: reference.jsonl}}"
    )
    command("ingest", "reversed.jsonl")
    drift = command("report", *ALWAYS, "--format", "json").model()["drift"]
    assert [change["kind"] for its in drift["episodes"] for change in its["changes"]] == ["loss"]
    assert not drift["outputs"]["prediction"]["shifted"]
    worst = json.loads(command("rows", *ALWAYS, "--wrong", "--format", "json").out)[0]
    assert not set(worst["prediction"][:5]) & set(worst["outcome"])
    compared = command("compare", "reference.jsonl", "fallback.jsonl", "--format", "json").model()
    assert compared["drift"]["outputs"]["prediction"]["shifted"]


def test_reviewers_grade_the_shown_items_without_seeing_their_order(command, tmp_path):
    shown, grades = searches(80)
    write_log(tmp_path / "r.jsonl", shown)
    (tmp_path / "robust-agent.yaml").write_text("models: {m: {task: ranking, k: 8}}")
    command("ingest", "r.jsonl")
    command("audit", "draw", *ALWAYS, "--size", 80, "--output", "audit.csv")
    lines = list(csv.DictReader((tmp_path / "audit.csv").read_text().splitlines()))
    for line in lines:
        row = int(line["id"][1:])
        assert line["items"] == "; ".join(sorted(set(map(str, shown[row]))))
        grades[row] = {item: grade for item, grade in grades[row].items() if item in shown[row]}
        line["outcome"] = "; ".join(f"{item}={grade}" for item, grade in grades[row].items()) or "none"
    both = [line | {"reviewer": name} for name in "ab" for line in lines]
    pl.DataFrame(both).write_csv(tmp_path / "filled.csv")
    command("audit", "record", "filled.csv")
    (audit,) = command("report", *ALWAYS, "--format", "json").model()["audits"]
    assert values(audit["metrics"]) == pytest.approx(of_rankings(shown, grades, 8))
    assert audit["agreement"]["agreement"]["value"] == 1
    assert audit["metrics"]["recall"].get("low") is None and audit["metrics"]["mrr"]["low"] > 0


@pytest.mark.parametrize("design", [field.RANDOMISED, field.SHADOW], ids=lambda its: its["design"])
def test_a_trial_finds_the_better_order(design, tmp_path):
    trial, count = field.Field(tmp_path, {"task": "ranking", "k": 5}), 600
    (worse, grades), (better, _) = searches(count, noise=3), searches(count, noise=0.3)
    rows = pl.DataFrame({"id": range(count), "unit": range(count), "outcome": list(map(json.dumps, grades))})
    rows = rows.with_columns(timestamp=field.day(0) // 10**6 + 1000 * pl.col("id"))
    in_v4 = pl.Series([assign(field.NAME, unit, field.HALVES) == "v4" for unit in range(count)])
    arms = [
        rows.with_columns(prediction=pl.Series(its), version=pl.lit(name))
        for name, its in (("v3", worse), ("v4", better))
    ]
    with trial.agent:
        trial.start(
            design | {"primary": {"metric": "ndcg"}, "guardrails": [{"metric": "hit_rate", "min": 0.5}]}
        )
        if design is field.SHADOW:
            trial.agent.ingest(
                "churn", pl.concat([arms[0], arms[1].with_columns(shadow=True)], how="diagonal")
            )
        else:
            trial.agent.ingest("churn", pl.concat([arms[0].filter(~in_v4), arms[1].filter(in_v4)]))
        found = trial.status()
        assert found.decision == "adopt" and found.arms[1].estimate.high <= 1
