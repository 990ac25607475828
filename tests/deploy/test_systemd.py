import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import arguments, line_with, shell, shell_lines
from tests.support.models import BINARY, settings
from tests.support.servers import program


@pytest.fixture
def unit(deploy, tmp_path):
    """The unit, pointed at this installation: systemd checks that the program exists."""
    text = (deploy / "systemd/robust-agent.service").read_text()
    copy = tmp_path / "robust-agent.service"
    copy.write_text(text.replace("/opt/robust-agent/bin", str(Path(sys.executable).parent)))
    return copy


def analyze(*arguments):
    return subprocess.run([program("systemd-analyze"), *arguments], capture_output=True, text=True)


def test_the_unit_verifies_without_a_warning(unit):
    result = analyze("verify", unit)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr


def test_the_units_exposure_is_at_most_1_5_of_10(unit):
    result = analyze("security", "--offline=true", "--threshold=15", unit)
    assert result.returncode == 0, result.stdout


def test_the_manual_puts_the_files_where_the_unit_and_the_report_look(deploy, command, tmp_path):
    """In a folder that stands for the root."""
    (tmp_path / "etc/systemd/system").mkdir(parents=True)
    (deploy.parent / "robust-agent.yaml").write_text(settings("sqlite:///a.db", {"churn": BINARY}))
    for line in shell_lines("docs/deploy.md"):
        if line.startswith("sudo install"):
            shell(line.removeprefix("sudo ").replace(" /", f" {tmp_path}/"), cwd=deploy.parent)
    unit = (tmp_path / "etc/systemd/system/robust-agent.service").read_text()
    installation, config = re.search(r"ExecStart=(\S+)/bin/robust-agent run --config /(\S+)", unit).groups()
    assert line_with("docs/deploy.md", "-m venv").endswith(installation) and (tmp_path / config).is_file()
    assert list(tmp_path.glob("etc/sysusers.d/*.conf"))
    report = line_with("docs/deploy.md", "sudo -u").replace("/etc", f"{tmp_path}/etc")
    assert "churn" in command(*arguments(report)).out


def test_the_units_user_is_created(deploy, unit, tmp_path):
    (tmp_path / "etc").mkdir()
    command = [program("systemd-sysusers"), f"--root={tmp_path}", "--dry-run", "-"]
    with (deploy / "systemd/robust-agent.sysusers").open() as users:
        result = subprocess.run(command, stdin=users, capture_output=True, text=True, check=True)
    assert "Creating user 'robust-agent'" in result.stderr
    assert "\nUser=robust-agent\n" in unit.read_text()
