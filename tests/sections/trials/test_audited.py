from functools import partial

import polars as pl
import pytest

from robust_agent.sections.audits import draw
from tests.sections.trials.field import RANDOMISED, SHADOW, served
from tests.support.models import BINARY, START

ON_AUDITS = {"labels": "audit", "planned_units": 400}


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(draw, "draw", partial(draw.draw, seed=0))


def review(command, tmp_path, truth, size, name):
    sheet = tmp_path / f"{name}.csv"
    command("audit", "draw", "--since", START.isoformat(), "--size", size, "--output", sheet)
    asked = pl.read_csv(sheet).select("audit", "id")
    asked.join(truth["id", "outcome"], on="id", maintain_order="left").write_csv(sheet)
    command("audit", "record", sheet, "--reviewer", "simulated")


@pytest.mark.parametrize("protocol", [RANDOMISED, SHADOW], ids=["randomised", "shadow"])
def test_audits_compare_two_versions_that_get_no_labels(field, command, tmp_path, protocol):
    truth = served(2000, (0.6, 0.9))
    if protocol is SHADOW:
        truth = served(2000, (0.6, 0.6)).with_columns(version=pl.lit("v3"))
        field.ingest(truth.select("id", "timestamp", prediction="outcome"), version="v4", shadow=True)
    field.start(protocol | ON_AUDITS)
    field.ingest(truth.drop("outcome"))
    assert (field.status(40).decision, field.status(40).units) == ("continue", 0)
    review(command, tmp_path, truth, 400, "first")
    report = field.status(40)
    assert (report.decision, report.units) == ("adopt", pytest.approx(400, rel=0.15))
    assert report.difference.low < (0.4 if protocol is SHADOW else 0.3) < report.difference.high


def test_successive_audits_settle_a_goal_at_each_site(open_field, command, tmp_path):
    field = open_field(
        BINARY | {"goals": [{"name": "floor", "metric": "recall", "min": 0.75, "each": "region"}]}
    )
    truth = served(3000, (1, 1)).with_columns(version=pl.lit("v4"))
    field.start({"design": "single", "version": "v4", "goals": ["floor"]} | ON_AUDITS)
    field.ingest(truth.drop("outcome"))
    review(command, tmp_path, truth, 60, "first")
    assert [goal.verdict for goal in field.status().goals] == ["undecided", "undecided"]
    review(command, tmp_path, truth, 700, "second")
    assert field.status().decision == "adopt"


def test_the_first_reviewers_file_does_not_decide_for_good(open_field, command, tmp_path):
    field = open_field(BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.6}]})
    truth, sheet = served(1500, (0.5, 0.5)).with_columns(version=pl.lit("v4")), tmp_path / "sheet.csv"
    field.start({"design": "single", "version": "v4", "goals": ["floor"]} | ON_AUDITS)
    field.ingest(truth.drop("outcome"))
    command("audit", "draw", "--since", START.isoformat(), "--size", 400, "--output", sheet)
    asked = pl.read_csv(sheet).select("audit", "id").join(truth, on="id", maintain_order="left")

    def answer(reviewer, column, rows=400):
        asked.select("audit", "id", outcome=column)[:rows].write_csv(sheet)
        command("audit", "record", sheet, "--reviewer", reviewer)
        return field.status()

    report = answer("lenient", "prediction", 300)
    assert report.decision == "continue" and "75% of audit-1 is answered" in report.reason
    assert answer("lenient", "prediction").decision == "adopt"
    command("audit", "draw", "--since", START.isoformat(), "--size", 50, "--output", tmp_path / "more.csv")
    assert answer("like-minded", "prediction", 20).decision == "adopt"
    assert answer("careful", "outcome").decision == "continue"
