"""What each release stored still opens whole: databases with their frozen days, spools and evidence packs."""

import json
import subprocess
import tarfile

import polars as pl
import pytest
from sklearn.metrics import mean_absolute_percentage_error

from robust_agent.metrics.measure import LACKING
from robust_collectors import Collector
from robust_collectors.spool import Spool
from tests.support.models import settings
from tests.support.servers import Sidecar, program
from tests.upkeep.record_release import FOLDER, MODELS, REPORTS, SPOOLED_ROWS, SQLITE, configure

RELEASES = sorted(path.name for path in FOLDER.iterdir())
FIRST_KEPT_DAY = "2026-03-06"
KEPT = (
    *("verdict", "counts", "metrics", "reference", "confusion", "per_class", "segments", "versions"),
    *("drift", "trials", "audits", "benchmarks", "incidents"),
)


def unpack(release, part, folder):
    with tarfile.open(FOLDER / release / f"{part}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


@pytest.fixture(params=RELEASES)
def released(request, database, tmp_path):
    """A folder with a release's database, its configuration and its reports."""
    if database.startswith("sqlite"):
        unpack(request.param, "sqlite", tmp_path)
        database = SQLITE
    else:
        unpack(request.param, "postgresql", tmp_path)
        restore = [program("pg_restore"), "--no-owner", "--dbname", database, tmp_path / "released.dump"]
        subprocess.run(restore, check=True)
    configure(tmp_path, database)
    return tmp_path


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, entry in entries for place, leaf in leaves(entry, f"{path}/{key}").items()}


def test_a_released_database_gives_the_reports_that_it_gave_then(released, command):
    for file, window in REPORTS.items():
        then = json.loads((released / file).read_text())["models"]
        now = json.loads(command("report", *window, "--format", "json").out)["models"]
        for name, report in then.items():
            parts = [part for part in KEPT if part not in report["failures"]]
            expected, found = leaves({part: report[part] for part in parts}), leaves(now[name])
            widened = 0
            for path, value in expected.items():
                same, ours = (
                    pytest.approx(value) if isinstance(value, float) else value,
                    found.get(path, "absent"),
                )
                if "/silences/" in path and path.endswith("/description"):  # It grows with today's date.
                    same, ours = (its.partition(" for ")[0] for its in (value, ours))
                if isinstance(value, float) and path.endswith(("/low", "/high")):
                    # That release approximated quantiles, and allowed nothing for time.
                    same = pytest.approx(value, 0.05)
                    if "/r2/" in path or "/wape/" in path:  # Nor did it let a ratio's two sides cancel.
                        same = pytest.approx(
                            value, abs=abs(value - expected[path.rpartition("/")[0] + "/value"]) / 2
                        )
                    widened += ours != same
                    same = ours if (ours < value) == path.endswith("/low") else same
                assert ours == same, f"{file}: {name}{path}"
            assert widened < 0.1 * len(expected)
            assert now[name]["failures"] == {}
    churn = then["churn"]
    assert {report["task"] for report in then.values()} == {
        "binary",
        "multiclass",
        "multilabel",
        "regression",
    }
    assert churn["trials"] and churn["audits"] and churn["benchmarks"] and churn["incidents"]
    assert [episode["ended"] for episode in churn["drift"]["episodes"]] == [None]
    command("evidence", "verify")


@pytest.mark.long
def test_a_metric_added_since_is_computed_from_rows_and_never_from_part_of_them(released, command):
    def report(*window):
        return command("report", "--model", "demand", *window, "--format", "json").model()

    frozen, kept = report(*REPORTS["until-now.json"]), report("--since", FIRST_KEPT_DAY)
    assert frozen["metrics"]["mape"] == {"value": None, "reason": LACKING.reason}
    command("export", "--model", "demand", "--since", FIRST_KEPT_DAY, "--output", "rows.parquet")
    for found, file in ((kept["metrics"], "rows.parquet"), (kept["reference"], "demand-reference.parquet")):
        rows = (
            pl.read_parquet(released / file).drop_nulls(["outcome", "prediction"]).filter(~pl.col("censored"))
        )
        assert found["mape"]["value"] == pytest.approx(
            mean_absolute_percentage_error(*rows["outcome", "prediction"])
        )


@pytest.mark.long
def test_labels_that_a_release_stored_without_some_fields_can_be_forgotten(released, command):
    before = json.loads((released / "report.json").read_text())["models"]["fresh"]
    command("forget", "--model", "fresh", "--id", "r599", "--unit", "nobody")
    after = command("report", "--model", "fresh", *REPORTS["report.json"], "--format", "json").model()
    assert (after["counts"]["labelled"], after["failures"]) == (before["counts"]["labelled"] - 1, {})


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_pack_verifies(release, tmp_path, command):
    unpack(release, "sqlite", tmp_path)
    assert json.loads(command("evidence", "verify", "pack.zip", "--format", "json").out)["entries"] > 5


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_spool_is_delivered(release, tmp_path):
    with Sidecar(tmp_path, settings(SQLITE, {"churn": MODELS["churn"] | {"reference": "none"}})) as sidecar:
        # A spool is found by its sender's address, and this sidecar's port is new.
        folder = Spool(tmp_path, f"{sidecar.url}/v1/models/churn", 1)._path()
        folder.mkdir(mode=0o700)
        unpack(release, "spool", folder)
        with Collector("churn", url=sidecar.url, spool=tmp_path) as log:
            assert log.flush(30)
        counts = sidecar.http.get("/v1/report?since=2026-03-02").json()["models"]["churn"]["counts"]
    assert (counts["predictions"], counts["labelled"], counts["rejected"]) == (SPOOLED_ROWS, SPOOLED_ROWS, 0)
    assert not list(folder.iterdir())
