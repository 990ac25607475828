"""Reports to present: measured through the real path, with trials, audits and benchmarks written out here."""

from datetime import timedelta

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.benchmarks.report import (
    BenchmarkReport,
    DataSet,
    Result,
    Step,
    Sweep,
    VersionResult,
)
from robust_agent.sections.report import ChangeReport, EpisodeReport
from robust_agent.sections.trials.report import Arm, IncidentReport, TrialReport
from tests.support.models import START, churn_log, open_agent

MARKUP = "<img src=x onerror=alert(1)></script>'\"&lt; {{7*7}} **b** [a](b) `c` |@d"
MODEL, INPUT, CLASS, CATEGORY = (f"{kind}{MARKUP}" for kind in ("model", "input", "class", "category"))
END = START + timedelta(days=7)


def marked_up_report(folder):
    """A week in which, from day five, an input moves and the model misses half of the positives."""

    def named(rows):
        return rows.rename({"age": INPUT}).with_columns(
            pl.col("prediction", "outcome").replace("leave", CLASS)
        )

    late = pl.col("timestamp") > START + timedelta(days=4)
    rows = churn_log(6_000).with_columns(
        age=pl.when(late).then(pl.col("age") + 25).otherwise("age"),
        region=pl.when(late & (pl.col("region") == "west")).then(pl.lit(CATEGORY)).otherwise("region"),
        prediction=pl.when(late & (pl.col("score") < 0.9)).then(pl.lit("stay")).otherwise("prediction"),
    )
    reference = churn_log(6_000, seed=1, start=START - timedelta(days=7))
    rare = pl.int_range(pl.len()) % 30 == 0
    reference = reference.with_columns(region=pl.when(rare).then(pl.lit(CATEGORY)).otherwise("region"))
    named(reference).write_parquet(folder / "reference.parquet")
    goals = [
        {"name": "accurate", "metric": "accuracy", "min": 0.6},
        {"name": "finds", "metric": "recall", "min": 0.7, "each": "region"},
        {"name": "holds", "metric": "f1", "max_drop": 0.03},
    ]
    model = {"task": "binary", "classes": ["stay", CLASS], "positive": CLASS, "goals": goals}
    report = measured(folder, model | {"reference": "reference.parquet", "segments": ["region"]}, named(rows))
    evidence = {
        "trials": [trial()],
        "incidents": [incident()],
        "audits": [audit()],
        "benchmarks": [benchmark()],
    }
    return replace(report, models={MODEL: replace(report.models["churn"], **evidence)})


def measured(folder, model, rows):
    with open_agent(folder, f"sqlite:///{folder / 'test.db'}", model) as agent:
        if rows is not None:
            agent.ingest("churn", rows)
        report = agent.report(START.isoformat(), END.isoformat())
    assert report.models["churn"].failures == {}
    return report


def task_log(task):
    """A model's settings and its rows."""
    rows, random = churn_log(600).drop("score"), np.random.default_rng(0)
    classes = ["low", "middle", "high"]
    draw = {
        "multiclass": lambda: random.choice(classes, len(rows)),
        "multilabel": lambda: pl.Series([classes[:count] for count in random.integers(1, 4, len(rows))]),
        "regression": lambda: random.normal(1e6, 1e4, len(rows)),
    }[task]
    model = {"task": task} | ({} if task == "regression" else {"classes": classes})
    return model, rows.with_columns(prediction=draw(), outcome=draw())


def around(value):
    return Estimate(value, value - 0.02, value + 0.02)


def episode(onset, ended=None, performance="unknown", signals=("age",)):
    times = {"onset": onset, "detected": onset + timedelta(minutes=30), "ended": ended}
    changes = [
        ChangeReport(signal=name, kind="input", description=f"{name}: moved", **times) for name in signals
    ]
    id = f"k{onset:%d%H%M}"
    return EpisodeReport(
        id=id, performance=performance, evidence="f1 0.5 against 0.8", changes=changes, **times
    )


def trial():
    arms = [
        Arm(
            version=name,
            role=role,
            planned_share=0.5,
            units=900,
            rows=900,
            labelled=800,
            estimate=around(value),
        )
        for name, role, value in (("v1", "control", 0.82), (f"v2{MARKUP}", "candidate", 0.74))
    ]
    return TrialReport(
        name="next-version",
        model="churn",
        design="randomised",
        decision="reject",
        reason="the candidate is worse by more than the margin",
        harmful=True,
        difference=around(-0.08),
        units=1_600,
        arms=arms,
        retrospective=True,
        labels="outcomes",
        metric="accuracy",
        margin=0.03,
        alpha=0.05,
        planned_units=4_000,
        population={},
        rationale=None,
        protocol_hash="ab" * 32,
        amendments=[],
        **dict.fromkeys(("registered", "start"), START),
        **dict.fromkeys(("end", "decided", "data_until"), END),
    )


def incident():
    return IncidentReport(
        number=1,
        model="churn",
        summary=f"Offers went to the wrong people {MARKUP}",
        severity="major",
        ids=["r1"],
        **dict.fromkeys(("occurred", "known", "recorded"), START),
        **dict.fromkeys(("closed", "trial", "action")),
    )


def audit():
    return AuditReport(
        name="march",
        model="churn",
        drawn=END,
        since=START,
        until=END,
        goal=None,
        method="at random",
        blind=True,
        predictions=6_000,
        size=200,
        labelled=180,
        tied=0,
        unreviewed=20,
        metrics={"accuracy": around(0.8), "recall": around(0.6)},
    )


def benchmark():
    def version(slope):
        def result(severity):
            return {"rows": 500, "failed": 0, "estimate": around(0.9 - slope * severity**2), "metrics": {}}

        steps = [Step(severity=severity, **result(severity)) for severity in (0.25, 0.5, 1)]
        sweep = Sweep(unit="standard deviations", steps=steps, breaks_at={"g": 1}, holds_to={"g": 0.5})
        sweeps = {"noise": sweep, "shift": sweep}
        return VersionResult(source="f", verdict="met", clean=Result(**result(0)), perturbations=sweeps)

    return BenchmarkReport(
        name="sensors",
        model="churn",
        ran=END,
        kind="table",
        seed=0,
        metric="accuracy",
        data=DataSet(source="held-out.parquet", sha256="cd" * 32, rows=500),
        goals={"g": "accuracy at least 0.75"},
        versions={"v1": version(0.2), f"v2{MARKUP}": version(0.4)},
    )
