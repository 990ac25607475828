"""Every fenced block of the manual is run by a test that is named here, or is excused here."""

import importlib.util
import re
import shlex
import subprocess
from collections import Counter

import pytest

from tests.docs.manual import PAGES, ROOT, shell_lines, tokens
from tests.docs.reference import commands

EXAMPLES = "docs/test_examples.py::test_"
SOURCES = "docs/test_sources.py::test_"
GUIDES = "docs/test_guides.py::test_"
EXTENDING = "docs/test_extending.py::test_the_page_quotes_every_example_exactly"
LOADS = "docs/test_settings.py::test_the_example_loads"
BENCHMARK = "sections/benchmarks/test_examples.py::test_"
DIGITS = BENCHMARK + "an_image_network_is_benchmarked_as_the_manual_says"
TEXT = "pipeline/test_texts.py::test_the_manuals_examples_work_as_written"
PILOT = "sections/audits/test_how_to.py::test_the_hospital_pilot"
TRIAL = "sections/trials/test_commands.py::test_the_manuals_commands_work_as_written"
KUBERNETES = "deploy/test_kubernetes.py::test_"
COMPOSE = "deploy/test_compose.py::test_the_stack_runs_as_plain_processes"
SYSTEMD = "deploy/test_systemd.py::test_the_manual_puts_the_files_where_the_unit_and_the_report_look"
MESSAGES = EXAMPLES + "the_messages_are_those_that_a_mistake_gets"

# By page and language, the test of each block in turn. None: a diagram, or all lines are in NOT_RUN.
RUN_BY = {
    "README.md": {"sh": [None, *[EXAMPLES + "the_readme"] * 3], "python": [EXAMPLES + "the_readme"]},
    "docs/architecture.md": {"": [None], "sql": [EXAMPLES + "the_query_gives_each_standing_outcome"]},
    "docs/benchmarks.md": {
        "sh": [DIGITS],
        "text": [DIGITS],
        "yaml": [LOADS, LOADS, BENCHMARK + "the_manuals_function_meets_the_manuals_perturbation"],
        "python": [BENCHMARK + "the_manuals_function_meets_the_manuals_perturbation"],
    },
    "docs/collector.md": {"sh": [None], "python": [EXAMPLES + "the_collector"] * 6},
    "docs/commands.md": {"sh": ["docs/test_tour.py::test_the_example_of_each_command"] * len([*commands()])},
    "docs/configuration.md": {"yaml": [LOADS], "text": [MESSAGES]},
    "docs/dashboards.md": {
        "sh": [
            "monitoring/test_dashboard_files.py::test_the_committed_json_is_what_the_manuals_command_writes"
        ]
    },
    "docs/deploy.md": {
        "sh": [
            None,
            COMPOSE,
            COMPOSE,
            KUBERNETES + "the_manuals_secret_is_the_one_that_the_pods_read",
            KUBERNETES + "the_loggers_password_opens_only_agents_behind_a_network_policy",
            SYSTEMD,
            SYSTEMD,
            None,
        ],
        "yaml": [KUBERNETES + "the_manuals_kustomizations_build"] * 2,
    },
    "docs/drift.md": {"yaml": [LOADS]},
    "docs/evidence.md": {
        "sh": ["evidence/test_pack.py::test_the_manuals_commands"],
        "python": ["evidence/test_pack.py::test_the_manuals_script_checks_a_pack_without_this_tool"],
    },
    "docs/extending.md": {"python": [EXTENDING] * 5},
    "docs/files.md": {"sh": [SOURCES + "files"]},
    "docs/forecast.md": {kind: [GUIDES + "forecast"] for kind in ("yaml", "sh", "text")},
    "docs/fraud.md": {kind: [GUIDES + "fraud"] * (1 + (kind == "text")) for kind in ("yaml", "sh", "text")},
    "docs/metrics.md": {"yaml": [LOADS]},
    "docs/groups.md": {"yaml": [LOADS] * 4},
    "docs/integrations.md": {
        "yaml": [SOURCES + "the_loggers_address_takes_calls_under_the_manuals_settings"] * 3,
        "sh": [SOURCES + "sagemaker"],
    },
    "docs/language-model.md": {
        kind: [GUIDES + "language_model"] * count for kind, count in (("yaml", 1), ("sh", 2), ("text", 2))
    },
    "docs/search.md": {
        kind: [GUIDES + "search"] * count for kind, count in (("yaml", 1), ("sh", 2), ("text", 1))
    },
    "docs/notify.md": {"yaml": [LOADS]},
    "docs/operations.md": {
        "yaml": [LOADS],
        "sh": [EXAMPLES + "export_and_forget"] * 2
        + ["upkeep/test_outages.py::test_sqlite"] * 2
        + ["upkeep/test_outages.py::test_postgresql"] * 2,
    },
    "docs/page.md": {"yaml": [LOADS]},
    "docs/pilot.md": {"yaml": [PILOT], "sh": [PILOT] * 2, "text": [PILOT] * 2},
    "docs/prometheus.md": {
        "yaml": [
            "monitoring/test_live_dashboards.py::test_the_manuals_settings_scrape_each_agent_and_load_the_rules"
        ]
    },
    "docs/records.md": {"text": [MESSAGES]},
    "docs/report.md": {"sh": [EXAMPLES + "reports"] * 2, "python": [EXAMPLES + "reports"]},
    "docs/rows.md": {"sh": [EXAMPLES + "rows"]},
    "docs/sidecar.md": {
        "sh": [EXAMPLES + "the_sidecar"] * 3,
        "json": [EXAMPLES + "the_sidecar"],
        "yaml": [EXAMPLES + "the_sidecar"],
    },
    "docs/thresholds.md": {"sh": [EXAMPLES + "thresholds"]},
    "docs/text.md": {"yaml": [LOADS, TEXT], "sh": [TEXT, TEXT], "python": [TEXT]},
    "docs/trials.md": {"yaml": [TRIAL], "sh": [TRIAL] * 2, "python": [EXAMPLES + "the_collector"]},
}

# By reason, how the shell lines start that no test here runs. Their syntax and their paths are checked.
NOT_RUN = {
    "it needs a container engine": ("docker ", "export ROBUST_AGENT_TOKEN="),
    "it needs a cluster": ("kubectl ",),
    "it needs systemd, or root": (
        "sudo systemctl ",
        "sudo systemd-sysusers",
        "sudo .venv/bin/python -m tests.",
    ),
    "it needs an AWS account": ("aws s3 sync ",),
    "it is this suite": ("make test", "pytest tests/", "PATH=$(.ci/install-tools):$PATH .venv/bin/pytest "),
    "it installs packages; .ci/run and tests/check_install.sh do the same": (
        *("make demo", "robust-agent demo --no-serve", "pip install ", "npm install "),
        *("sudo python3 -m venv ", "sudo /opt/robust-agent/bin/pip install "),
    ),
}
EXCUSED = tuple(start for starts in NOT_RUN.values() for start in starts)


def fences(page):
    return [token for token in tokens(page) if token.type in ("fence", "code_block")]


def test_each_block_has_its_entry():
    found = {page: Counter(block.info for block in fences(page)) for page in PAGES if fences(page)}
    listed = {page: {kind: len(tests) for kind, tests in its.items()} for page, its in RUN_BY.items()}
    assert found == listed, "write a test that runs the new example, and name it in RUN_BY"


@pytest.mark.parametrize("page", RUN_BY)
def test_each_entry_names_a_test_or_has_an_excuse(page):
    waiting = {kind: iter(tests) for kind, tests in RUN_BY[page].items()}
    for block in fences(page):
        if test := next(waiting[block.info]):
            file, name = test.split("::")
            assert f"\ndef {name}(" in (ROOT / "tests" / file).read_text(), test
        elif block.info:
            assert all(line.startswith(EXCUSED) for line in block.content.replace("\\\n", " ").splitlines())


def test_what_is_not_run_is_sound_shell_and_names_what_exists():
    lines = [line for page in PAGES for line in shell_lines(page) if line.startswith(EXCUSED)]
    assert [start for start in EXCUSED if not any(line.startswith(start) for line in lines)] == []
    subprocess.run(["bash", "-n"], input="\n".join(lines), text=True, check=True)
    for line in lines:
        for path in re.findall(r"(?:deploy|tests|\.ci)/[\w./-]+|\./collectors|constraints\.txt", line):
            assert (ROOT / path).exists(), line
        for module in re.findall(r" -m (\S+)", line):
            assert importlib.util.find_spec(module), line
        if line.startswith("make "):
            subprocess.run([*shlex.split(line, comments=True), "--dry-run"], cwd=ROOT, check=True)
