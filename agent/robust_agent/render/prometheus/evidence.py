"""Trials, audits, benchmarks and incidents."""

from typing import get_args

from robust_agent.core.times import from_datetime
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.render.prometheus.families import Series
from robust_agent.render.prometheus.performance import VERDICTS
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.results import BenchmarkRun, Results
from robust_agent.sections.trials.report import Decision, TrialReport


def add_results(series: Series, results: Results) -> None:
    for trial in results.trials:
        _add_trial(series.of(trial=trial.name), trial, results)
    for audit in results.audits:
        _add_audit(series.of(audit=audit.name), audit, results)
    for benchmark in results.benchmarks:
        _add_benchmark(series.of(benchmark=benchmark.name), benchmark)
    for severity, count in results.incidents.open.items():
        series.of(level=severity).add("incidents_open", "Incidents that have not been closed.", count)
    series.moment("last_incident", "When the latest incident occurred.", results.incidents.last_occurred)


def _add_trial(series: Series, trial: TrialReport, results: Results) -> None:
    stated = {"design": trial.design, "metric": trial.metric or ""}
    series.of(**stated, retrospective="true" if trial.retrospective else "false").add(
        "trial_info", "Always 1; labels describe the trial.", 1
    )
    help = "1 for the trial's decision, 0 for the others."
    series.state("trial_decision", help, "decision", get_args(Decision), [trial.decision])
    series.add(
        "trial_harmful", "1 if a guardrail broke or the candidate is shown to be worse.", trial.harmful
    )
    series.estimate("trial_difference", "Candidate minus control in the primary metric.", trial.difference)
    series.add("trial_line", "The worst difference that the margin allows.", _line(trial, results))
    series.add("trial_units", "Units that count toward the decision so far.", trial.units)
    series.add("trial_planned_units", "Units that the protocol plans for.", trial.planned_units)
    series.moment("trial_end", "When the trial is planned to end.", from_datetime(trial.end))
    decided = None if trial.decided is None else from_datetime(trial.decided)
    series.moment("trial_decided", "When the trial's decision was recorded.", decided)
    _add_trial_details(series, trial)


def _add_trial_details(series: Series, trial: TrialReport) -> None:
    for arm in trial.arms:
        its = series.of(version=arm.version, role=arm.role)
        its.add("trial_arm_units", "Units in one arm.", arm.units)
        if arm.estimate:
            its.estimate("trial_arm_value", "The primary metric in one arm.", arm.estimate)
    for limit in {limit.requirement: limit for limit in (*trial.guardrails, *trial.goals)}.values():
        help = "1 for the verdict of a trial's guardrail or goal, 0 for the other two."
        its = series.of(requirement=limit.requirement)
        its.state("trial_limit_verdict", help, "verdict", VERDICTS, [limit.verdict])
    for check in trial.checks:
        series.of(check=check.name).add("trial_check_passed", "1 if a check of validity holds.", check.passed)


def _line(trial: TrialReport, results: Results) -> float | None:
    """None also where the report does not say which way is better, as for a measurement."""
    if not trial.margin:
        return trial.margin
    metric = metrics_for(results.task).get(trial.metric or "")
    if metric is None:
        return None
    return -trial.margin if metric.direction == "higher" else trial.margin


def _add_audit(series: Series, audit: AuditReport, results: Results) -> None:
    series.moment("audit_drawn", "When the audit was drawn.", from_datetime(audit.drawn))
    for state in ("labelled", "tied", "unreviewed"):
        series.of(state=state).add("audit_rows", "Rows drawn, by how far review is.", getattr(audit, state))
    if audit.agreement:
        help = "Fleiss' kappa between the reviewers."
        series.estimate("audit_reviewer_kappa", help, audit.agreement.fleiss_kappa)
    for name, metric in metrics_for(results.task).items():
        if name in results.featured and name in audit.metrics:
            series.estimate(f"audit_{name}", f"From an audit. {metric.explanation}", audit.metrics[name])


def _add_benchmark(series: Series, benchmark: BenchmarkRun) -> None:
    series.moment("benchmark_run", "When the benchmark last ran.", benchmark.ran)
    for version, result in benchmark.versions.items():
        its = series.of(version=version, metric=benchmark.metric)
        help = "1 for the verdict of the benchmark's goals, 0 for the other two."
        its.state("benchmark_verdict", help, "verdict", VERDICTS, [result.verdict])
        its.estimate("benchmark_value", "The benchmark's metric on the clean data.", result.clean)
        for perturbation, drop in result.worst_drops.items():
            help = "How much worse the metric is at the perturbation's worst severity."
            its.of(perturbation=perturbation).add("benchmark_worst_drop", help, drop)
