"""Predicted quantiles and a baseline, from the records to every output."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

from benchmarks.populations import Population
from robust_agent.core.errors import UserError
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from tests.sections.audits.support import audit, unlabelled
from tests.sections.trials.field import SHADOW, Field
from tests.support.models import ALWAYS, START, model_report, open_agent

PLAIN = {"task": "regression", "segments": ["shop"]}
MODEL = PLAIN | {"quantiles": [0.9, 0.1], "baseline": "last_week"}
NAMES = ["pinball_loss", "interval_coverage", "relative_mae"]


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'forecasts.db'}"


def sales(rows=1500, seed=0, week=0, reach=1.2816):
    rng = np.random.default_rng(seed)
    level = rng.lognormal(3, 0.5, rows)
    return pl.DataFrame(
        {
            "id": [f"{week}-{row}" for row in range(rows)],
            "timestamp": [START + timedelta(weeks=week + row / rows) for row in range(rows)],
            "shop": rng.choice(["north", "south"], rows),
            "last_week": (level * rng.normal(1, 0.2, rows)).round(),
            "prediction": level,
            "quantile_0.1": level * (1 - 0.2 * reach),
            "quantile_0.9": level * (1 + 0.2 * reach),
            "outcome": (level * rng.normal(1, 0.2, rows)).round(),
        }
    )


def expected(log):
    def weights(rows):
        return rows.get_column("sample_weight", default=None)

    ends, based = log.drop_nulls(["quantile_0.1", "quantile_0.9"]), log.drop_nulls("last_week")
    outcome = ends["outcome"]
    pinball = [
        sk.mean_pinball_loss(outcome, ends[f"quantile_{q}"], alpha=q, sample_weight=weights(ends))
        for q in (0.1, 0.9)
    ]
    ours, theirs = (
        sk.mean_absolute_error(based["outcome"], based[name], sample_weight=weights(based))
        for name in ("prediction", "last_week")
    )
    inside = outcome.is_between(ends["quantile_0.1"], ends["quantile_0.9"])
    return pytest.approx([np.mean(pinball), np.average(inside, weights=weights(ends)), ours / theirs])


def values(metrics):
    return [metrics[name].value for name in NAMES]


@pytest.mark.long
def test_late_labels_weights_gaps_and_crossings_give_scikit_learns_values(tmp_path, database):
    row = pl.int_range(pl.len())
    log = sales().with_columns(
        pl.when(row >= 30).then("quantile_0.1"),
        pl.when(row < 1493).then("quantile_0.9").otherwise(0),
        pl.when(row % 100 > 0).then("last_week"),
        sample_weight=row % 3 + 1,
    )
    goals = [{"name": "covers", "metric": "interval_coverage", "min": 0.6, "max": 0.95, "each": "shop"}]
    with open_agent(tmp_path, database, MODEL | {"goals": goals}) as agent:
        agent.ingest("churn", log.drop("outcome").rename({"quantile_0.9": "Quantile 0.90"}))
        model_report(agent)
        agent.ingest("churn", log.select("id", "outcome", "timestamp"), outcomes=True)
        report = model_report(agent)
        assert values(report.metrics) == expected(log)
        assert values(report.segments["shop"]["north"].metrics) == expected(log.filter(shop="north"))
        assert report.verdict == "met"
        text = agent.report(ALWAYS).render("text")
        for told in ("(nominal 0.8)", "without 30 rows", "cross in 7 rows", "15 rows with no last_week"):
            assert told in text


@pytest.mark.long
@pytest.mark.parametrize("features", [None, {"numeric": ["quantile_0.90", "last_week"]}])
def test_quantiles_that_were_stored_as_inputs_count_and_raise_no_alarm(tmp_path, sqlite, features):
    first, second = (sales(seed=week, week=week) for week in range(2))
    spelt, listed = {"quantile_0.9": "quantile_0.90"}, {"features": features} if features else {}
    with open_agent(tmp_path, sqlite, PLAIN | listed) as agent:
        agent.ingest("churn", first.drop("outcome").rename(spelt))
        model_report(agent)
    with open_agent(tmp_path, sqlite, MODEL | listed) as agent:
        model_report(agent)
        agent.ingest("churn", first.select("id", "outcome", "timestamp"), outcomes=True)
        agent.ingest("churn", second.rename(spelt))
        report = model_report(agent)
        assert values(report.metrics) == expected(pl.concat([first, second]))
        assert not report.drift.episodes


def test_the_collector_sends_them_without_the_inputs(tmp_path, sqlite):
    log = sales(200)
    with open_agent(tmp_path, sqlite, MODEL) as agent:
        with agent.collector("churn", inputs=False) as collector:
            for row in log[:100].iter_rows(named=True):
                ends = {"quantile_0_1": row["quantile_0.1"], "quantile_0.90": row["quantile_0.9"]}
                collector.prediction([1, 2], row["prediction"], outcome=row["outcome"], **ends)
            collector.predictions(**log[100:].drop("id", "timestamp").to_dict())
        found = model_report(agent).metrics
        assert [*values(found)[:2]] == pytest.approx(expected(log).expected[:2])
        assert found["relative_mae"].reason == "no labelled row has a number as its last_week"


def test_quantiles_that_stop_covering_raise_the_loss_alarm(tmp_path, sqlite):
    sales(3000, 9, week=-1).write_parquet(tmp_path / "reference.parquet")
    with open_agent(tmp_path, sqlite, MODEL | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", sales(3000))
        report = model_report(agent)
        assert not report.drift.episodes
        assert set(report.drift.features) == {"last_week", "shop"}
        agent.ingest("churn", sales(1500, 1, week=1, reach=0.6))
        (episode,) = model_report(agent).drift.episodes
        assert ("loss", "interval_coverage") in {(its.kind, its.signal) for its in episode.changes}
        assert "loss" not in {its.signal for its in episode.changes}


@pytest.mark.parametrize("metric", ["pinball_loss", "relative_mae"])
def test_a_shadow_trial_is_judged_by_them(tmp_path, metric):
    field, log = Field(tmp_path, MODEL), sales()
    worse = log.with_columns(pl.col("prediction", "quantile_0.1", "quantile_0.9") * 1.3)
    with field.agent:
        field.start(SHADOW | {"primary": {"metric": metric}})
    field = Field(
        tmp_path, MODEL | {"quantiles": [0.1, 0.5, 0.9], "baseline": "shop"}
    )  # The trial keeps its own.
    with field.agent:
        field.ingest(log.with_columns(version=pl.lit("v3")))
        field.ingest(worse.drop("last_week").with_columns(version=pl.lit("v4"), shadow=True))
        report = field.status(29)
    assert report.decision == "reject"
    wanted = [expected(its).expected[NAMES.index(metric)] for its in (log, worse)]
    assert [arm.estimate.value for arm in report.arms] == pytest.approx(wanted)


def test_an_audit_gives_them(tmp_path):
    log, goals = sales(), [{"name": "covers", "metric": "interval_coverage", "min": 0.6}]
    with unlabelled(tmp_path, log, MODEL | {"goals": goals}) as agent:
        audit(agent, tmp_path / "audit.csv", log, size=400, goal="covers")
        report = model_report(agent)
    for name, value in zip(NAMES, expected(log).expected, strict=True):
        assert report.audits[0].metrics[name].low < value < report.audits[0].metrics[name].high
    assert (report.goals[0].verdict, report.goals[0].judged_on) == ("met", "audits")


@pytest.mark.parametrize("names", [("quantile_0.10", "quantile_0.5", "quantile_.9"), ("p10", "p50", "p90")])
def test_compare_and_init_recognise_them_and_export_keeps_them(tmp_path, command, names):
    log = sales(300)
    named = log.rename(dict(zip(("quantile_0.1", "prediction", "quantile_0.9"), names, strict=True)))
    named.write_csv(tmp_path / "log.csv")
    found = command("compare", "log.csv", "log.csv", "--format", "json").model()
    assert found["metrics"]["interval_coverage"]["value"] == pytest.approx(expected(log).expected[1])
    assert found["metrics"]["interval_coverage"]["nominal"] == 0.8
    assert found["metrics"]["mae"]["value"] == pytest.approx(
        (log["outcome"] - log["prediction"]).abs().mean()
    )
    command("init", "log.csv", "--model", "demand")
    assert "quantiles: [0.1, 0.5, 0.9]" in (tmp_path / "robust-agent.yaml").read_text()
    command("ingest", "log.csv")
    command("export", "--model", "demand", "--output", "out.parquet")
    assert (
        pl.read_parquet(tmp_path / "out.parquet")["quantile_0.9"].to_list() == log["quantile_0.9"].to_list()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantiles": [10, 90]}, "for 10% write 0.1"),
        ({"quantiles": [0.5, 0.50]}, "listed twice"),
        ({"baseline": "outcome"}, "must name the input"),
        ({"task": "binary", "classes": ["a", "b"], "quantiles": [0.5]}, "does not apply"),
        ({"quantiles": [0.9], "goals": [{"name": "g", "metric": "interval_coverage", "min": 0.7}]}, "two or"),
        (MODEL | {"goals": [{"name": "g", "metric": "interval_coverage", "min": 80}]}, "write 0.8"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, sqlite, settings, message):
    with pytest.raises(UserError, match=message):
        open_agent(tmp_path, sqlite, PLAIN | settings)


def test_intervals_cover_on_heavy_tails_and_alike_rows():
    population, rng = Population("forecast", True, 5), np.random.default_rng(0)

    def sample(count, source=population):
        return measure(source.task, summarise(source.task, source.draw(rng, count)), names=NAMES)

    truth, runs = sample(200_000, Population("forecast", True)), [sample(500) for _ in range(150)]
    for name in NAMES:
        assert np.mean([its[name].low <= truth[name].value <= its[name].high for its in runs]) >= 0.91
