"""Models that rank, or answer freely."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import ndcg_score

from robust_agent.core.errors import UserError

RANKING = {"task": "ranking", "k": 3}
RANDOM = np.random.default_rng(0)
SCORES, RELEVANT = RANDOM.random((200, 6)), RANDOM.random((200, 6)) < 0.4
ORDER = np.argsort(-SCORES, axis=1)
TEXTS = [f"question number {row}" for row in range(200)]
FREEFORM = {
    "task": "freeform",
    "metrics": [
        {"name": "liked", "measurement": "rating"},
        {"name": "blank", "better": "lower", "mean": "prediction = 'no idea'"},
    ],
    "goals": [{"name": "helps", "metric": "blank", "max": 0.2}],
}


@pytest.fixture
def queries(tmp_path):
    outcome = [[str(item) for item in np.flatnonzero(row)] for row in RELEVANT]
    pl.DataFrame({"query": np.arange(200), "outcome": outcome}).write_parquet(tmp_path / "data.parquet")


@pytest.fixture
def questions(tmp_path):
    frame = pl.DataFrame({"question": TEXTS})
    frame.write_parquet(tmp_path / "data.parquet")
    return frame


@pytest.mark.parametrize(
    "form",
    [
        lambda order: order,
        lambda order: order.astype(str).tolist(),
        lambda order: {"prediction": order, "scores": order / 7},
        lambda order: pl.DataFrame({"items": order.tolist()}),
        lambda order: [{"prediction": row} for row in order.tolist()],
    ],
)
def test_a_ranking_has_scikit_learns_ndcg(benchmark, queries, form):
    versions = {"a": lambda rows: form(ORDER[rows["query"]]), "b": lambda rows: ORDER[rows["query"], ::-1]}
    a, b = benchmark(versions, RANKING, perturbations=[]).versions.values()
    first, second = (ndcg_score(RELEVANT, scores, k=3) for scores in (SCORES, -SCORES))
    assert a.clean.estimate.value == pytest.approx(first)
    assert (b.against_first.drop.value, b.against_first.changed.value) == pytest.approx((first - second, 1))


@pytest.mark.parametrize("batch_size", [1, 64])
def test_lists_may_be_short_and_a_failure_finds_nothing(benchmark, queries, batch_size):
    def ranked(rows):
        return [ORDER[row, : row % 4].tolist() if row % 50 else None for row in rows["query"]]

    goals = [{"name": "some", "metric": "hit_rate", "min": 0.1}]
    report = benchmark({"v": ranked}, RANKING, goals=goals, perturbations=[], batch_size=batch_size)
    hits = [row % 50 > 0 and RELEVANT[row, ORDER[row, : row % 4]].any() for row in range(200)]
    clean = report.versions["v"].clean
    assert (clean.failed, clean.goals) == (4, {"some": "met"})
    assert clean.metrics["hit_rate"].value == pytest.approx(np.mean(hits))


def test_free_answers_need_no_outcomes(benchmark, questions):
    seen = []

    def reply(texts):
        seen.extend(texts)
        return ["yes" if text.startswith("question") else "no idea" for text in texts]

    perturbations = {"case": {"severities": [0.5], "withstand": 0.5}}
    report = benchmark({"v": reply}, FREEFORM, kind="text", perturbations=perturbations)
    version, lost = report.versions["v"], np.mean([not text.startswith("question") for text in seen[200:]])
    (step,) = version.perturbations["case"].steps
    assert (report.metric, version.clean.goals, version.verdict) == ("blank", {"helps": "met"}, "violated")
    assert (step.estimate.value, step.drop.value, step.changed.value) == pytest.approx((lost,) * 3)
    assert "accuracy" not in step.metrics


def test_with_no_metric_of_its_own_the_failures_are_counted(benchmark, questions):
    def reply(texts):
        return [None if text.endswith("7") else text for text in texts]

    report = benchmark({"v": reply}, {"task": "freeform"}, kind="text", perturbations=[])
    assert (report.metric, report.versions["v"].clean.estimate.value) == ("error_rate", pytest.approx(0.1))


def test_outcomes_are_asked_for_by_what_needs_them(benchmark, questions, tmp_path):
    settings = {"kind": "text", "data": {"path": "data.parquet", "inputs": ["question"]}, "perturbations": []}
    goals = [{"name": "exact", "metric": "accuracy", "min": 0.9}]
    with pytest.raises(UserError, match="it has no outcomes, which the goal exact needs"):
        benchmark({"v": list}, FREEFORM, goals=goals, **settings)
    questions.with_columns(outcome=pl.Series(["yes", None] * 100)).write_parquet(tmp_path / "data.parquet")
    with pytest.raises(UserError, match="row 2: it has no outcome"):
        benchmark({"v": list}, FREEFORM, goals=goals, **settings)
    assert benchmark({"v": list}, FREEFORM, **settings).versions["v"].verdict == "met"


@pytest.mark.parametrize(
    "answer", [str, lambda row: {"a": row, "b": [1]}, lambda row: [[row, 1], [2, 3]], '{{"a": {}}}'.format]
)
def test_a_free_answer_is_kept_whole(benchmark, tmp_path, answer):
    outcome = [answer(row if row % 4 else 999) for row in range(200)]
    pl.DataFrame({"n": np.arange(200), "outcome": outcome}).write_ndjson(tmp_path / "data.jsonl")
    versions = {"v": lambda rows: [answer(int(row)) for row in rows["n"]]}
    report = benchmark(versions, {"task": "freeform"}, data="data.jsonl", perturbations=[])
    assert (report.metric, report.versions["v"].clean.estimate.value) == ("accuracy", 0.75)
