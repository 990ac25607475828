"""The loss, rare classes and the confidence, on days that differ as real ones do."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.drift.daily import Model, changes
from benchmarks.drift.further import second_change
from benchmarks.drift.logs import load
from benchmarks.drift.planted import guessing, more_errors, replay
from benchmarks.drift.streams import MONDAY, SETTINGS, feed, watch
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.drift.daily.swings import Series, measure_swings
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher


def day(instant):
    return (instant - MONDAY) / DAY


def loss_changes(model, reference, rows, matured=None):
    watcher = Watcher(model.task, SETTINGS, fit_baseline(model.task, reference, SETTINGS))
    for its in rows:
        times = its.timestamps if matured is None else matured(its)
        order = np.argsort(times, kind="stable")
        watcher.observe_labels(times[order], its[order])
    return [change for change in watcher.updates() if change.kind in ("loss", "outcome")]


def spoiled(rows, where):
    outcome = np.where(where, 1 - rows.rows.predicted, rows.rows.outcome)
    return replace(rows, rows=replace(rows.rows, outcome=outcome))


@pytest.mark.parametrize("reference", ["dated", "undated"])
@pytest.mark.parametrize("errors", [(0.1, 0.2, 0.5), (0.02, 0.07, 0.3)])
def test_a_collapse_during_a_decline_is_found_within_hours(reference, errors):
    rows, lapsed = second_change(np.random.default_rng(1), "loss", reference, errors=errors)
    assert (rows <= 250, lapsed) == (True, False)


def test_labels_of_earlier_days_end_no_change():
    model, rng = Model(500), np.random.default_rng(1)
    reference, rows = (
        model.days(-10, 0, rng),
        model.days(0, 12, rng),
    )
    rows = spoiled(rows, (day(rows.timestamps) > 8) & (np.arange(len(rows)) % 3 == 0))
    late = day(rows.timestamps) < 7
    (change,) = (it for it in loss_changes(model, reference, [rows[~late], rows[late]]) if it.kind == "loss")
    assert change.ended is None


def test_labels_of_a_bad_spell_that_is_over_open_no_change():
    model, rng = Model(500), np.random.default_rng(1)
    reference, rows = model.days(-10, 0, rng), model.days(0, 12, rng)
    bad, turn = abs(day(rows.timestamps) - 5) < 2, np.arange(len(rows))
    rows, late = spoiled(rows, bad & (turn % 3 == 0)), bad & (turn % 2 == 0)
    (change,) = (it for it in loss_changes(model, reference, [rows[~late], rows[late]]) if it.kind == "loss")
    assert day(change.ended) == pytest.approx(7, abs=1)


def test_a_loss_that_is_only_part_of_the_way_back_has_not_recovered():
    rng = np.random.default_rng(1)
    phases = [
        Model(error=error).days(*days, rng) for error, *days in ((0.1, -9, 0), (0.6, 0, 4), (0.22, 4, 16))
    ]
    assert [it.ended for it in loss_changes(Model(), phases[0], phases[1:]) if it.kind == "loss"][-1:] == [
        None
    ]


def test_a_collapse_among_the_first_labels_does_not_become_the_norm():
    rng = np.random.default_rng(1)
    rows = Model().days(0, 2, rng)
    turn = np.arange(len(rows))
    found = watch(None, [spoiled(rows, (turn > 300) & (turn % 2 == 0))], task=Model().task)
    assert [(it.signal, it.ended) for it in found] == [("loss", None)]


def test_a_rare_class_that_grows_again_is_found_within_two_days():
    rng = np.random.default_rng(1)
    earlier, *rows = (
        Model(2000, rare=rare).days(*days, rng)
        for rare, *days in ((0.01, -9, 0), (0.02, 0, 18), (0.08, 18, 21))
    )
    found = [it for it in watch(earlier, rows, task=Model().task) if it.signal == "prediction"]
    assert [18 < day(it.detected) < 20.1 for it in found] == [False, True]


def test_swings_are_those_that_were_drawn_whatever_step_lies_among_them():
    rng, size = np.random.default_rng(0), 2000
    levels = 0.05 * rng.normal(size=size) + rng.binomial(100, 0.3, size) / 100 + (np.arange(size) > 900)
    swings = measure_swings(Series(levels, np.full(size, 100.0), np.ones(size)), np.zeros(size, int), 0.21)
    assert swings.day**0.5 == pytest.approx(0.05, rel=0.1)
    assert swings.correlation < 0.1


@pytest.mark.parametrize(
    ("model", "signal", "fault", "words"),
    [
        (Model(200, swing=0.3), "loss", {"error": 0.3}, "loss: error rate"),
        (Model(rare=0.02), "prediction", {"rare": 0.04}, "prediction: share of '"),
        (Model(rare=0.04), "prediction", {"rare": 0.02}, "prediction: share of '"),
        (Model(1000, 50, rare=0.01), "prediction", {"rare": 0.02}, "prediction: share of '49'"),
        (Model(100, 5, rare=0.2, swing=0.2), "score", {"confidence": 0.8}, "score: me"),
    ],
)
def test_a_lasting_fault_is_one_change_that_ends_with_it(model, signal, fault, words):
    (change,) = changes(model, signal, fault, 1, days=(10, 30, 50))
    assert change.description.startswith(words)
    assert 10 <= day(change.detected) <= 24
    assert day(change.ended) == pytest.approx(30, abs=4)


def test_a_class_that_was_doubled_is_named_and_not_the_other():
    (change,) = changes(Model(2000, rare=0.01), "prediction", {"rare": 0.02}, 2, days=(2, 12, 12))
    assert change.description.startswith("prediction: share of '1' ")
    assert change.ended is None


def test_bad_days_seldom_alarm_where_the_reference_is_shuffled_and_undated():
    model, rng = Model(300, swing=0.4), np.random.default_rng(3)
    found = loss_changes(model, model.reference("undated", rng), [model.days(0, 120, rng)])
    assert sum(change.kind == "loss" and day(change.detected) > 7 for change in found) <= 1


def test_a_second_fault_is_a_new_change_and_its_repair_does_not_end_the_first():
    model, rng = Model(60, swing=0.2), np.random.default_rng(4)
    phases = [(0.22, 0, 30), (0.55, 30, 45), (0.22, 45, 70)]
    rows = [replace(model, error=error).days(first, last, rng) for error, first, last in phases]
    first, second = loss_changes(model, model.reference("dated", rng), rows)
    assert day(first.detected) < 30 <= day(second.detected) < 35
    assert second.ended is None


@pytest.mark.parametrize("batch", [0, 7 * DAY])
def test_labels_that_come_shuffled_or_by_the_week(batch):
    model, rng = Model(40, error=0.3, swing=0.3), np.random.default_rng(5)
    reference, rows = model.reference("dated", rng), model.days(0, 63, rng)
    rows = spoiled(rows, (day(rows.timestamps) >= 42) & (rng.random(len(rows)) < 0.45))

    def matured(its):
        first = (its.timestamps // batch + 1) * batch if batch else its.timestamps
        return first + rng.integers(1000 if batch else 5 * DAY, size=len(its))

    (change,) = loss_changes(model, reference, [rows], matured)
    assert 42 <= day(change.detected) <= 56


def test_errors_that_are_always_known_first_are_no_lasting_alarm():
    model, rng = Model(100), np.random.default_rng(6)

    def matured(its):
        return its.timestamps + 5 * DAY * (its.rows.predicted == its.rows.outcome)

    found = loss_changes(model, model.reference("dated", rng), [model.days(0, 40, rng)], matured)
    assert [change for change in found if change.ended is None or day(change.detected) > 8] == []


def sampled(rows, rng, rate):
    """Of the rows whose answer was a right 0, one in `rate` is kept, and stands for the others."""
    plain = (rows.rows.predicted == 0) & (rows.rows.outcome == 0)
    weighed = replace(rows, rows=replace(rows.rows, weight=np.where(plain, float(rate), 1.0)))
    return weighed[~plain | (rng.random(len(rows)) < 1 / rate)]


def test_sampling_that_weights_make_up_for_is_no_change():
    model, rng = Model(error=0.2), np.random.default_rng(7)
    rows = [model.days(0, 3, rng), sampled(model.days(3, 20, rng), rng, 10)]
    assert loss_changes(model, model.reference("dated", rng), rows) == []


def test_errors_in_a_few_heavy_rows_are_found_and_told_by_their_weight():
    model, rng = Model(1000), np.random.default_rng(8)
    reference, rows = model.reference("dated", rng), model.days(0, 14, rng)
    heavy = np.arange(len(rows)) % 50 == 0
    rows = spoiled(rows, heavy & (day(rows.timestamps) >= 5))
    rows = replace(rows, rows=replace(rows.rows, weight=np.where(heavy, 49.0, 1.0)))
    (change,) = loss_changes(model, reference, [rows])
    assert 5 <= day(change.detected) <= 8
    assert float(change.description.split()[-1].rstrip("%")) == pytest.approx((100 + 10) / 2, abs=3)


def test_a_spoiled_stretch_of_the_reference_does_not_blunt_the_alarm():
    model, rng = Model(), np.random.default_rng(9)
    reference = model.reference("dated", rng)
    reference = spoiled(reference, abs(day(reference.timestamps) + 10) < 1)
    (change,) = loss_changes(model, reference, [replace(model, error=0.25).days(0, 2, rng)])
    assert day(change.detected) < 1


@pytest.mark.parametrize("kind", ["dated", "none"])
def test_restarts_and_batches_change_nothing(kind):
    model, rng = Model(80, error=0.3, rare=0.05, swing=0.3), np.random.default_rng(10)
    reference = model.reference(kind, rng)
    batches = [model.days(0, 25, rng), replace(model, error=0.6, rare=0.2).days(25, 40, rng)]
    baseline, state, found = reference and fit_baseline(model.task, reference, SETTINGS), None, {}
    for rows in batches:
        for start, stop in pairwise([0, *np.sort(rng.integers(len(rows), size=6)), len(rows)]):
            watcher = Watcher(model.task, SETTINGS, baseline, state)
            feed(watcher, rows[start:stop])
            found |= {change.key: change for change in watcher.updates()}
            state = unpack(pack(watcher.state), State)
    assert "loss" in {change.signal for change in found.values()}
    assert found == {change.key: change for change in watch(reference, batches, task=model.task)}


def test_a_reference_that_the_release_profiled_has_no_days_and_is_watched_against_the_recent_past():
    model, rng = Model(40, error=0.3, swing=0.3), np.random.default_rng(11)
    baseline = fit_baseline(model.task, model.reference("dated", rng), SETTINGS)
    for stats in (baseline.served, baseline.labelled):
        stats.days.clear()
    watcher = Watcher(model.task, SETTINGS, baseline)
    for rows in (model.days(0, 40, rng), replace(model, error=0.65).days(40, 54, rng)):
        feed(watcher, rows)
    assert [day(change.detected) >= 40 for change in watcher.updates()] == [True]


def test_faults_in_a_real_log(shared_data):
    log, rng = load(shared_data / "beijing_pm25"), np.random.default_rng(12)
    log = replace(log, served=log.served[:3000])
    faults = [more_errors(30)(log, rng), guessing(log, rng)]
    untouched, delays = replay(log, faults, log.production.timestamps[[1200, 2400]].tolist(), "loss")
    assert untouched == []
    assert delays.max() <= 14


def test_a_class_that_a_rolling_reference_learns_of_later():
    model, rng = Model(rare=0.1), np.random.default_rng(13)
    rows = model.days(0, 12, rng)
    stats = fit_baseline(model.task, replace(model, rare=0).days(-2, 0, rng), SETTINGS).served
    baseline = fit_baseline(model.task, rows, SETTINGS)
    baseline.served.days.update(stats.days)
    watcher = Watcher(model.task, SETTINGS, baseline)
    watcher.observe(rows)
    assert [change for change in watcher.updates() if change.signal == "prediction"] == []
