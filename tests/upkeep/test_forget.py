import json
import subprocess

import polars as pl
import pytest
from sklearn.metrics import accuracy_score

from robust_agent.pipeline import catch_up
from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.halves import store_halves
from robust_agent.readers.serving.kserve import Half
from robust_agent.store import ledger
from tests.support.models import BINARY, model_report, open_agent
from tests.upkeep.looking import assert_same_figures, count, day, days, tables_holding

MARK = "Zq7marker"
UNIT = f"{MARK}-unit"


def with_person(log, every=50):
    """Some rows are one person's, who can be told by their unit, their ids and an input."""
    theirs = pl.int_range(pl.len()) % every == 0
    return log.with_columns(
        id=pl.when(theirs).then(MARK + pl.col("id")).otherwise("id"),
        unit=pl.when(theirs).then(pl.lit(UNIT)).otherwise("u" + pl.col("id").str.tail(1)),
        region=pl.when(theirs).then(pl.lit(f"{MARK}-town")).otherwise("region"),
    )


def post(agent, kind, text):
    with agent.database.session() as session:
        body = bodies.decode(kind, text.encode(), "application/x-ndjson", agent.config.model("churn"))
        return bodies.store(kind, session, "churn", agent.config.model("churn"), [body])[0]


def send_lone_request(agent, call):
    body = json.dumps({"instances": [{"unit": UNIT, "age": 3}]}).encode()
    with agent.database.session() as session:
        store_halves(session, "churn", None, [Half(call, "request", None, call, {}, body)])


def test_a_unit_leaves_no_trace_and_cannot_come_back(tmp_path, database, command):
    log, pending, reference = (with_person(days(first, 2)) for first in (0, 2, 5))
    reference.write_parquet(tmp_path / "reference.parquet")
    unreadable = f'{{"id": "{MARK}-bad", "unit": "{UNIT}", "prediction": "?!"}}\n{{"unit": "{UNIT}", cut\n'
    with open_agent(tmp_path, database, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", log.drop("outcome"))
        agent.ingest("churn", log[:200].select("id", "outcome"), outcomes=True)
        post(agent, "outcomes", f'{{"id": "{MARK}-bad", "outcome": "stay"}}')
        command("audit", "draw", "--since", day(0).isoformat(), "--size", 400, "--output", "audit.csv")
        command("incident", "add", "A wrong answer", "--severity", "major", "--id", log["id"][0])
        agent.ingest("churn", log[200:300].select("id", "outcome"), outcomes=True)
        with catch_up.job_context(agent.database, "churn", agent.config.model("churn")) as work:
            catch_up.catch_up(work, detect=False)  # leaves labels in the queue
        agent.ingest("churn", log[300:].select("id", "outcome"), outcomes=True)
        agent.ingest("churn", pending)
        post(agent, "predictions", unreadable + '{"id": "other", "prediction": "?!"}')
        send_lone_request(agent, f"{MARK}-call")
        with agent.database.session() as session, session.transaction():
            ledger.append(session, "churn", "trial", "rollout", {"reason": f"{UNIT} complained"}, 0)
        assert tables_holding(agent, MARK) >= {
            *("predictions", "outcomes", "unmatched_outcomes", "block_data", "batches"),
            *("rejects", "kserve_halves", "model_references", "incidents", "ledger"),
        }

        told = command("forget", "--unit", UNIT).out
        assert "predictions, with their outcomes: 16" in told and "reference rows: 8" in told
        assert "backups" in told and "reference.parquet" in told
        assert ("PostgreSQL" in told) == database.startswith("postgresql")
        assert tables_holding(agent, MARK) == set()
        for file in tmp_path.glob("test.db*"):
            assert file.is_dir() or MARK.encode() not in read_without_unlocking(file)
        others = pl.concat([log, pending]).filter(pl.col("unit") != UNIT)
        report = model_report(agent)
        assert (report.counts.labelled, report.counts.rejected) == (others.height, 1)
        assert report.metrics["accuracy"].value == accuracy_score(others["outcome"], others["prediction"])
        assert report.references[0].rows == 392

        assert agent.ingest("churn", log.drop("unit")).rejected == 8
        assert agent.ingest("churn", pending.select("id", "outcome"), outcomes=True).rejected == 8
        receipt = post(
            agent, "predictions", f'{{"id": "{MARK}-new", "unit": "{UNIT}", "prediction": "stay"}}'
        )
        assert "forgotten" in receipt.rejected[0].reason
        post(agent, "outcomes", f'{{"id": "{MARK}-new", "outcome": "stay"}}')
        post(agent, "predictions", unreadable)
        reference.reverse().write_parquet(tmp_path / "reference.parquet")
        again = model_report(agent)
        assert_same_figures(again, report)
        assert (again.counts.rejected, again.references[-1].rows) == (1 + 8 + 8 + 1 + 1 + 2, 392)
        assert tables_holding(agent, MARK) == set()


def read_without_unlocking(path):
    """Closing a file in this process would drop SQLite's locks on it."""
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def test_a_shared_outcome_goes_with_the_last_row_that_awaits_it(tmp_path, sqlite, command):
    rows = pl.DataFrame({"id": ["1", "2", "3"], "outcome_id": "case", "prediction": "stay"})
    outcome = pl.DataFrame({"id": ["case"], "outcome": ["stay"]})
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", rows[:2])
        agent.ingest("churn", outcome, outcomes=True)
        command("forget", "--id", "1.0")
        assert model_report(agent).counts.labelled == 1
        (tmp_path / "people.csv").write_text("id\n2\n")
        command("forget", "--from", "people.csv")
        assert (model_report(agent).counts.predictions, count(agent, "outcomes")) == (0, 0)
        assert agent.ingest("churn", outcome, outcomes=True).rejected == 1
        assert (
            agent.ingest("churn", rows).accepted
            == agent.ingest("churn", outcome, outcomes=True).accepted
            == 1
        )


def test_a_unit_that_is_a_segment_and_all_of_a_day(tmp_path, sqlite, command):
    log = pl.concat(
        [
            days(0, 1, 20).with_columns(unit=pl.lit(UNIT), region=pl.lit(MARK)),
            days(1, 1).with_columns(unit=pl.lit("u")),
        ]
    )
    with open_agent(tmp_path, sqlite, BINARY | {"segments": ["unit"]}) as agent:
        agent.ingest("churn", log)
        model_report(agent)
        command("forget", "--unit", UNIT)
        assert model_report(agent).counts.predictions == 200
        assert tables_holding(agent, MARK) == set()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((), "say what to forget"), (("--id", " "), "say what"), (("--from", "names.csv"), "named id or unit")],
)
def test_nothing_to_forget_is_an_error(tmp_path, sqlite, command, arguments, error):
    open_agent(tmp_path, sqlite).close()
    (tmp_path / "names.csv").write_text("name\nada\n")
    assert error in command("forget", *arguments, status=2).err


def test_a_resent_measurement_of_a_forgotten_id_is_refused(command, tmp_path):
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}") as agent:
        agent.ingest("churn", days(0, 1, rows=5))
        command("forget", "--model", "churn", "--id", MARK)
        with agent.collector("churn") as log:
            log.measurement(MARK, "rating", 4)
            log.measurement("someone else", "rating", 5)
        assert (count(agent, "measurements"), model_report(agent).counts.rejected) == (1, 1)
    assert MARK.encode() not in (tmp_path / "a.db").read_bytes()


@pytest.mark.long
def test_rows_that_share_only_an_outcome_id_with_a_unit_go_with_it(tmp_path, database, command):
    rows = [
        ("first", f"{MARK}-case", UNIT),
        (f"{MARK}-retry", f"{MARK}-case", None),
        (f"{MARK}-case", None, None),
        (f"{MARK}-order", None, UNIT),
        (f"{MARK}-rescored", f"{MARK}-order", None),
        ("forecast", "monday", UNIT),
        ("another's forecast", "monday", "someone else"),
        ("anyone's forecast", "monday", None),
    ]
    log = pl.DataFrame(rows, ["id", "outcome_id", "unit"], orient="row").with_columns(
        prediction=pl.lit("stay")
    )
    others = log.tail(2).with_columns(x=1)
    log.with_columns(x=1).write_parquet(tmp_path / "reference.parquet")
    with open_agent(tmp_path, database, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", log)
        agent.ingest(
            "churn", log.select(id=pl.coalesce("outcome_id", "id"), outcome=pl.lit("stay")), outcomes=True
        )
        post(agent, "predictions", f'{{"id": "{MARK}-bad", "outcome_id": "{MARK}-case", "prediction": "?!"}}')
        model_report(agent)
        with agent.collector("churn") as collector:
            collector.measurement(f"{MARK}-rescored", "rating", 4)
        command("forget", "--unit", UNIT)
        report = model_report(agent)
        assert (report.counts.labelled, report.references[0].rows) == (others.height, others.height)
        assert tables_holding(agent, MARK) == set()


@pytest.mark.long
def test_their_values_stop_naming_segments_wherever_those_are_kept(tmp_path, database, command, set_day):
    set_day(7.5)
    theirs = pl.col("unit") == UNIT
    log = with_person(days(0, 7), every=4).with_columns(
        outcome=pl.when(theirs).then(pl.lit("leave")).otherwise("prediction"), version=pl.lit("v1")
    )
    log = log.filter(~theirs | (pl.col("timestamp") >= day(2)))
    model = BINARY | {
        "reference": {"since": "2026-03-02", "until": "2026-03-04"},
        "segments": ["unit"],
        "goals": [{"name": "floor", "metric": "accuracy", "min": 0.8, "each": "region"}],
    }
    trial = "{name: t, model: churn, design: single, version: v1, goals: [floor], duration: 2d, start: %s}"
    (tmp_path / "trial.yaml").write_text(trial % "2026-03-07T12:00:00")
    with open_agent(tmp_path, database, model) as agent:
        agent.ingest("churn", log)
        command("audit", "draw", "--since", day(5).isoformat(), "--for", "floor", "--output", "audit.csv")
        asked = pl.read_csv(tmp_path / "audit.csv", infer_schema=False).drop("outcome")
        asked.join(log["id", "outcome"], on="id", maintain_order="left").write_csv(tmp_path / "audit.csv")
        command("audit", "record", "audit.csv")
        command("trial", "start", "trial.yaml", "--retrospective")
    with open_agent(tmp_path, database, model, retention={"rows": "3d"}) as agent:
        before = model_report(agent, day(0))
        assert tables_holding(agent, MARK) >= {"summaries", "audits", "trials", "ledger", "drift_changes"}
        command("forget", "--unit", UNIT)
        assert tables_holding(agent, MARK) == set()
        after = agent.report(day(0))
        assert MARK not in after.render("json")
        erased = log.filter(theirs, pl.col("timestamp") >= day(4)).height
        assert after.models["churn"].counts.predictions == before.counts.predictions - erased
        assert tables_holding(agent, MARK) == set()
    command("evidence", "verify")
