"""What each release stored still opens whole: frozen days, waiting rows, detectors' state and evidence."""

import json
import lzma

import pytest

from tests.upkeep.record_release import FOLDER, WINDOW, configure

KEPT = "verdict", "counts", "metrics", "reference", "confusion", "segments", "drift", "trials", "incidents"


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, entry in entries for place, leaf in leaves(entry, f"{path}/{key}").items()}


@pytest.mark.parametrize("release", [path.name.removesuffix(".db.xz") for path in FOLDER.glob("*.db.xz")])
def test_a_released_database_gives_the_report_that_it_gave_then(release, tmp_path, command):
    (tmp_path / "released.db").write_bytes(lzma.decompress((FOLDER / f"{release}.db.xz").read_bytes()))
    configure(tmp_path)
    then = json.loads(lzma.decompress((FOLDER / f"{release}.json.xz").read_bytes()))["models"]
    now = json.loads(command("report", *WINDOW, "--format", "json").out)["models"]
    assert then["churn"]["drift"]["episodes"] and then["churn"]["trials"]
    for name, report in then.items():
        expected, found = leaves({part: report[part] for part in KEPT}), leaves(now[name])
        for path, value in expected.items():
            assert found[path] == (pytest.approx(value) if isinstance(value, float) else value), path
    assert len(now["churn"]["audits"]) == 1
    command("evidence", "verify")
