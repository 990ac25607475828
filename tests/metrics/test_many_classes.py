"""Enough classes that they are summarised a few at a time, and their scores are binned."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, hinge_loss, log_loss, roc_auc_score

from robust_agent.core.times import DAY, HOUR
from robust_agent.metrics.measure import measure, per_class
from robust_agent.metrics.summary import merge, summarise, totals_of
from robust_agent.metrics.unlabelled.estimation import calibrate
from robust_agent.sections import calibrations
from robust_agent.sections.assessment import period_for
from robust_agent.store.database import Database
from robust_agent.tasks import TASKS
from tests.metrics.logs import MULTICLASS, random_rows
from tests.metrics.test_summary import assert_same, messy_rows

TASK = TASKS["multiclass"](tuple(map(str, range(120))))


def test_each_class_keeps_its_own_losses_and_ranking():
    rows = random_rows(TASK, 3000)
    summary = summarise(TASK, rows)
    assert totals_of(TASK, summary).scores.cleared
    whole = measure(TASK, summary)["log_loss"].value
    assert whole == pytest.approx(log_loss(rows.outcome, rows.scores, labels=range(120)))
    for label, found in per_class(TASK, summary, classes=["0", "57", "119"]).items():
        truth, score = rows.outcome == int(label), rows.scores[:, int(label)]
        assert found["log_loss"].value == pytest.approx(log_loss(truth, score))
        assert found["brier"].value == pytest.approx(brier_score_loss(truth, score))
        assert found["hinge_loss"].value == pytest.approx(hinge_loss(truth, np.log(score / (1 - score))))
        assert found["roc_auc"].value == pytest.approx(roc_auc_score(truth, score), abs=1e-3)


def test_late_labels_give_the_same_summary():
    rows = messy_rows(TASK, 3500, seed=1)
    unlabelled = replace(rows, labelled=np.zeros(len(rows), bool))
    late = merge(TASK, [summarise(TASK, unlabelled), summarise(TASK, rows, labels_only=True)])
    at_once = summarise(TASK, rows)
    assert_same(TASK, late, at_once)
    first, second = (totals_of(TASK, summary).served_scores.entries for summary in (late, at_once))
    assert np.array_equal(first.keys, second.keys)
    assert np.array_equal(first.counts, second.counts)


def test_a_timeline_of_many_scores_is_made_of_stored_days():
    assert period_for(7 * DAY, 50_000, columns=3) == 6 * HOUR
    assert period_for(7 * DAY, 50_000, columns=1000) == DAY
    assert period_for(2 * DAY, 15_000, columns=1000) == DAY
    assert period_for(DAY, 15_000, columns=1000) == HOUR


def test_a_kept_calibration_is_fitted_once_and_follows_its_reference(tmp_path, monkeypatch):
    fits = []
    monkeypatch.setattr(calibrations, "calibrate", lambda *given: fits.append(1) or calibrate(*given))
    first, second = (summarise(MULTICLASS, random_rows(MULTICLASS, 500, seed)) for seed in range(2))
    database = Database(f"sqlite:///{tmp_path / 'kept.db'}")
    with database.session() as session:
        for reference in (first, first, second):
            found = calibrations.kept_calibration(session, "m", MULTICLASS, reference)
            assert np.array_equal(found.weights, calibrate(MULTICLASS, reference).weights)
    database.close()
    assert len(fits) == 2
