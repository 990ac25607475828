"""Labels that do not represent their rows. The truth is always the same rows with every label."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, recall_score, roc_auc_score

from benchmarks.populations import Population
from robust_agent.core.times import DAY, HOUR
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.judge import Evidence, Requirement, judge_on
from robust_agent.metrics.labels.sample import Strata
from robust_agent.metrics.labels.weighing import scaled
from robust_agent.metrics.measure import estimate_of, measure
from robust_agent.metrics.summary import folded, summarise
from tests.metrics.logs import (
    BINARY,
    MULTICLASS,
    MULTILABEL,
    REGRESSION,
    TASKS,
    random_rows,
    rows_of,
    table_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = 7000
MARCH = 1_772_323_200 * 1_000_000
"""The first of that month."""
PLACE = np.arange(ROWS)
DAYS = PLACE // 1000
NEW = PLACE % 5 < 2
CHANCE = np.random.default_rng(99).random(ROWS)


def evidence(task, rows, labelled, period=DAY, periods=DAYS, **segments):
    rows = replace(rows, labelled=np.asarray(labelled))

    def by(keys):
        return {key: summarise(task, rows[keys == key]) for key in np.unique(keys).tolist()}

    divided = {name: by(values.astype(str)) for name, values in segments.items()}
    strata = Strata(by(MARCH + periods * period), period, by(np.where(NEW, "v2", "v1")), divided)
    return Evidence(task, folded(task, summarise(task, rows)), strata=strata)


def judged(found, metric="accuracy", **limits):
    return judge_on(Requirement(metric, **limits), found)


def bounds(labels, metric, of_class=None):
    return labels.bounds(estimate_of(labels.task, labels.summary, metric, of_class), metric, of_class)


def right(chance):
    rng = np.random.default_rng(1)
    predicted = rng.integers(2, size=ROWS)
    return rows_of(predicted, np.where(rng.random(ROWS) < chance, predicted, 1 - predicted))


def off_by(size):
    outcome = np.random.default_rng(1).normal(100, 10, ROWS)
    predicted = np.random.default_rng(2).normal(0, 1, ROWS) * size + outcome
    return rows_of(predicted, outcome)


def harmed(rows, where):
    other = rows[np.where(where, np.random.default_rng(2).permutation(ROWS), PLACE)]
    return replace(rows, predicted=other.predicted, scores=other.scores)


@pytest.mark.parametrize(
    ("labelled", "named", "cure"),
    [
        (DAYS < 2, "no row since 3 March has a label", "outcomes.wait"),
        (PLACE < 40, "no row since 2 March has a label", "outcomes.wait"),
        (DAYS > 3, "no row before 5 March has a label", "audit"),
        (DAYS % 3 > 0, "no row of 1 March, 4 March or 7 March has a label", "audit"),
        (~NEW, "no row of version v2 has a label", "audit"),
        (~NEW | (PLACE % 1000 == 0), "only 7 of the 2,800 rows of version v2 have a label", "audit"),
        (PLACE % 3 > 0, "no row where shop is 0 has a label", "audit"),
    ],
)
def test_the_reason_names_the_rows_without_labels(labelled, named, cure):
    found = judged(evidence(BINARY, right(0.95), labelled, shop=PLACE % 3), min=0.85)
    assert found.verdict == "undecided" and found.reason.startswith(named) and cure in found.reason


def test_the_first_labels_of_a_day_do_not_decide_it():
    found = judged(evidence(BINARY, right(0.99), PLACE < 40, HOUR, PLACE * 24 // ROWS), min=0.8)
    assert found.verdict == "undecided" and "no row since 1 March 01:00" in found.reason


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("lacking", [DAYS > 3, NEW], ids=["time", "version"])
def test_bounds_hold_whatever_a_gap_hides(task, lacking):
    rows = harmed(random_rows(task, ROWS), lacking)
    labels, truth = evidence(task, rows, ~lacking).labels, measure(task, summarise(task, rows))
    for name, estimate in measure(task, labels.summary).items():
        if (found := labels.bounds(estimate, name, None)).low is not None and truth[name].value is not None:
            assert found.low <= truth[name].value <= found.high, name
            assert labels.allow(estimate, name, None).high != np.inf
    for name in task.classes if task.per_class else ():
        found = bounds(labels, "recall", name)
        assert 0 < found.low <= estimate_of(task, summarise(task, rows), "recall", name).value <= found.high


@pytest.mark.parametrize("task", TASKS)
def test_uneven_coverage_is_reweighted_as_sample_weights_would(task):
    rows = replace(harmed(random_rows(task, ROWS), NEW), weight=1.0 + PLACE % 3, unit=PLACE % 500)
    labelled = ~NEW | (CHANCE < 0.25)
    labels = evidence(task, rows, labelled).labels
    stands_for = np.where(NEW, rows.weight[NEW].sum() / rows.weight[NEW & labelled].sum(), 1)
    by_hand = replace(rows, weight=rows.weight * stands_for)[labelled]
    found = measure(task, labels.summary)
    for name, expected in measure(task, summarise(task, by_hand)).items():
        if metrics_for(task)[name].source != "traffic":
            assert found[name].value == pytest.approx(expected.value), name
            assert found[name].low == (expected.low and pytest.approx(expected.low, rel=1e-3)), name
    oracle = mean_absolute_error if task.numeric else accuracy_score
    truth, allowed = (
        oracle(rows.outcome, rows.predicted, sample_weight=rows.weight),
        bounds(labels, task.row_metric),
    )
    assert allowed.low < truth < allowed.high < 1.25 * allowed.low
    assert "by version" in labels.bias


def test_scaling_leaves_the_served_rows_alone():
    summary = summarise(BINARY, random_rows(BINARY, 500, latency=CHANCE[:500], failed=CHANCE[:500] < 0.1))
    before, after = measure(BINARY, summary), measure(BINARY, scaled(BINARY, summary, 0.01))
    assert all(
        after[name].low == pytest.approx(its.low) for name, its in before.items() if its.low and name != "f1"
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.9])
def test_random_labels_cost_nothing_though_thin_strata_are_empty(task, share):
    shop = (CHANCE[::-1] ** 3 * 60).astype(int)
    found = evidence(task, random_rows(task, ROWS), share > CHANCE, shop=shop)
    estimate = estimate_of(task, found.summary, task.row_metric, None)
    assert found.labels.summary is found.summary and found.labels.bias is None
    assert found.labels.allow(estimate, task.row_metric, None) is estimate


@pytest.mark.parametrize(("period", "periods"), [(DAY, DAYS), (HOUR, PLACE * 24 // ROWS)])
def test_labels_that_merely_lag_decide_a_clear_goal(period, periods):
    rare = table_rows(90, 10, 10, ROWS - 110)[np.random.default_rng(0).permutation(ROWS)]
    for task, rows, goal in (
        (BINARY, right(0.95), {"min": 0.85}),
        (BINARY, rare, {"metric": "recall", "min": 0.7}),
        (BINARY, random_rows(BINARY, ROWS), {"metric": "roc_auc", "min": 0.75}),
        (REGRESSION, off_by(1), {"metric": "rmse", "max": 1.5}),
    ):
        found = evidence(task, rows, PLACE < 0.95 * ROWS, period, periods)
        assert (judged(found, **goal).verdict, found.labels.bias) == ("met", None)


def test_a_sure_violation_on_the_labelled_days_stands():
    found = evidence(BINARY, right(0.5), DAYS < 4)
    assert [judged(found, metric, min=0.85).verdict for metric in ("accuracy", "recall", "f1")] == [
        "violated"
    ] * 3
    assert judged(found, min=0.65).verdict == "undecided"
    found = evidence(REGRESSION, off_by(10), DAYS < 4)
    found = replace(found, reference=summarise(REGRESSION, off_by(1)))
    goals = ({"max": 4}, {"max_drop": 3}, {"max": 6}, {"max": 1e6}, {"max_drop": 1e6})
    assert [judged(found, "mae", **its).verdict for its in goals] == ["violated"] * 2 + ["undecided"] * 3
    errors = bounds(found.labels, "mae")
    assert (errors.low, errors.high) == (pytest.approx(4 / 7 * 10 * np.sqrt(2 / np.pi), rel=0.05), np.inf)


def test_gaps_in_two_divisions_add_up():
    labels = evidence(BINARY, right(1), (DAYS > 0) & ~NEW).labels
    assert bounds(labels, "accuracy").low == pytest.approx(0.6 * 6 / 7, abs=0.005)


def test_a_second_uneven_division_stretches_the_interval():
    poor = PLACE % 3 == 0
    rows = right(np.where(poor, 0.5, 0.95))
    labelled = np.where(poor, 0.6, 1) * np.where(NEW, 0.2, 1) > CHANCE
    found = bounds(evidence(BINARY, rows, labelled, shop=poor).labels, "accuracy")
    assert found.low < accuracy_score(rows.outcome, rows.predicted) < found.value - 0.02


@pytest.mark.parametrize(
    ("chosen", "named"),
    [
        (lambda sure: sure > 0.35, "no row with a score from 0.15 to 0.85 has a label"),
        (lambda sure: sure < 0.15, "no row with a score under 0.35 or over 0.65 has a label"),
    ],
)
def test_scores_without_labels_are_named(chosen, named):
    rows = random_rows(BINARY, ROWS)
    found = judged(evidence(BINARY, rows, chosen(abs(rows.scores - 0.5))), min=0.78)
    assert found.verdict == "undecided" and found.reason.startswith(named)


@pytest.mark.parametrize("task", [MULTICLASS, MULTILABEL])
def test_confident_rows_do_not_speak_for_several_classes(task):
    rows = random_rows(task, ROWS)
    sure = rows.scores.max(1) > 0.8 if task.exclusive else abs(rows.scores[:, 1] - 0.5) > 0.3
    labels = evidence(task, rows, sure).labels
    assert bounds(labels, "accuracy").low < accuracy_score(rows.outcome, rows.predicted)
    assert labels.bias.startswith("no row with a score")


def test_scores_that_are_sampled_unevenly_are_reweighted():
    rows = random_rows(BINARY, ROWS)
    labels = evidence(BINARY, rows, (abs(rows.scores - 0.5) < 0.2) | (CHANCE < 0.25)).labels
    for name, oracle, of in (
        ("accuracy", accuracy_score, rows.predicted),
        ("recall", recall_score, rows.predicted),
        ("roc_auc", roc_auc_score, rows.scores),
        ("log_loss", log_loss, rows.scores),
    ):
        found = bounds(labels, name)
        assert found.low < oracle(rows.outcome, of) < found.high < found.low + 0.1, name


def test_mistakes_that_are_reported_more_often_are_not_taken_for_a_sample():
    rows = random_rows(BINARY, ROWS)
    found = evidence(BINARY, rows, (rows.predicted != rows.outcome) | (CHANCE < 0.4))
    judgement = judged(found, min=accuracy_score(rows.outcome, rows.predicted) - 0.02)
    assert judgement.verdict == "undecided" and "by the outcome" in judgement.reason


def test_a_segment_with_only_chargebacks_is_not_reweighted():
    rows = rows_of(np.zeros(ROWS, int), (CHANCE < 0.05).astype(int))
    found = evidence(BINARY, rows, ~NEW | (rows.outcome == 1))
    assert judged(found, min=0.9).verdict == "undecided" and "version v2" in found.labels.bias


def test_flagged_rows_speak_for_precision_only_if_they_are_covered_evenly():
    rows = random_rows(BINARY, ROWS)
    flagged = rows.predicted == 1
    assert judged(evidence(BINARY, rows, flagged & (CHANCE < 0.5)), "precision", min=0.7).verdict == "met"
    for some in (DAYS < 2, rows.scores > 0.9):
        assert judged(evidence(BINARY, rows, flagged & some), "precision", min=0.7).verdict == "undecided"


@pytest.mark.parametrize("kept", [lambda rank: rank < 0.9, lambda rank: abs(rank - 0.5) < 0.4])
def test_numbers_whose_extremes_lack_labels_meet_nothing(kept):
    rows = off_by(1)
    found = judged(evidence(REGRESSION, rows, kept(rows.predicted.argsort().argsort() / ROWS)), "mae", max=1)
    assert found.verdict == "undecided" and "predictions" in found.reason


@pytest.mark.parametrize(
    ("runs", "shares_outcome", "growth"), [(DAYS, True, 0), (0 * DAYS, True, 0), (DAYS, False, 1)]
)
def test_short_horizons_do_not_speak_for_a_forecast(runs, shares_outcome, growth):
    horizon = PLACE // 5 % 10
    rows = replace(off_by(1 + growth * horizon), shares_outcome=np.full(ROWS, shares_outcome))
    found = judged(evidence(REGRESSION, rows, horizon < 7 - runs, periods=runs), "mae", max=4)
    assert found.verdict == "undecided" and "outcomes.wait" in found.reason
    assert ("horizon" in found.reason) == shares_outcome


@pytest.mark.parametrize(("known", "named"), [(range(4), True), (range(8, 12), False)])
def test_a_segment_whose_highest_numbers_lack_labels_may_be_the_horizon(known, named):
    ahead = PLACE // 5 % 12
    found = judged(evidence(REGRESSION, off_by(1), np.isin(ahead, known), ahead=ahead), "mae", max=4)
    assert found.verdict == "undecided"
    assert found.reason.startswith("no row where ahead is 4 or more has a label") == named
    assert ("`outcomes.wait` to the longest horizon" in found.reason) == named


def test_rows_that_share_outcomes_may_be_labelled_at_random():
    rows = replace(off_by(1), shares_outcome=np.ones(ROWS, bool))
    assert judged(evidence(REGRESSION, rows, CHANCE < 0.1), "mae", max=1).verdict == "met"


def test_silence_is_no_error_where_a_prediction_never_gets_a_report():
    def fraud(tp, fp, *, reviewed=False):
        rows = table_rows(tp, fp, 30, ROWS - 30 - tp - fp)
        presumed = (rows.predicted > rows.outcome) & (not reviewed)
        return evidence(BINARY, replace(rows, presumed_wrong=presumed), rows.labelled)

    for blocked in (fraud(0, 200), fraud(1, 199)):
        for metric, limits in (("precision", {"min": 0.7}), ("false_positive_rate", {"max": 0.01})):
            found = judged(blocked, metric, **limits)
            assert found.verdict == "undecided" and "`censored`" in found.reason
        assert [judged(blocked, "recall", min=floor).verdict for floor in (0.7, 0.95)] == [
            "undecided",
            "violated",
        ]
        assert judged(blocked, min=0.9).verdict == "met"
    for poor in (fraud(20, 180), fraud(0, 200, reviewed=True)):
        assert [judged(poor, metric, min=0.7).verdict for metric in ("precision", "recall")] == [
            "violated"
        ] * 2
    assert judged(fraud(0, 5), "recall", min=0.7).verdict == "violated"


def test_figures_are_of_the_labelled_rows_with_an_interval_for_all():
    rows, labelled = right(np.where(NEW, 0.6, 0.95)), ~NEW | (CHANCE < 0.2)
    figure = evidence(BINARY, rows, labelled).figures(["accuracy"])["accuracy"]
    assert figure.value == pytest.approx(accuracy_score(rows.outcome[labelled], rows.predicted[labelled]))
    assert figure.low < accuracy_score(rows.outcome, rows.predicted) < figure.high == figure.value


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_slice_learns_from_the_whole_which_rows_lack_labels(share):
    rows, labelled = right(np.where(NEW, 0.6, 0.97)), ~NEW | (share > CHANCE)
    strata = Strata(whole=evidence(BINARY, rows, labelled).labels, subject="shop")
    one = Evidence(BINARY, summarise(BINARY, replace(rows, labelled=labelled)[::3]), strata=strata)
    assert [judged(one, min=floor).verdict for floor in (0.88, 0.5)] == ["undecided", "met"]
    assert "version" in judged(one, min=0.88).reason


@pytest.mark.parametrize("named", ["highest scores", "some times", "some versions"])
def test_only_some_of_the_flagged_rows_may_be_blocked(named):
    rows = random_rows(BINARY, ROWS)
    blocked = {"highest scores": rows.scores > 0.8, "some times": DAYS > 2, "some versions": NEW}[named]
    outcome = np.where(blocked & (rows.predicted == 1), 0, rows.outcome)
    found = evidence(
        BINARY, replace(rows, outcome=outcome, presumed_wrong=rows.predicted > outcome), rows.labelled
    )
    judgement = judged(found, "precision", min=0.7)
    assert judgement.verdict == "undecided" and named in judgement.reason
    assert judged(found, "precision", min=0.97).verdict == "violated"
    assert evidence(
        BINARY, replace(rows, presumed_wrong=rows.predicted > rows.outcome), rows.labelled
    ).labels.fair


def test_sets_of_labels_that_are_reported_more_when_wrong_are_bounded():
    population = Population("multilabel")
    task, rows = population.task, population.draw(np.random.default_rng(5), ROWS)
    wrong = task.errors(rows) > 0
    found = bounds(evidence(task, rows, wrong | (CHANCE < 0.5)).labels, "accuracy")
    assert found.value + 0.05 < 1 - wrong.mean() < found.high + 0.01
    assert evidence(task, rows, CHANCE < 0.5).labels.fair
