from dataclasses import replace

import numpy as np
import pytest

from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.judge import Evidence, Requirement, judge, judge_on, overall
from robust_agent.metrics.summary import Summary, summarise
from tests.metrics.logs import (
    BINARY,
    MULTICLASS,
    MULTILABEL,
    REGRESSION,
    TASKS,
    label_bias,
    random_rows,
    real_log,
    rows_of,
    table,
    table_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def verdict(summary, metric, task=BINARY, reference=None, **limits):
    return judge(task, Requirement(metric, **limits), summary, reference).verdict


def partly(rows, labelled, task=BINARY, **changes):
    return summarise(task, replace(rows, labelled=labelled, **changes))


def chance(count):
    return np.random.default_rng(99).random(count)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"min": 0.7}, "met"),
        ({"min": 0.79}, "undecided"),
        ({"min": 0.9}, "violated"),
        ({"max": 0.7}, "violated"),
        ({"min": 0.7, "max": 0.9}, "met"),
        ({"min": 0.7, "max": 0.81}, "undecided"),
        ({"max_drop": 0.2}, "met"),
        ({"max_drop": 0.1}, "undecided"),
        ({"max_drop": 0.02}, "violated"),
    ],
)
def test_the_whole_interval_decides(limits, expected):
    assert (
        verdict(table(400, 50, 100, 450), "recall", reference=table(900, 50, 100, 450), **limits) == expected
    )


def test_a_drop_is_toward_the_worse_side_of_each_metric():
    good, bad = table(900, 100, 100, 900), table(700, 100, 300, 900)
    assert verdict(bad, "false_negative_rate", reference=good, max_drop=0.05) == "violated"
    assert verdict(good, "false_negative_rate", reference=bad, max_drop=0.05) == "met"
    rows = random_rows(REGRESSION, 2000)
    near, under = (summarise(REGRESSION, replace(rows, predicted=rows.predicted - by)) for by in (0, 2))
    assert verdict(under, "bias", REGRESSION, near, max_drop=0.5) == "violated"
    assert verdict(near, "bias", REGRESSION, under, max_drop=0.5) == "met"


def test_the_labels_said_to_be_needed_about_settle_it():
    needed = judge(BINARY, Requirement("recall", min=0.8), table(82, 10, 18, 90), None).labels_needed
    times = (200 + needed) / 200
    assert verdict(table(*(round(1.05 * times) * n for n in (82, 10, 18, 90))), "recall", min=0.8) == "met"
    assert (
        verdict(table(*(round(0.6 * times) * n for n in (82, 10, 18, 90))), "recall", min=0.8) == "undecided"
    )


def test_no_number_of_labels_makes_up_for_a_small_or_missing_reference():
    goal, window = Requirement("recall", max_drop=0.02), table(8000, 0, 2000, 10)
    judgement = judge(BINARY, goal, window, table(40, 0, 10, 10))
    assert judgement.labels_needed is None and "reference is too small" in judgement.reason
    assert "needs a reference" in judge(BINARY, goal, window, None).reason


def test_few_events_are_undecided_with_the_labels_needed():
    rows = table_rows(5, 0, 0, 195, scores=np.linspace(1, 0, 200))
    judgement = judge(BINARY, Requirement("roc_auc", min=0.6), summarise(BINARY, rows), None)
    assert (judgement.verdict, judgement.labels_needed) == ("undecided", 1000)


@pytest.mark.parametrize("many", [{"comparisons": 50}, {"looks": 8760}])
def test_many_checks_need_stronger_evidence(many):
    goal, slightly, plainly = Requirement("recall", min=0.8), table(147, 0, 53, 9), table(100, 0, 100, 9)
    assert judge(BINARY, goal, slightly, None).verdict == "violated"
    assert judge(BINARY, goal, slightly, None, **many).verdict == "undecided"
    assert judge(BINARY, goal, plainly, None, **many).verdict == "violated"


def test_a_few_units_ask_for_more_units_rather_than_more_labels():
    rows = table_rows(9000, 0, 1000, 0, unit=np.arange(10_000) % 3)
    judgement = judge(BINARY, Requirement("recall", min=0.85), summarise(BINARY, rows), None)
    assert (judgement.verdict, judgement.labels_needed) == ("undecided", None)
    assert "too few units (about 3)" in judgement.reason


def test_a_goal_for_one_class():
    summary = summarise(MULTICLASS, rows_of([0, 1, 1] * 100, [0, 1, 2] * 100))
    assert verdict(summary, "recall", MULTICLASS, min=0.9, of_class="a") == "met"
    assert verdict(summary, "recall", MULTICLASS, min=0.9, of_class="c") == "violated"


def test_the_largest_error_is_judged_as_observed():
    summary = summarise(REGRESSION, rows_of([1.0, 2.0], [2.0, 6.0]))
    assert [verdict(summary, "max_error", REGRESSION, max=limit) for limit in (4, 3.9)] == ["met", "violated"]


def test_without_labels_only_traffic_is_judged():
    summary = partly(table_rows(500, 0, 0, 500), np.zeros(1000, bool))
    assert (verdict(summary, "accuracy", min=0.1), verdict(summary, "error_rate", max=0.01)) == (
        "undecided",
        "met",
    )


def test_only_frauds_reported_is_undecided_until_silence_has_a_meaning():
    rows = table_rows(210, 140, 90, 99_560)
    reported, configured = partly(rows, rows.outcome == 1), summarise(BINARY, rows)
    for metric, floor, truth in (
        ("precision", 0.8, "violated"),
        ("accuracy", 0.99, "met"),
        ("recall", 0.6, "met"),
    ):
        judgement = judge(BINARY, Requirement(metric, min=floor), reported, None)
        assert judgement.verdict == "undecided" and "outcomes.default" in judgement.reason
        assert verdict(configured, metric, min=floor) == truth
    goal = Requirement("precision", max_drop=0.05)
    assert judge(BINARY, goal, configured, reported).reason.startswith(
        "in the reference, every label is 'yes'"
    )


def test_only_flagged_rows_read_decides_precision_but_not_recall():
    rows = table_rows(400, 100, 400, 4100)
    summary = partly(rows, rows.predicted == 1)
    assert "audit" in label_bias(BINARY, summary)
    assert (verdict(summary, "recall", min=0.9), verdict(summary, "precision", min=0.7)) == (
        "undecided",
        "met",
    )


def test_a_few_reported_negatives_do_not_make_precision_believable():
    rows = table_rows(400, 600, 100, 20_000)
    summary = partly(rows, (rows.outcome == 1) | (chance(len(rows)) < 0.02))
    assert verdict(summary, "precision", min=0.8) == "undecided"


def test_censored_rows_never_give_a_false_verdict():
    rows = table_rows(900, 100, 100, 9000)
    blocked = (rows.predicted == 1) & (chance(len(rows)) < 0.9)
    judgement = judge(BINARY, Requirement("recall", min=0.8), partly(rows, ~blocked, censored=blocked), None)
    assert judgement.verdict == "undecided" and "Censored" in judgement.reason
    rows = random_rows(REGRESSION, 1000)
    lost = abs(rows.predicted - rows.outcome) > 1
    assert verdict(partly(rows, ~lost, REGRESSION, censored=lost), "rmse", REGRESSION, max=0.8) == "undecided"


def test_slightly_uneven_coverage_blocks_only_the_verdicts_it_could_turn():
    rows = table_rows(39_000, 5000, 11_000, 45_000)
    summary = partly(rows, (rows.predicted == 1) | (chance(len(rows)) < 0.83))
    assert label_bias(BINARY, summary) is None
    assert (verdict(summary, "recall", min=0.8), verdict(summary, "recall", min=0.7)) == ("undecided", "met")


@pytest.mark.parametrize("task", TASKS)
def test_random_coverage_is_not_bias_but_coverage_by_prediction_is(task):
    rows = random_rows(task, 3000)
    for share in (0.02, 0.5, 0.9):
        assert label_bias(task, partly(rows, chance(3000) < share, task)) is None
    predicted = rows.predicted[:, 0] if task is MULTILABEL else rows.predicted
    assert label_bias(task, partly(rows, (predicted > predicted.mean()) | (chance(3000) < 0.1), task))


def test_a_window_of_one_class_is_judged_as_far_as_its_missing_labels_allow():
    rows = table_rows(0, 10, 0, 990)
    assert label_bias(BINARY, summarise(BINARY, rows)) is None
    assert verdict(summarise(BINARY, rows), "specificity", min=0.95) == "met"
    most = partly(rows, chance(1000) < 0.9)
    assert (verdict(most, "accuracy", min=0.8), verdict(most, "accuracy", min=0.95)) == ("met", "undecided")


@pytest.mark.parametrize("task", TASKS)
def test_every_metric_can_be_judged_on_any_window(task):
    rows = random_rows(task, 2000, latency=np.ones(2000))
    uneven = (rows.predicted.reshape(2000, -1)[:, 0] > 0.5) | (chance(2000) < 0.85)
    for summary in (Summary(), summarise(task, rows[:1]), partly(rows, uneven, task)):
        for name in list(metrics_for(task))[:: 1 if task in (BINARY, REGRESSION) else 3]:
            judgement = judge(task, Requirement(name, max_drop=0), summary, summary)
            assert judgement.verdict != "violated" and (judgement.verdict == "met" or judgement.reason), name


@pytest.mark.parametrize(
    ("name", "metric", "drop", "expected"),
    [
        ("electricity", "f1", 0.05, "violated"),
        ("bike_sharing", "rmse", 20, "violated"),
        ("occupancy", "f1", 0.05, "met"),
    ],
)
def test_real_logs_get_the_right_verdict(shared_data, name, metric, drop, expected):
    task, reference, production, _ = real_log(shared_data / name)
    assert (
        verdict(summarise(task, production), metric, task, summarise(task, reference), max_drop=drop)
        == expected
    )


def test_the_worst_verdict_is_the_overall_one():
    assert overall(["met", "undecided", "violated"]) == "violated"
    assert (overall(["met", "undecided"]), overall(["met"]), overall([])) == ("undecided", "met", "undecided")


@pytest.mark.parametrize("scale", [1e-3, 50.0])
def test_equal_weights_change_no_judgement(scale):
    few_units = table_rows(400, 50, 100, 450, unit=np.arange(1000) % 5)
    for rows, metric in (
        (table_rows(400, 50, 100, 450), "recall"),
        (few_units, "recall"),
        (random_rows(BINARY, 40), "roc_auc"),
    ):
        plain, weighted = (
            judge(BINARY, Requirement(metric, min=0.79), summarise(BINARY, one), None)
            for one in (rows, replace(rows, weight=np.full(len(rows), scale)))
        )
        assert plain.verdict == weighted.verdict == "undecided" and plain.reason == weighted.reason
        assert (weighted.labels_needed or 0) == pytest.approx(plain.labels_needed or 0, rel=0.1)


def test_evidence_sets_the_level_and_what_can_be_met():
    floor, evidence = Requirement("recall", min=0.75), Evidence(BINARY, table(400, 50, 100, 450))
    assert judge_on(floor, evidence).verdict == "met"
    assert judge_on(floor, replace(evidence, level=lambda _: 1e-6)).verdict == "undecided"
    doubted = replace(evidence, doubt="rows were lost")
    assert judge_on(floor, doubted).reason == "rows were lost"
    assert judge_on(Requirement("recall", min=0.9), doubted).verdict == "violated"
    errors = Evidence(REGRESSION, summarise(REGRESSION, random_rows(REGRESSION, 100)))
    found = [
        judge_on(Requirement("max_error", max=most), replace(errors, complete=complete)).verdict
        for most, complete in ((10, True), (10, False), (1, False))
    ]
    assert found == ["met", "undecided", "violated"]
