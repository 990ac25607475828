from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from robust_agent import tasks
from robust_agent.core.arrays import Rows
from robust_agent.metrics.measure import measure
from robust_agent.metrics.sampling.design import aim, threshold, uniform_design
from robust_agent.metrics.sampling.reviewers import among_all, between_two
from robust_agent.metrics.sampling.weighted import Sampled, Weighted, labelled_metrics
from robust_agent.metrics.summary import summarise
from robust_agent.sections.audits.review import Review

TASKS = {
    "binary": tasks.TASKS["binary"](("a", "b")),
    "multiclass": tasks.TASKS["multiclass"](("a", "b", "c")),
    "multilabel": tasks.TASKS["multilabel"](("a", "b", "c")),
    "regression": tasks.TASKS["regression"](output_range=(0, 100)),
}
BINARY = TASKS["binary"]


def population(kind, count, random, spread=3):
    every = np.ones(count, bool)
    if kind == "regression":
        outcome = random.normal(50, 10, count)
        return Rows(outcome + random.normal(1, 4, count), every, outcome, every)
    odds = np.exp(random.normal(0, spread, count if kind == "binary" else (count, 3)))
    if kind == "multiclass":
        scores = odds / odds.sum(1, keepdims=True)
        return Rows(
            scores.argmax(1), every, (scores.cumsum(1) < random.random((count, 1))).sum(1), every, scores
        )
    scores, answer = odds / (1 + odds), int if kind == "binary" else bool
    outcome = random.random(scores.shape) < scores
    return Rows((scores > 0.5).astype(answer), every, outcome.astype(answer), every, scores)


def measure_weighted(task, rows, probabilities, names, controls=None, totals=None):
    controls, totals = (np.zeros((len(rows), 1)), np.zeros(1)) if controls is None else (controls, totals)
    return Sampled.of([Weighted(task, rows, probabilities, controls, totals, rows.labelled)]).measure(names)


def oracle(kind, rows, weights):
    y, p, s, w = rows.outcome, rows.predicted, rows.scores, {"sample_weight": weights}
    if kind == "regression":
        return {
            "rmse": sk.root_mean_squared_error(y, p, **w),
            "mae": sk.mean_absolute_error(y, p, **w),
            "r2": sk.r2_score(y, p, **w),
            "mape": sk.mean_absolute_percentage_error(y, p, **w),
        }
    expected = {"accuracy": sk.accuracy_score(y, p, **w)}
    if kind == "binary":
        expected |= {
            "recall": sk.recall_score(y, p, **w),
            "f1": sk.f1_score(y, p, **w),
            "roc_auc": sk.roc_auc_score(y, s, **w),
            "average_precision": sk.average_precision_score(y, s, **w),
            "brier": sk.brier_score_loss(y, s, **w),
        }
    else:
        expected |= {f"f1_{how}": sk.f1_score(y, p, average=how, **w) for how in ("macro", "micro")}
        expected["roc_auc_macro"] = sk.roc_auc_score(y, s, multi_class="ovr", **w)
    if kind == "multilabel":
        return expected | {"hamming_loss": sk.hamming_loss(y, p, **w)}
    return expected | {
        "mcc": sk.matthews_corrcoef(y, p, **w),
        "cohen_kappa": sk.cohen_kappa_score(y, p, **w),
        "log_loss": sk.log_loss(y, s, **w),
    }


@pytest.mark.parametrize("kind", TASKS)
def test_weighted_metrics_agree_with_scikit_learn(kind):
    random = np.random.default_rng(0)
    rows, probabilities = population(kind, 400, random), random.uniform(0.01, 0.2, 400)
    expected = oracle(kind, rows, 1 / probabilities)
    found = measure_weighted(TASKS[kind], rows, probabilities, list(expected))
    assert {name: estimate.value for name, estimate in found.items()} == pytest.approx(expected)


@pytest.mark.parametrize("kind", TASKS)
def test_an_audit_of_every_row_gives_the_ordinary_metrics(kind):
    task, rows = TASKS[kind], population(kind, 600, np.random.default_rng(1))
    names = labelled_metrics(task)
    found = measure_weighted(task, rows, np.ones(600), names)
    for name, usual in measure(task, summarise(task, rows), names=names).items():
        assert found[name].value == pytest.approx(usual.value), name
        if usual.low is not None and not name.endswith(("_macro", "_micro")):
            assert found[name].high - found[name].low == pytest.approx(usual.high - usual.low, rel=0.2), name


@given(st.sampled_from(list(TASKS)), st.integers(1, 40), st.integers(0, 1000))
def test_small_samples_give_ordered_intervals_or_a_reason(kind, count, seed):
    random, task = np.random.default_rng(seed), TASKS[kind]
    rows, sample = population(kind, count, random, spread=9), random.uniform(1e-6, 1, count)
    names = [name for name in labelled_metrics(task) if name.startswith(("f1", "acc", "r", "mcc"))]
    for found in measure_weighted(task, rows, sample, names).values():
        assert found.reason if found.low is None else found.low <= found.value <= found.high


@pytest.mark.parametrize("right", [True, False])
def test_a_guided_draw_is_unbiased_and_saves_labels_if_the_calibration_is_right(right):
    random = np.random.default_rng(2)
    rows = population("binary", 8_000, random, spread=11)
    if not right:
        rows = replace(rows, outcome=rows.outcome ^ (random.random(len(rows)) < 0.05))
    truth = sk.accuracy_score(rows.outcome, rows.predicted)
    design = aim(uniform_design(BINARY, rows, None, None), rows, "accuracy", None, 0.6)
    weights, controls = design.appraise(rows)
    found = []
    for _ in range(250):
        keys = random.random(len(rows)) / weights
        drawn = keys < (limit := threshold(keys, 300))
        known = controls[drawn], controls.sum(0)
        found += measure_weighted(BINARY, rows[drawn], weights[drawn] * limit, ["accuracy"], *known).values()
    errors = np.array([estimate.value for estimate in found]) - truth
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(found))
    assert np.mean([estimate.low <= truth <= estimate.high for estimate in found]) > 0.92
    assert (np.mean(errors**2) < truth * (1 - truth) / 300 / 2) == right


def test_rows_of_one_unit_count_for_less():
    rows = population("binary", 30, np.random.default_rng(3))[np.arange(600) // 20]
    alone, together = (
        measure_weighted(BINARY, replace(rows, unit=units), np.full(600, 0.9), ["accuracy"])["accuracy"]
        for units in (None, np.arange(600) // 20)
    )
    assert together.high - together.low > 3 * (alone.high - alone.low)


def test_kappas_agree_with_statsmodels_and_scikit_learn():
    random, task = np.random.default_rng(4), TASKS["multiclass"]
    truth = random.integers(3, size=(200, 1))
    answers = np.where(random.random((200, 4)) < 0.7, truth, random.integers(3, size=(200, 4)))
    _, fleiss = among_all(task, np.arange(800) // 4, answers.ravel())
    assert fleiss.value == pytest.approx(fleiss_kappa(aggregate_raters(answers)[0]))
    again = [fleiss_kappa(aggregate_raters(random.choice(answers, 200))[0]) for _ in range(200)]
    assert fleiss.high - fleiss.low == pytest.approx(2 * 1.96 * np.std(again), rel=0.15)
    agreement, cohen = between_two(task, answers[:, 0], answers[:, 1])
    assert cohen.value == pytest.approx(sk.cohen_kappa_score(answers[:, 0], answers[:, 1]))
    assert agreement.value == np.mean(answers[:, 0] == answers[:, 1])


def test_kappa_is_undefined_when_every_answer_is_the_same():
    agreement, kappa = among_all(BINARY, np.arange(80) // 2, np.zeros(80, int))
    assert (agreement.value, kappa.value) == (1, None)


@pytest.mark.parametrize(
    ("kind", "answers", "stands"),
    [
        ("multiclass", ["a", "b", "a"], "a"),
        ("multiclass", ["a", "b", "c"], None),
        ("multilabel", ['["a"]', '["a","b"]', '["b","c"]'], '["a","b"]'),
        ("multilabel", ['["a"]', "[]"], None),
        ("regression", ["1.0", "2.0", "90.0"], "2.0"),
    ],
)
def test_the_answer_that_stands(kind, answers, stands):
    assert Review({"r": dict(zip("ABC", answers, strict=False))}).standing(TASKS[kind], "r").outcome == stands
