"""The alert rules, their cases and their runbook."""

import re
import subprocess

import yaml

from tests.monitoring.boards import ROOT
from tests.support.servers import program

FOLDER = ROOT / "deploy" / "prometheus"
GROUPS = yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}


def test_promtool_accepts_the_rules_and_passes_their_cases():
    for arguments in (["check", "rules", "rules.yml"], ["test", "rules", "rules.test.yml"]):
        done = subprocess.run([program("promtool"), *arguments], cwd=FOLDER, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_firing_case_and_a_quiet_one():
    tests = yaml.safe_load((FOLDER / "rules.test.yml").read_text())["tests"]
    cases = {(case["alertname"], bool(case["exp_alerts"])) for t in tests for case in t["alert_rule_test"]}
    assert cases == {(name, firing) for name in RULES for firing in (True, False)}


def test_each_alert_has_its_runbook_entry():
    assert re.findall(r"^## (Robust\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE) == [
        *RULES
    ]
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_only_a_violated_goal_and_a_harmful_trial_page():
    paging = [name for name, rule in RULES.items() if rule["labels"]["severity"] == "critical"]
    assert paging == ["RobustGoalViolated", "RobustTrialHarmful"]
