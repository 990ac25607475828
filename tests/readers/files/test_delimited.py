import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files import text

CLEAN = "id,outcome,spend,plan\n007,no,0.125,NA\n9007199254740993123,yes,1250.5,\n3,no,12,plüs\n"
ROWS = [
    {"id": "007", "outcome": "no", "spend": "0.125", "plan": "NA"},
    {"id": "9007199254740993123", "outcome": "yes", "spend": "1250.5", "plan": None},
    {"id": "3", "outcome": "no", "spend": "12", "plan": "plüs"},
]
HEADER, *BODY = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "space after separators": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padded and quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "padded names": CLEAN.replace("id,outcome,", "id ,outcome ,"),
    "title": "Outcomes, January\n\n" + CLEAN,
    "title from a spreadsheet": "Outcomes,,,\nExported:,2026-01-31,,\n,,,\n" + CLEAN,
    "group names": "Label,,Inputs,\n" + CLEAN,
    "title above semicolons": "Outcomes, January\nNorth, South\n" + SEMICOLONS.replace(".", ","),
    "empty rows": "\n".join([HEADER, "", BODY[0], "  ", BODY[1], ",,,", BODY[2], ",,,,,", "", ""]),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after rows": HEADER + "\n" + "".join(f"{line},\n" for line in BODY),
    "separator after header": CLEAN.replace("plan\n", "plan,\n"),
    "pandas index": f",{HEADER}\n" + "".join(f"{row},{line}\n" for row, line in enumerate(BODY)),
    "repeated header": "\n".join([HEADER, BODY[0], "\ufeff" + HEADER, *BODY[1:], HEADER]),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1250", "1\u00a0250"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, form):
    rows, _, broken = read(SAVED[form])
    assert (rows, broken) == (ROWS, {})


@pytest.mark.parametrize("above", ["", "Labels\n", "Labels,,\n,,\n", "By:,Ops,\n"])
def test_the_header_is_found_without_known_names(read, above):
    assert read(above + "order,label,note\na1,yes,\na2,no,late\n").rows[0] == {
        "order": "a1",
        "label": "yes",
        "note": None,
    }


def test_bad_lines_are_named_and_the_good_rows_go_in(read):
    rows, lines, broken = read(
        'Title\nid,outcome,note\n1,no,"two\nlines"\n2,no\n\n3,no,a,b\n'
        '4,no,"open\n5,no,fine\n6,yes,5" tall\n7,y'
    )
    assert [(row["id"], row["note"]) for row in rows] == [
        ("1", "two\nlines"),
        ("5", "fine"),
        ("6", '5" tall'),
    ]
    assert lines == [3, 9, 10]
    assert list(broken) == [5, 7, 8, 11]
    assert "3 cells but this row has 2" in broken[5]
    assert "this row has 4" in broken[7]
    assert "quote" in broken[8]


def test_a_short_row_and_a_long_one_do_not_cancel(read):
    assert list(read("id,outcome\n1,a\n2\n3,b,c\n4,d\n5,e\n").broken) == [3, 4]


def test_a_spare_separator_is_refused_only_where_cells_may_have_shifted(read):
    assert read("id,spend,note\n1,2,x\n2,2,y\n3,2,z,\n").broken == {}
    assert list(read("id,spend,note\n1,2,x\n2,2,\n3,2,5,\n").broken) == [4]


def test_a_row_of_totals_is_no_prediction(read):
    rows, _, broken = read("id,prediction\na,1\nb,2\nTotal,3\n")
    assert (len(rows), broken) == (2, {4: "a row of totals, not a record"})
    assert read("series,prediction\ntotal,3\nnorth,1\ntotal,4\n").broken == {}


def test_values_without_a_name_are_kept(read):
    assert read("id,,outcome\n1,x,no\n").rows == [{"id": "1", "column_2": "x", "outcome": "no"}]


def test_names_that_look_like_patterns_or_compressed_data(read):
    assert read("x^,*,^a.*$\nx^,2,3\n").rows == [{"x^": "x^", "*": "2", "^a.*$": "3"}]


def test_only_a_header_gives_no_rows(read):
    assert read("id,outcome\n") == ([], [], {})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id;a;b\n1;0,5;1,234\n", {"id": "1", "a": "0.5", "b": "1.234"}),
        ("id;a\n1;1.234\n2;0,5\n3;1,5\n", {"id": "1", "a": "1234"}),
        ("id;a\n1;1.234\n", {"id": "1", "a": "1.234"}),
        ("id;a;note\n1,5;0,5;yes, 1.5\n", {"id": "1,5", "a": "0.5", "note": "yes, 1.5"}),
        ("id\toutcome\tscore_1\n1\t1,2\t0.5\n", {"id": "1", "outcome": "1,2", "score_1": "0.5"}),
        ("id\toutcome\n1\t1,2\n2\t1,2,3\n3\t2,3\n", {"id": "1", "outcome": "1,2"}),
    ],
)
def test_decimal_commas_are_read_only_where_plain(read, content, expected):
    assert read(content).rows[0] == expected


def test_decimal_commas_are_remembered_through_a_long_file(read, small_blocks):
    rows = read("id;spend\n1;0,5\n" + "2;1,234\n" * 30 + "3;1.000\n" * 30).rows
    assert {row["spend"] for row in rows} == {"0.5", "1.234", "1000"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n ,, \n", "it is empty"),
        (CLEAN.encode("cp1252"), "not UTF-8 text; save it again as UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("id,outcome\n1,no\n".encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-10], "gzip data is damaged or cut short"),
        (b"\xd0\xcf\x11\xe0\xa1", "save it as xlsx or CSV"),
        ("a1,2026-01-05,no,0.25\na2,2026-01-06,yes,0.75\n", "add a row of column names"),
        ("id,score,score\n1,2,3\n", "more than one column is named 'score'"),
        (
            "id,outcome\n1,no\noutcome,id\nno,2\n",
            "line 3 repeats the header with the columns in another order",
        ),
        (
            "id;spend\n1;12\n2;1,234\n",
            "line 3, column 'spend': '1,234' may hold a decimal mark or a thousands",
        ),
        ("id;a;b\n1;0,5;1.234\n", "column 'b': '1.234' may hold"),
        ("id,outcome\n1,a\n2,b\n" + 'a","b\n' * 500, "quotes do not pair up"),
    ],
    ids=lambda value: "",
)
def test_an_unreadable_file_is_named_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=f"sample.csv: .*{message}"):
        read(content, "sample.csv")


def test_too_long_a_line(read, small_blocks, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 200)
    with pytest.raises(LimitError, match="line 3 is longer"):
        read("id,outcome\n1,no\n2," + "x" * 300)


def test_too_many_columns(read):
    with pytest.raises(LimitError, match="more columns than the limit of 20,000"):
        read(",".join(f"c{place}" for place in range(20_001)) + "\n")


CELL = st.text('ab,;" \né\u2028', max_size=6)


@settings(max_examples=60)
@given(
    st.lists(st.lists(CELL, min_size=1, max_size=3), max_size=12),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back_with_its_lines(read, small_blocks, tails, quoting, separator):
    out, expected, lines, broken = io.StringIO(), [], [], []
    writer = csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow(["id", "outcome", "note"])
    for number, tail in enumerate([["x", ""], ["y", "z"], *tails]):
        line = out.getvalue().count("\n") + 1
        if len(tail) == 2:
            expected.append({"id": str(number), "outcome": tail[0] or None, "note": tail[1] or None})
            lines.append(line)
        else:
            broken.append(line)
            tail = [cell + "!" for cell in tail]
        writer.writerow([number, *tail])
    result = read(out.getvalue())
    assert (result.rows, result.lines, list(result.broken)) == (expected, lines, broken)
