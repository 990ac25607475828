"""`python -m tests.metrics.test_catalogue` prints the table for docs/metrics.md."""

import subprocess
import sys
from pathlib import Path

from robust_agent.metrics.catalogue import metrics_for, per_class_metrics
from robust_agent.tasks import TASKS

KINDS = list(TASKS)
SETTINGS = {"multiclass": {"k": 2}, "regression": {"quantiles": (0.1, 0.9), "baseline": "last_week"}}


def catalogue(kind):
    return metrics_for(TASKS[kind](**SETTINGS.get(kind, {})))


def metric_table():
    tasks_of = {}
    for kind in KINDS:
        for name, metric in catalogue(kind).items():
            tasks_of.setdefault((name, metric.explanation), (metric, []))[1].append(kind)
    lines = ["| Metric | Tasks | Better | Clause | Meaning |", "|---|---|---|---|---|"]
    for metric, kinds in sorted(tasks_of.values(), key=lambda its: its[0].source == "traffic"):
        if (name := metric.name).endswith(("_macro", "_micro")):
            continue
        tasks = "all" if len(kinds) == len(KINDS) else ", ".join(kinds)
        better = {"zero": "nearer 0", "neither": ""}.get(metric.direction, metric.direction)
        lines.append(f"| `{name}` | {tasks} | {better} | {metric.clause} | {metric.explanation} |")
    return "\n".join(lines)


def test_the_manual_lists_the_catalogue():
    assert metric_table() + "\n\n" in (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()


def test_headlines_and_averages_are_in_the_catalogue():
    for kind in KINDS:
        averages = {
            f"{name}_{how}" for name in per_class_metrics(TASKS[kind]()) for how in ("macro", "micro")
        }
        assert averages | set(TASKS[kind].headline) <= metrics_for(TASKS[kind]()).keys()


def test_the_statistics_import_nothing_heavy():
    modules = ", ".join(
        f"robust_agent.metrics.{name}"
        for name in ("judge", "curves", "unlabelled.estimation", "segments.weak", "contrasts.paired")
    )
    code = f"import sys, {modules}; print(*{{'scipy', 'pandas', 'river'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


if __name__ == "__main__":
    print(metric_table())
