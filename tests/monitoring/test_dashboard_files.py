"""The dashboards' JSON, without a Prometheus."""

import copy
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.docs.manual import ROOT, shell, shell_lines
from tests.monitoring.boards import BOARDS, panels
from tests.support.servers import program

GRAFANA = Path(__file__).parent / "grafana"
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_committed_json_is_what_the_manuals_command_writes(tmp_path):
    def documents(root):
        return {path.name: path.read_text() for path in root.glob("dashboards/*.json")}

    shutil.copytree(ROOT / "dashboards/source", tmp_path / "dashboards/source")
    generate, *_ = shell_lines("docs/dashboards.md")
    shell(generate, cwd=tmp_path)
    assert documents(ROOT) == documents(tmp_path), f"run: {generate}"


def schema_errors(folder, boards):
    if not (GRAFANA / "node_modules").is_dir():
        pytest.skip("run: npm install --no-package-lock --prefix tests/monitoring/grafana")
    for name, board in boards.items():
        (folder / f"{name}.ts").write_text(
            f"import type {{ Dashboard }} from {json.dumps(str(GRAFANA / 'schema'))};\n"
            f"export const board: Dashboard = {json.dumps(board, indent=1)};\n"
        )
    compiler = [program("node"), GRAFANA / "node_modules" / "typescript" / "bin" / "tsc"]
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    files = [f"{name}.ts" for name in boards]
    done = subprocess.run([*compiler, *options, *files], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_grafanas_schema_accepts_the_dashboards(tmp_path):
    assert schema_errors(tmp_path, BOARDS) == ""


def test_the_schema_check_sees_mistakes(tmp_path):
    spoiled = {name: copy.deepcopy(BOARDS["fleet"]) for name in ("unknown_key", "wrong_value", "wrong_type")}
    panels(spoiled["unknown_key"])[0]["options"]["colourMode"] = "value"
    panels(spoiled["wrong_value"])[0]["options"]["colorMode"] = "loud"
    spoiled["wrong_type"]["templating"]["list"][1]["multi"] = "yes"
    assert set(re.findall(r"^(\w+)\.ts", schema_errors(tmp_path, spoiled), re.MULTILINE)) == set(spoiled)


@each_board
def test_panels_are_described_and_tile_the_page(board):
    taken = set()
    for panel in panels(board):
        assert panel["description"] and panel["fieldConfig"], panel["title"]
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells = {(column, row) for column in range(x, x + width) for row in range(y, y + height)}
        assert x + width <= 24 and not cells & taken, panel["title"]
        taken |= cells
    assert len(taken) == 24 * len({row for _, row in taken})


@each_board
def test_each_dashboard_links_to_the_others_and_uses_only_its_own_variables(board):
    linked = {re.match(r"/d/([\w-]+)", link["url"])[1] for link in board["links"]}
    assert linked == {other["uid"] for other in BOARDS.values()} - {board["uid"]}
    declared = {variable["name"] for variable in board["templating"]["list"]}
    assert (
        {"datasource", "model", "window"} <= set(re.findall(r"\$\{?([a-z]+)", json.dumps(board))) <= declared
    )


@each_board
def test_every_link_carries_the_time_range_and_the_choices_that_its_target_has_too(board):
    def choices(board):
        return {variable["name"] for variable in board["templating"]["list"] if not variable.get("hide")}

    in_cells = re.findall(r'"url": "([^"]+)"', json.dumps(board["panels"]))
    assert all(link["keepTime"] for link in board["links"])
    assert all("${__url_time_range}" in url for url in in_cells)
    for url in [link["url"] for link in board["links"]] + in_cells:
        target = BOARDS[re.match(r"/d/robust-(\w+)", url)[1]]
        carried = {"".join(found) for found in re.findall(r"\$\{(\w+):queryparam|var-(\w+)=", url)}
        assert carried == choices(board) & choices(target), url


@each_board
def test_a_missing_value_is_never_green(board):
    """Grafana colours it by a mapping of null, or else by the lowest threshold, which is green by default."""
    for panel in (panel for panel in panels(board) if panel["type"] != "timeseries"):
        defaults = panel["fieldConfig"]["defaults"]
        if panel["type"] != "table":
            plain = defaults.get("color", {}).get("fixedColor") or defaults["thresholds"]["steps"][0]["color"]
            assert plain != "green", panel["title"]
        if panel["type"] != "bargauge":
            missing = defaults["mappings"][-1]["options"]
            assert missing["match"] == "null+nan" and missing["result"]["color"] != "green", panel["title"]
