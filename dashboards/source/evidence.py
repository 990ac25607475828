"""One model's trials, audits, benchmarks and incidents."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.page import choice, page
from dashboards.source.panels import AGE, COUNT, SHARE, Column, Panel, band, bars, figure, interval, rows
from dashboards.source.performance import FEATURED
from dashboards.source.queries import MODEL, VERDICT, State, States, age, one

DECISION = States(
    "decision",
    {
        "continue": State("continue", "blue"),
        "adopt": State("adopt", "green"),
        "inconclusive": State("inconclusive", "yellow"),
        "invalid": State("invalid", "orange"),
        "reject": State("reject", "red"),
    },
)
HARMFUL = [State("not shown", "transparent"), State("harmful", "red")]
TRIAL = f'{MODEL}, trial="$trial"'


def dashboard() -> Dashboard:
    return page(
        "evidence",
        "What have trials, audits and benchmarks shown of this model?",
        {
            "Trials": _trials(),
            "Audits": _audits(),
            "Benchmarks": _benchmarks(),
            "Incidents": _incidents(),
        },
        [choice("trial", f"robust_trial_info{{{MODEL}}}", "trial"), choice("metric", FEATURED, "metric")],
    )


def _trials() -> list[Panel]:
    by = "trial, design, metric, retrospective"
    progress = f"{one('trial_units', MODEL, 'trial')} / {one('trial_planned_units', MODEL, 'trial')}"
    columns = {
        "Decision": Column(DECISION.code("trial_decision", MODEL, "trial"), DECISION.shown),
        "Harm": Column(one("trial_harmful", MODEL, "trial"), HARMFUL),
        **interval("Difference", "trial_difference", MODEL, "trial"),
        "Of planned units": Column(progress, SHARE),
    }
    described = f"* on (trial) group_right {one('trial_info', MODEL, by)}"
    arms = "version, role"
    limits = VERDICT.code("trial_limit_verdict", TRIAL, "requirement")
    failed = f'label_replace(1 - robust_trial_check_passed{{{TRIAL}}}, "requirement", "$1", "check", "(.+)")'
    checks = f"2 * max by (requirement) ({failed})"
    return [
        rows(
            "Trials",
            "The difference is candidate minus control. A retrospective trial is weaker evidence.",
            by,
            {name: Column(f"({query}) {described}", shown) for name, (query, shown) in columns.items()},
        ),
        band(
            "$trial: candidate minus control",
            "The interval holds however often you look. The candidate must be shown on the good side of red.",
            "trial_difference",
            TRIAL,
            {"margin": one("trial_line", TRIAL)},
            width=10,
        ),
        rows(
            "$trial: arms",
            "The primary metric in each arm.",
            arms,
            {
                "Units": Column(one("trial_arm_units", TRIAL, arms), COUNT),
                "Metric": Column(one("trial_arm_value", TRIAL, arms)),
            },
            width=7,
        ),
        rows(
            "$trial: guardrails and checks",
            "Guardrails and goals are judged on the candidate. A check that fails makes the trial invalid.",
            "requirement",
            {"Verdict": Column(f"{limits} or {checks}", VERDICT.shown)},
            width=7,
        ),
    ]


def _audits() -> list[Panel]:
    review = {
        state.capitalize(): Column(one("audit_rows", f'{MODEL}, state="{state}"', "audit"), COUNT)
        for state in ("labelled", "tied", "unreviewed")
    }
    drawn = {"Age": Column(age("audit_drawn", MODEL, "audit"), AGE)}
    return [
        rows(
            "$metric in audits",
            "From reviewed random samples, weighted to describe all the rows that they were drawn from.",
            "audit",
            interval("Metric", "audit_${metric}", MODEL, "audit") | review | drawn,
        )
    ]


def _benchmarks() -> list[Panel]:
    by = "benchmark, version, metric"
    return [
        rows(
            "Benchmarks",
            "The latest run of each: the verdict of its goals, and its metric on the clean data.",
            by,
            {
                "Verdict": Column(VERDICT.code("benchmark_verdict", MODEL, by), VERDICT.shown),
                **interval("Clean", "benchmark_value", MODEL, by),
            },
            width=14,
        ),
        bars(
            "Most harmful perturbations",
            "How much worse the benchmark's metric is at each one's worst severity.",
            f"topk(10, {one('benchmark_worst_drop', MODEL, 'benchmark, version, perturbation')})",
            "{{benchmark}}, {{version}}: {{perturbation}}",
            width=10,
        ),
    ]


def _incidents() -> list[Panel]:
    return [
        figure(
            f"Open, {level}",
            "`robust-agent incident list` says what happened.",
            Column(one("incidents_open", f'{MODEL}, level="{level}"'), COUNT),
            width=8,
            alarm=color,
        )
        for level, color in (("critical", "red"), ("major", "orange"), ("minor", "yellow"))
    ]
