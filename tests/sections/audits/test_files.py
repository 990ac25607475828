"""The reviewers' file, out and back."""

import csv
import json
import zipfile

import polars as pl
import pytest
import xlsxwriter

from robust_agent.core.errors import UserError
from tests.sections.audits.support import drawn, filled, flipped, recorded, unlabelled
from tests.support.models import churn_log

AWKWARD_IDS = ["007", "7", "1234567890123456789", "1234567890123456790", "=1+1", "MARCH1", "1.10", "plain"]
AS_SAVED = {"007": "7", "1.10": "1.1", "MARCH1": "01-Mar"} | dict.fromkeys(AWKWARD_IDS[2:4], "1,23457E+18")
FIRST_FIVE = pl.int_range(pl.len()) < 5


@pytest.fixture
def log():
    return churn_log(300)


@pytest.fixture
def agent(tmp_path, log):
    with unlabelled(tmp_path, log) as agent:
        yield agent


@pytest.fixture
def path(tmp_path, agent):
    drawn(agent, tmp_path / "audit.csv", size=60)
    return tmp_path / "audit.csv"


@pytest.fixture
def awkward(tmp_path):
    """The model is always right, so any answer that reaches the wrong row shows."""
    log = churn_log(8).with_columns(
        id=pl.Series(AWKWARD_IDS),
        prediction=pl.Series(["stay", "leave"] * 4),
        outcome=pl.Series(["stay", "leave"] * 4),
        reviewer=pl.lit("an input"),
        **{"=note": pl.Series(["=cmd()", "+x", "-x", "@x", "a;=1", "-1.5", "Zoë", 'a,\n"b"'])},
    )
    with unlabelled(tmp_path, log) as agent:
        yield agent, log


def test_the_file_is_blind_unless_asked(agent, path, tmp_path):
    rows = pl.read_csv(path)
    assert rows.columns == ["audit", "id", "age", "spend", "region", "outcome", "reviewer", "audit_row"]
    assert (rows.height, rows["id"].n_unique(), rows["outcome"].count()) == (60, 60, 0)
    drawn(agent, tmp_path / "open.csv", size=5, blind=False)
    assert {"prediction", "score"} < set(pl.read_csv(tmp_path / "open.csv").columns)


def test_a_file_is_never_overwritten_and_a_failed_draw_leaves_no_audit(command, path):
    before = path.read_bytes()
    assert "may hold reviewers' work" in command("audit", "draw", "--output", path, status=2).err
    assert (
        "No such file"
        in command("audit", "draw", "--since", "2026-01-01", "--output", "no/a.csv", status=2).err
    )
    assert (
        "no stored predictions"
        in command("audit", "draw", "--since", "1h", "--output", "a.csv", status=2).err
    )
    assert path.read_bytes() == before
    assert len(json.loads(command("audit", "status", "--format", "json").out)) == 1


def test_text_never_becomes_a_formula(awkward, tmp_path):
    agent, _ = awkward
    drawn(agent, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if cell.strip().startswith(("=", "+", "@", "-x"))} == set()
    assert {"a;'=1", "-1.5", "Zoë", 'a,\n"b"', "'=cmd()", "input_reviewer"} < cells
    drawn(agent, tmp_path / "a.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet and b'<formula1>"stay,leave"' in sheet
    assert sorted(pl.read_excel(tmp_path / "a.xlsx")["id"]) == sorted(AWKWARD_IDS)


@pytest.mark.parametrize("saved", ["filled.csv", "filled.xlsx"])
def test_ids_survive_a_spreadsheet(awkward, tmp_path, saved):
    agent, log = awkward
    drawn(agent, tmp_path / "a.csv")
    rows = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    rows = rows.with_columns(
        outcome=pl.col("id").str.strip_prefix("'").replace_strict(log["id"], log["outcome"])
    )
    if saved.endswith("csv"):
        rows.with_columns(pl.col("id").replace(AS_SAVED)).sort("id").write_csv(
            tmp_path / saved, separator=";"
        )
    else:
        with xlsxwriter.Workbook(
            tmp_path / saved, {"strings_to_numbers": True, "strings_to_formulas": False}
        ) as book:
            page = book.add_worksheet()
            for number, cells in enumerate([rows.columns, *rows.rows()]):
                page.write_row(number, 0, cells)
    report, file = recorded(agent, tmp_path / saved)
    assert (file.problems, report.labelled, report.metrics["accuracy"].value) == ([], 8, 1)


def test_without_row_numbers_a_changed_id_is_never_guessed(awkward, tmp_path):
    agent, _ = awkward
    drawn(agent, tmp_path / "a.csv")
    rows = pl.DataFrame({"audit": "audit-1", "id": ["7", "1.23457E+18", "1.1", "plain"], "outcome": "stay"})
    report, file = recorded(agent, tmp_path / "b.csv", rows)
    assert (report.labelled, [line for line, _ in file.problems]) == (2, [2, 3])


def test_repeats_corrections_and_old_files(agent, path, log, tmp_path):
    right = filled(path, log, "Zoë")
    wrong = flipped(right, FIRST_FIVE).head(40)
    report, file = recorded(agent, path, wrong)
    assert (file.new, report.labelled, report.unreviewed) == (40, 40, 20)
    corrected, file = recorded(
        agent, tmp_path / "later.csv", right.with_columns(reviewer=pl.lit(" zoe\u0308"))
    )
    assert (file.new, file.corrected, file.repeated, corrected.reviewers) == (20, 5, 35, {"Zoë": 60})
    report, file = recorded(agent, path)
    assert (file.outdated, report) == (5, corrected)


def test_ties_wait_for_a_majority_or_an_adjudicator(command, agent, path, log, tmp_path):
    right = filled(path, log)
    alone, _ = recorded(agent, path, right)
    report, _ = recorded(agent, tmp_path / "b.csv", flipped(filled(path, log, "B"), FIRST_FIVE))
    assert (report.labelled, report.tied, report.agreement.agreement.value) == (55, 5, pytest.approx(55 / 60))
    assert {one.id for one in report.disagreements} == set(right["id"][:5])
    widths = [found.high - found.low for found in (alone.metrics["accuracy"], report.metrics["accuracy"])]
    assert widths[1] > 1.2 * widths[0]
    assert recorded(agent, tmp_path / "c.csv", filled(path, log, "C").head(2))[0].tied == 3
    command("audit", "status", "--ties", "ties.csv")
    ties = filled(tmp_path / "ties.csv", log, "D")
    report, _ = recorded(agent, tmp_path / "ties.csv", ties, adjudicate=True)
    assert (ties.height, report.tied, report.metrics) == (3, 0, alone.metrics)
    assert report.reviewers == {"A": 60, "B": 60, "C": 2}


def test_bad_lines_are_named_and_the_rest_recorded(command, path, log):
    rows = filled(path, log).head(4)
    rows = rows.with_columns(
        id=rows["id"].scatter(1, "stranger"), outcome=rows["outcome"].scatter(0, "maybe")
    )
    pl.concat([rows, flipped(rows[3], True)]).write_csv(path)
    result = command("audit", "record", path)
    assert "2 new" in result.out  # An answer that is no class counts, as an error.
    for problem in (
        "line 2: column 'outcome': 'maybe' is not one of",
        "line 3: the id 'stranger'",
        "different answers",
    ):
        assert problem in result.err


def test_files_that_are_no_audit_are_refused(agent, tmp_path):
    with pytest.raises(UserError, match="needs one column named 'audit'"):
        recorded(agent, tmp_path / "a.csv", pl.DataFrame({"id": ["r1"], "outcome": ["stay"]}))
    with pytest.raises(UserError, match="no audit is named 'audit-9'"):
        recorded(
            agent, tmp_path / "a.csv", pl.DataFrame({"audit": "audit-9", "id": ["r1"], "outcome": "stay"})
        )


def test_unnamed_reviewers_do_not_overwrite_each_other(agent, path, log, tmp_path):
    rows = filled(path, log, "")
    recorded(agent, tmp_path / "first.csv", rows)
    report, _ = recorded(agent, tmp_path / "second.csv", flipped(rows, FIRST_FIVE))
    assert (report.reviewers, report.tied) == ({"first": 60, "second": 60}, 5)
