"""Which clauses of ISO/IEC TR 24029-1 a model's report has evidence for."""

from typing import NamedTuple

from robust_agent.metrics.catalogue import metrics_for
from robust_agent.render.wording import plural
from robust_agent.sections.report import ModelReport


class Clause(NamedTuple):
    number: str
    subject: str
    evidence: str
    """Empty if there is none."""
    way_out: str
    """What would give some."""


def clauses(report: ModelReport) -> list[Clause]:
    """Those that apply to the model's task."""
    references = [reference for reference in report.references if reference.in_force]
    changes = sum(estimate.value is not None for estimate in report.change.values())
    coverage = report.metrics["domain_coverage"].value
    versions = [version for benchmark in report.benchmarks for version in benchmark.versions.values()]
    perturbed = {name for version in versions for name in (*version.perturbations, *version.sets)}
    audited = sum(audit.labelled for audit in report.audits)
    return [
        Clause(
            "4.1.2", "Stated goals", _some(len(report.goals), "goal"), "State goals in the configuration."
        ),
        Clause(
            "4.2",
            "Conditions lie in the declared domain",
            "" if coverage is None else "The share of predictions inside the domain",
            "Declare a domain, and log the inputs.",
        ),
        Clause("5.1", "Data to test against", _some(len(references), "reference"), "Set a reference."),
        *_metric_clauses(report),
        Clause(
            "5.3.2",
            "Contrast with a reference",
            _some(changes, "metric", "contrasted"),
            "Needs outcomes in both the reference and the period.",
        ),
        Clause("6", "Formal methods", "", "Proofs are made with other tools, and go beside this pack."),
        Clause(
            "7.2",
            "Field trials",
            _some(len(report.trials), "trial", _retrospective(report)),
            "Start a trial.",
        ),
        Clause(
            "7.3",
            "A posteriori testing",
            _some(audited, "prediction", "reviewed in audits")
            or _some(report.counts.labelled, "prediction", "with logged outcomes, but no audit"),
            "Log outcomes, or draw and record an audit.",
        ),
        Clause("7.4", "Benchmarks", _some(len(report.benchmarks), "benchmark"), "Run a benchmark."),
        Clause(
            "Annex A", "Perturbed data", ", ".join(sorted(perturbed)), "Run a benchmark with perturbations."
        ),
    ]


def lacking(report: ModelReport) -> list[str]:
    return [clause.number for clause in clauses(report) if not clause.evidence]


def _metric_clauses(report: ModelReport) -> list[Clause]:
    subjects = {
        "5.2.2": "Metrics of regression",
        "5.2.3": "Metrics of classification",
        "5.2.4": "Other metrics",
    }
    sources = (report.metrics, *(audit.metrics for audit in report.audits))
    measured = {
        name for metrics in sources for name, estimate in metrics.items() if estimate.value is not None
    }
    found = []
    for number, subject in subjects.items():
        if names := {name for name, metric in metrics_for(report.task).items() if metric.clause == number}:
            evidence = _some(len(names & measured), "metric", "measured")
            found.append(Clause(number, subject, evidence, "Log outcomes, or record an audit."))
    return found


def _retrospective(report: ModelReport) -> str:
    count = sum(trial.retrospective for trial in report.trials)
    return f"({count} retrospective)" if count else ""


def _some(count: int, noun: str, more: str = "") -> str:
    return f"{plural(count, noun)} {more}".strip() if count else ""
