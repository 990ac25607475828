import gzip
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.bodies import few_json_records
from robust_agent.records.frames import from_records

RECORDS = [{"id": "007", "outcome": "no: é", "spend": 0.125}, {"id": "b", "outcome": None, "spend": 12.5}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}
SAVED = {
    "lines": LINES,
    "gzip": gzip.compress(LINES.encode()),
    "Windows": "\ufeff" + LINES.replace("\n", "\r\n"),
    "CR": LINES.replace("\n", "\r"),
    "blank lines": "\n" + LINES.replace("\n", "\n  \n"),
    "commas after lines": LINES.replace("\n", ",\n"),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "array of lines": "[\n" + LINES.replace("\n", ",\n") + "]",
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped": json.dumps({"count": 2, "records": RECORDS}, indent=1),
    "wrapped lines": '{"records": [\n' + ",\n".join(map(json.dumps, RECORDS)) + "\n]}",
    "columns": json.dumps(COLUMNS),
    "pandas columns": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "pandas split": json.dumps({"columns": list(COLUMNS), "data": [list(r.values()) for r in RECORDS]}),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_layout_gives_the_same_rows(read, small_blocks, form):
    rows, _, broken = read(SAVED[form])
    assert ([{"outcome": None} | row for row in rows], broken) == (RECORDS, {})


def test_one_record_of_lists_is_not_a_table():
    record = {"prediction": ["a", "b"], "outcome": ["a", "c"]}
    assert few_json_records(json.dumps(record).encode(), lines=False) == [record]


def test_bad_lines_are_named_and_the_good_rows_go_in(read):
    rows, lines, broken = read(
        'nd": 1}\n{"id": "a"}\n\n{"id": oops}\n7\n{"id": "\\ud800"}\n{"id": "b"}\n{"id": "c'
    )
    assert (rows, lines, list(broken)) == ([{"id": "a"}, {"id": "b"}], [2, 7], [1, 4, 5, 6, 8])
    assert broken[4] == "not valid JSON: Expecting value at column 8"


def test_a_log_cut_inside_a_character_loses_only_that_line(read):
    rows, _, broken = read('{"id": "é"}\n{"id": "é'.encode()[:-1])
    assert (rows, list(broken)) == ([{"id": "é"}], [2])


def test_an_array_knows_its_lines_and_where_it_was_cut(read, small_blocks):
    content = json.dumps([{"id": str(number)} for number in range(20)], indent=1)
    rows, lines, broken = read(content[:-10])
    assert (len(rows), lines, broken) == (19, list(range(2, 59, 3)), {59: "the JSON is cut short here"})


def test_a_fault_inside_an_array_names_its_line(read):
    with pytest.raises(UserError, match="data: line 3 is not valid JSON"):
        read('[\n{"id": 1},\n{"id": oops},\n{"id": 3}\n]')


def test_a_name_that_first_appears_late_is_not_lost(read):
    rows = read(
        '{"id": "a:b", "score": null}\n{"id": "a", "score": 0.5}\n' * 2000 + '{"id": "z", "late": 1}\n'
    ).rows
    assert float(rows[-1]["late"]) == 1


@pytest.mark.parametrize("lines", [True, False])
def test_bodies_keep_nan_and_long_ids(lines):
    body = b'{"id": 123456789012345678901234567, "a": NaN, "b": -Infinity}'
    (record,) = few_json_records(body, lines=lines)
    assert (record["id"], math.isnan(record["a"]), record["b"]) == (
        123456789012345678901234567,
        True,
        -math.inf,
    )


@pytest.mark.parametrize(
    ("body", "message"), [(b"", "not valid JSON"), (b"[{},\n{]", "line 2"), (b'["\xe9"]', "UTF-8")]
)
def test_a_broken_body_is_refused(body, message):
    with pytest.raises(UserError, match=message):
        few_json_records(body, lines=False)


@pytest.mark.parametrize(
    "before", ["", '{"id": 1}\n', '{"id": 1}\n' * 10_000], ids=["alone", "early", "late"]
)
def test_deep_nesting_is_refused(read, before):
    deep = before + '{"id": ' + "[" * 200_000 + "]" * 200_000 + "}"
    with pytest.raises(LimitError, match="nested"):
        read(deep)
    with pytest.raises(LimitError, match="nested"):
        few_json_records(deep.encode(), lines=bool(before))


VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.sampled_from([1, 2**53 + 1, 2**70, 0.5, "a:b", '":null', "1", "", [], [0.5], ["a:"]]),
)
FLAT = st.dictionaries(st.sampled_from(["id", "score", "age"]), VALUES, min_size=1)


@settings(max_examples=60)
@given(st.lists(FLAT | st.fixed_dictionaries({"id": VALUES, "features": FLAT}), min_size=2, max_size=4))
def test_polars_reads_lines_as_the_slow_path_does(read, records):
    def filled(rows):
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    rows = read("".join(json.dumps(record) + "\n" for record in records)).rows
    assert filled(rows) == filled(from_records(records)[0].to_dicts())
