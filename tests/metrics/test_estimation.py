from dataclasses import replace

import numpy as np
import pytest

from robust_agent.core.packing import pack, unpack
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge, summarise
from robust_agent.metrics.unlabelled.estimation import Calibration, calibrate, estimate
from tests.metrics.logs import BINARY, MULTICLASS, MULTILABEL, REGRESSION, random_rows, real_log, table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def overconfident(task, count, seed, sharpness=2.0):
    rows = random_rows(task, count, seed, sharpness)
    squares = rows.scores**2
    whole = squares.sum(1, keepdims=True) if task is MULTICLASS else squares + (1 - rows.scores) ** 2
    return replace(rows, scores=squares / whole)


def unlabelled(task, rows):
    return summarise(task, replace(rows, labelled=np.zeros(len(rows), bool)))


def contrary(rows):
    return summarise(BINARY, replace(rows, outcome=1 - rows.outcome))


@pytest.fixture(scope="module")
def calibration():
    return calibrate(BINARY, summarise(BINARY, overconfident(BINARY, 10_000, 0)))


@pytest.mark.parametrize("task", [BINARY, MULTICLASS, MULTILABEL])
def test_a_fall_caused_by_harder_inputs_is_estimated_without_labels(task):
    fitted = unpack(pack(calibrate(task, summarise(task, overconfident(task, 10_000, 0)))), Calibration)
    hard, easy = overconfident(task, 5000, 1, sharpness=0.9), overconfident(task, 3000, 2)
    found = estimate(task, fitted, merge(task, [unlabelled(task, hard), summarise(task, easy)]), [])
    truth = measure(task, summarise(task, hard))
    assert (found.rows, found.withdrawn, found.record.labels) == (5000, None, 3000)
    assert len(found.metrics) >= 10
    for name, estimated in found.metrics.items():
        assert estimated.value == pytest.approx(truth[name].value, abs=0.035), name
        assert estimated.low < estimated.value < estimated.high


def test_the_latest_labels_withdraw_it_however_long_it_was_right(calibration):
    sound = [summarise(BINARY, overconfident(BINARY, 2000, seed)) for seed in range(1, 40)]
    window, wrong = (
        unlabelled(BINARY, overconfident(BINARY, 500, 50)),
        contrary(overconfident(BINARY, 1000, 51)),
    )
    found = estimate(BINARY, calibration, window, [*sound, wrong, window])
    assert found.metrics == {} and found.withdrawn.startswith("the latest 1,000 labels contradict")
    assert (found.record.periods, found.record.contradicted) == (40, 1)
    assert estimate(BINARY, calibration, window, [wrong, *sound, window]).withdrawn is None


def test_selective_labels_do_not_count_against_it(calibration):
    rows = overconfident(BINARY, 4000, 1)
    summary = summarise(BINARY, replace(rows, labelled=rows.outcome == 1))
    found = estimate(BINARY, calibration, summary, [summary])
    assert (found.record, found.withdrawn, found.rows) == (None, None, 4000)
    assert found.metrics["accuracy"].value == pytest.approx(np.mean(rows.predicted == rows.outcome), abs=0.02)


def test_nothing_is_estimated_without_scores_or_with_every_label(calibration):
    assert calibrate(BINARY, table(100, 100, 100, 100)) is None
    assert calibrate(BINARY, summarise(BINARY, random_rows(BINARY, 20))) is None
    assert calibrate(REGRESSION, summarise(REGRESSION, random_rows(REGRESSION, 200))) is None
    assert estimate(BINARY, calibration, summarise(BINARY, random_rows(BINARY, 30_000)), []) is None


def test_it_is_withdrawn_on_electricity(shared_data):
    task, reference, production, _ = real_log(shared_data / "electricity")
    history = [summarise(task, production[start : start + 2000]) for start in range(0, len(production), 2000)]
    found = estimate(task, calibrate(task, summarise(task, reference)), history[-1], history)
    assert found.withdrawn and not found.metrics
    assert found.record.mean_error > 2 * found.record.mean_error_assuming_no_change
