import math
from datetime import date, timedelta
from decimal import Decimal

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from robust_agent.config.schema import Features, Model
from robust_agent.records.clean import clean_outcomes, clean_predictions
from robust_agent.records.features import infer_features
from robust_agent.records.frames import from_records
from robust_agent.records.observe import outcome_text, to_rows
from robust_agent.values import limits
from robust_agent.values.columns import PREDICTION_COLUMNS, RECORD_FIELDS
from tests.records.helpers import BINARY, MULTICLASS, MULTILABEL, NOW, REGRESSION, clean, column, inputs


def classifier(*classes):
    return Model(task="multiclass", classes=classes)


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["007", "7", " 7 ", "17.0", "1.10"], ["007", "7", "7", "17", "1.10"]),
        ([17, 9007199254740993123], ["17", "9007199254740993123"]),
        ([17.0, 1e15], ["17", "1000000000000000"]),
        ([Decimal("9007199254740993123")], ["9007199254740993123"]),
        (["", None], ["row-0000000000", "row-0000000001"]),
    ],
)
def test_ids(written, ids):
    assert column("id", written) == ids


def test_ids_of_mixed_types_stay_exact():
    ids = [17, "17", 17.0, 9007199254740993123, 2**70, "007"]
    rows = clean([{"id": value, "prediction": 1} for value in ids]).rows
    assert rows["id"].to_list() == ["17", "17", "17", "9007199254740993123", str(2**70), "007"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (9.007199254740993e18, "lost digits"),
        ("9.0072E+18", "lost digits"),
        ("a\0b", "NUL"),
        ("x" * 513, "limit"),
    ],
)
def test_ids_that_cannot_join_are_rejected(written, cause):
    [reason] = column("id", [written])
    assert cause in reason and "column 'id'" in reason and len(reason) < 200


def test_defaults_fill_only_rows_without_their_own():
    frame = pl.DataFrame({"prediction": [1, 2], "version": ["1.10", None], "shadow": ["FALSE", None]})
    rows = clean_predictions(
        frame, REGRESSION, now=NOW, version="v2", shadow=True, id_prefix="f", first_row=9
    ).rows
    assert rows.select("id", "version", "shadow", "timestamp", "dated").rows() == [
        ("f-0000000009", "1.10", False, NOW, False),
        ("f-0000000010", "v2", True, NOW, False),
    ]


def test_outcome_id_is_null_where_it_is_the_id():
    rows = clean({"id": [1, 2], "outcome_id": ["1", "9"], "prediction": [1, 1]}).rows
    assert rows["outcome_id"].to_list() == [None, "9"]


@pytest.mark.parametrize(
    ("classes", "written", "read"),
    [
        (("0", "1"), ["1", "1.0", " 1 ", "TRUE", "0.00"], ["1", "1", "1", "1", "0"]),
        (("0", "1"), [1.0, 0.0], ["1", "0"]),
        (("0.0", "1.0"), [1, 0], ["1.0", "0.0"]),
        (("false", "True"), ["true", "True", "TRUE"], ["True"] * 3),
        (("false", "true"), [True, False], ["true", "false"]),
        (("01", "1"), ["01", "1", "1.0"], ["01", "1", "1"]),
        (("no", "yes"), ["no", "Yes"], ["no", "yes"]),
        (("NA", "None"), ["NA", "None"], ["NA", "None"]),
        (("a", "A"), ["a", "A"], ["a", "A"]),
    ],
)
def test_classes(classes, written, read):
    assert column("prediction", written, classifier(*classes)) == read


def test_letter_case_is_not_guessed_between_two_classes():
    assert "not one of the classes" in column("outcome", ["ab"], classifier("Ab", "aB"))[0]
    assert "not one of the classes" in column("outcome", ["10"], classifier("1", "2"))[0]


@pytest.mark.parametrize("model", [BINARY, MULTILABEL, REGRESSION])
@pytest.mark.parametrize("written", [[None], [math.nan], ["", " ", "NaN", "NULL", "NA"]])
def test_an_empty_outcome_is_no_label(model, written):
    assert column("outcome", written, model) == [None] * len(written)


def test_an_undeclared_outcome_is_named_and_kept():
    cleaned = clean({"prediction": ["stay"] * 3, "outcome": ["stay", "gone", "leav"]}, BINARY)
    assert (cleaned.rows["outcome"].to_list(), cleaned.rejects) == (["stay", "gone", "leav"], [])
    gone, typo = (stray.reason for stray in cleaned.strays)
    assert "'gone' is not one of the classes (stay, leave)" in gone and "`outcomes.out_of_scope`" in gone
    assert "did you mean 'leave'?" in typo


def test_outcome_records():
    frame = pl.DataFrame({"ID": ["007", "8", "9", None], "churned": ["Leave", None, "gone", "stay"]})
    cleaned = clean_outcomes(frame, replace(BINARY, columns={"outcome": "churned"}), now=NOW)
    assert cleaned.rows.to_dicts() == [
        {"id": "007", "outcome": "leave", "timestamp": NOW, "dated": False, "row": 0},
        {"id": "9", "outcome": "gone", "timestamp": NOW, "dated": False, "row": 2},
    ]
    assert [its.row for its in (*cleaned.strays, *cleaned.rejects)] == [2, 3]
    assert "columns: {outcome: NAME}" in clean_outcomes(frame, BINARY, now=NOW).rejects[0].reason


def test_label_lists():
    written = [
        '["c", "a"]',
        "['a', 'c']",
        "['a' 'c']",
        "a;c",
        "c|a",
        "A, c",
        "{a,c}",
        "[1, 0, 1]",
        "[1 0 1]",
        "a,c,a",
    ]
    assert column("outcome", written, MULTILABEL) == ['["a","c"]'] * len(written)
    assert column("outcome", [[], ["b"], None], MULTILABEL) == ["[]", '["b"]', None]
    assert "has the label 'z'" in column("outcome", ["a;z"], MULTILABEL)[0]


def test_equal_numbers_have_equal_text():
    assert column("prediction", ["2", "2.00", "2e0", "-0"]) == ["2.0", "2.0", "2.0", "0.0"]
    assert outcome_text(REGRESSION, "2") == "2.0"
    assert outcome_text(MULTILABEL, ("c", "a")) == '["a","c"]'
    assert "not a finite number" in column("prediction", [math.inf])[0]


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        (["0,5", "1.234,5", "1.234", "1,234"], [0.5, 1234.5, 1234, 1.234]),
        (["1,234.5", "1,234", "1.234", "12,34,567"], [1234.5, 1234, 1.234, 1234567]),
        (["1 234,5", "1'234.5", "1\u202f234"], [1234.5, 1234.5, 1234]),
        (["$1,200.50", "8.3%", "−2", "(3.5)", " 4 ", "-$5"], [1200.5, 0.083, -2, -3.5, 4, -5]),
    ],
)
def test_formatted_numbers(written, numbers):
    assert [float(text) for text in column("prediction", written)] == numbers


def test_numbers_that_cannot_be_told():
    first, second, third = column("prediction", ["1,234", "1,2,3", "1$2"])
    assert "'1,234' is ambiguous" in first and "not a number" in second and "not a number" in third


def test_scores_outside_0_to_1_suggest_logits():
    one, reason = column("score", [1.0000001, -2.5], BINARY)
    assert one == 1 and "'-2.5'" in reason and "`scores: logits`" in reason
    assert column("score", [-2.5], BINARY, scores="logits") == [-2.5]


@pytest.mark.parametrize(
    "record",
    [{"score": 0.75}, {"scores": {"leave": 0.75}}, {"scores": {"stay": 0.25}}, {"scores": [0.25, 0.75]}],
)
def test_binary_scores(record):
    assert clean([record], BINARY, threshold=0.75).rows.select("score", "prediction").row(0) == (
        0.75,
        "leave",
    )
    assert "`threshold`" in clean([record], BINARY).rejects[0].reason


def test_the_positive_class_may_come_first():
    rows = clean({"score": [0.9, 0.1]}, BINARY, positive="stay", threshold=0.5).rows
    assert rows["prediction"].to_list() == ["stay", "leave"]


def test_class_scores_in_every_shape():
    scores = {"a": 0.25, "b": 0.625, "c": 0.125}
    flat = {"score_a": 0.25, "Score_B": 0.625, "p_c": 0.125, "score_x": 7}
    records = [{"scores": scores}, {"scores": list(scores.values())}, flat]
    rows = clean(records, MULTICLASS, columns={"score_c": "p_c"}).rows
    assert rows["prediction"].to_list() == ["b"] * 3
    assert to_rows(rows, MULTICLASS).scores.tolist() == [list(scores.values())] * 3
    assert rows["in:score_x"].to_list() == [None, None, 7]
    assert clean(records[:2], MULTILABEL, threshold=0.25).rows["prediction"].to_list() == ['["a","b"]'] * 2


@pytest.mark.parametrize("model", [BINARY, REGRESSION])
def test_score_columns_are_inputs_in_other_tasks(model):
    rows = clean({"error": ["x"], "score_leave": [7.0]}, model).rows
    assert rows["in:score_leave"].to_list() == [7.0]


def test_only_a_failed_call_needs_no_prediction():
    cleaned = clean([{"error": "timeout"}, {"error": False}, {"error": ""}], BINARY)
    assert cleaned.rows.select("prediction", "error").rows() == [(None, "timeout")]
    assert [reject.row for reject in cleaned.rejects] == [1, 2]


def test_headers_as_people_save_them():
    saved = {
        "Unnamed: 0": ["0"],
        " ID ": ["1"],
        "Outcome ID": ["2"],
        "PREDICTION": ["3"],
        "Age ": ["4"],
        "Unit": ["kg"],
    }
    rows = clean(saved, features=Features(("age",), ("Unit",))).rows
    assert rows.select("id", "outcome_id", "prediction", "unit").row(0) == ("1", "2", "3.0", None)
    assert rows.select("^in:.*$").to_dicts() == [{"in:age": 4, "in:Unit": "kg"}]


def test_a_mapped_column_does_not_shut_out_the_standard_name():
    rows = clean([{"y": 1}, {"prediction": 2}], columns={"prediction": "y"}).rows
    assert rows["prediction"].to_list() == ["1.0", "2.0"]
    rows = clean([{"y": 1, "prediction": 2}], columns={"prediction": "y"}).rows
    assert rows.select("prediction", "in:prediction").row(0) == ("1.0", 2)


def test_nested_inputs_clash_with_no_field():
    record = {"id": "a", "prediction": 1, "features": {"id": 5, "error": "none of it"}}
    for data in (
        [record],
        pl.DataFrame([record]),
        {**record, "features": '{"id": 5, "error": "none of it"}'},
    ):
        assert clean(data).rows.select("id", "error", "in:id", "in:error").row(0) == (
            "a",
            None,
            5,
            "none of it",
        )


def test_unstorable_characters_never_pass():
    record = {
        "prediction": 1,
        "id": "\ud800",
        "version": "a\0",
        "error": "\0\udfff",
        "x\0\ud800": "\0",
        "y": ["\ud800"],
    }
    rows = clean([record]).rows
    assert rows.select("id", "version", "error").row(0) == ("\ufffd", "a\ufffd", "\ufffd\ufffd")
    assert "in:x\ufffd\ufffd" in rows.columns
    assert "\0" not in column("outcome", ["\0"])[0]


@pytest.mark.parametrize(
    "value", ["x" * (limits.MAX_TEXT_BYTES + 1), [0.5] * (limits.MAX_VECTOR_WIDTH + 1)], ids=len
)
def test_inputs_past_a_limit(value):
    cleaned = clean([{"prediction": 1}, {"prediction": 1, "x": value}])
    assert [(reject.row, "limit" in reject.reason) for reject in cleaned.rejects] == [(1, True)]


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=2)
)
LIKELY = st.sampled_from(
    ["a", "stay", "1,5", "2026-01-01", "[1]", "{}", 0.5, 1, 2**64, [0.2, 0.3, 0.5], {"a": 1}]
)
VALUES = st.recursive(
    SCALARS | LIKELY | st.dates() | st.datetimes(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abx"), inner, max_size=2),
    max_leaves=3,
)
RECORDS = st.dictionaries(
    st.sampled_from([*RECORD_FIELDS, "x", "X", "v", "score_a", "", "^.*$"]), VALUES, max_size=4
)


def check_accounted_for(frame, model):
    cleaned = clean_predictions(frame, model, now=NOW)
    assert sorted([*cleaned.rows["row"], *(reject.row for reject in cleaned.rejects)]) == list(
        range(frame.height)
    )
    assert cleaned.rows.select(PREDICTION_COLUMNS.names()).schema == PREDICTION_COLUMNS
    assert not np.isinf(to_rows(cleaned.rows, model).predicted).any()
    for features in (Features(("x",), ("X",), ("v",)), infer_features(cleaned.rows)):
        inputs(cleaned.rows, features, model)
    assert clean_outcomes(frame, model, now=NOW).rows["outcome"].null_count() == 0


@settings(max_examples=80)
@given(
    records=st.lists(RECORDS.map(lambda record: {"error": "e"} | record), max_size=4),
    model=st.sampled_from([BINARY, MULTICLASS, MULTILABEL, REGRESSION]),
    features=st.sampled_from([None, Features(("x",), ("X",), ("v",))]),
)
def test_any_record_is_kept_or_rejected(records, model, features):
    frame = from_records(records)[0]
    assert frame.height == len(records)
    check_accounted_for(frame, replace(model, features=features, timezone="Europe/Paris"))


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([b"\xff", None]),
        pl.Series([[b"a"], None]),
        pl.Series([timedelta(1), None]),
        pl.Series([date(2026, 1, 1), None]),
        pl.Series([{"a": [1]}, None]),
        pl.Series(["a", None], dtype=pl.Categorical),
        pl.Series([[1.0, 2.0], None], dtype=pl.Array(pl.Float32, 2)),
        pl.Series([2**64 - 1, None], dtype=pl.UInt64),
        pl.Series([Decimal("1.5"), None]),
        pl.Series([None, None]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_any_column_type_in_any_field(values):
    for field in (*RECORD_FIELDS, "x", "v"):
        check_accounted_for(pl.DataFrame({"error": ["e", "e"], field: values}), BINARY)


@pytest.mark.parametrize("errors", [[0.5, -1.0, None], ["0.5", "2", None], [-1, 2, 0], [1, 2, 0]])
def test_residuals_named_error_are_not_failed_calls(errors):
    rows = clean({"prediction": [3, 7, 5], "outcome": [4, 5, 5], "error": errors}).rows
    assert rows["error"].count() == 0 and rows["in:error"].count() >= 2


@pytest.mark.parametrize("errors", [[503, 0, -1], [503.0, math.nan, 500.0], ["0.5", None, "timeout"]])
def test_error_codes_are_failed_calls(errors):
    rows = clean({"prediction": [3, 7, 5], "outcome": [4, 5, 5], "error": errors}).rows
    assert rows["error"].is_not_null().to_list() == [True, False, True]


def test_an_accent_is_the_same_in_one_character_or_two():
    assert column("prediction", ["cafe\u0301"], MULTICLASS, classes=("caf\u00e9", "tea")) == ["caf\u00e9"]


def test_only_a_reference_may_lack_answers_and_only_altogether():
    def kept(columns, as_reference=True):
        model = replace(BINARY, features=Features(numeric=("age",)))
        return clean_predictions(pl.DataFrame(columns), model, now=NOW, as_reference=as_reference).rows.height

    training_set = {"age": [30, 40], "outcome": ["stay", "leave"]}
    assert kept(training_set) == 2
    assert kept(training_set, as_reference=False) == 0
    assert kept(training_set | {"prediction": ["stay", None]}) == 1
    assert kept(training_set | {"score": [0.1, 0.9]}) == 0
    assert kept({"height": [1, 2]}) == 0


def test_binary_scores_may_be_single_or_in_pairs_within_one_batch():
    scores = [0.4, [0.3, 0.7], None, [0.1, 0.2, 0.7]]
    cleaned = clean([{"prediction": "stay", "score": score} for score in scores], BINARY)
    assert cleaned.rows["score"].to_list() == [0.4, 0.7, None]
    assert "a list of 2 numbers" in cleaned.rejects[0].reason


def test_a_latency_may_be_a_timedelta_as_the_collector_sends_it():
    sent = [timedelta(milliseconds=20), timedelta(minutes=2), timedelta(0), 0.5]
    latencies = msgspec.msgpack.decode(msgspec.msgpack.encode(sent))
    rows = clean([{"prediction": 1, "latency": latency} for latency in latencies]).rows
    assert rows["latency"].to_list() == [0.02, 120, 0, 0.5]
