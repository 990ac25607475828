from dataclasses import replace

import numpy as np
import pytest

from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Strata
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge, summarise
from robust_agent.metrics.unlabelled.estimation import Calibration, History, calibrate, estimate
from robust_agent.metrics.unlabelled.scored import scored, stretches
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


def after(task, calibration, days, window, ahead=1):
    """The estimate for one day's rows, so many days after the last of `days`."""
    history = History({day * DAY: scored(task, its) for day, its in enumerate(days)})
    strata = Strata({(len(days) - 1 + ahead) * DAY: window}, DAY)
    return estimate(calibration, Evidence(task, window, strata=strata), history)


def spoiled(task, count, seed, share):
    """So many of the rows get another row's outcome, which no score foretells."""
    rows = overconfident(task, count, seed)
    outcome, some = rows.outcome.copy(), int(share * count)
    outcome[:some] = np.roll(outcome[:some], 1, 0)
    return replace(rows, outcome=outcome)


def width(found, name="accuracy"):
    return found.metrics[name].high - found.metrics[name].low


@pytest.fixture(scope="module")
def calibration():
    return calibrate(BINARY, summarise(BINARY, overconfident(BINARY, 10_000, 0)))


@pytest.mark.parametrize("task", [BINARY, MULTICLASS, MULTILABEL])
def test_a_fall_caused_by_harder_inputs_is_estimated_without_labels(task):
    fitted = unpack(pack(calibrate(task, summarise(task, overconfident(task, 10_000, 0)))), Calibration)
    hard, easy = overconfident(task, 5000, 1, sharpness=0.9), overconfident(task, 3000, 2)
    found = after(task, fitted, [summarise(task, easy)], unlabelled(task, hard))
    truth = measure(task, summarise(task, hard))
    assert (found.rows, found.withdrawn, found.record.labels) == (5000, None, 3000)
    assert len(found.metrics) >= 10
    for name, estimated in found.metrics.items():
        assert estimated.value == pytest.approx(truth[name].value, abs=0.035), name
        assert estimated.low < estimated.value < estimated.high


def test_the_latest_labels_withdraw_it_however_long_it_was_right(calibration):
    sound = [summarise(BINARY, overconfident(BINARY, 500, seed)) for seed in range(1, 40)]
    wrong = [contrary(overconfident(BINARY, 250, seed)) for seed in range(50, 54)]
    window = unlabelled(BINARY, overconfident(BINARY, 500, 60))
    found = after(BINARY, calibration, [*sound, *wrong], window)
    assert found.metrics == {} and found.withdrawn.startswith("the latest 2,500 labels of 7 days contradict")
    assert (found.record.periods, found.record.contradicted) == (43, 4)
    assert after(BINARY, calibration, [*wrong, *sound], window).withdrawn is None


def test_one_ruined_day_of_labels_widens_the_next_days_interval_toward_it(calibration):
    sound = [summarise(BINARY, overconfident(BINARY, 500, seed)) for seed in range(1, 30)]
    ruined, window = (
        contrary(overconfident(BINARY, 500, 50)),
        unlabelled(BINARY, overconfident(BINARY, 500, 60)),
    )
    found = after(BINARY, calibration, [*sound, ruined], window)
    assert found.metrics["accuracy"].low < measure(BINARY, ruined)["accuracy"].high


@pytest.mark.parametrize("task", [BINARY, MULTICLASS, MULTILABEL])
def test_it_covers_days_that_differ_in_ways_that_no_score_shows(task):
    shares, name = (
        np.random.default_rng(0).uniform(0, 0.4, 60),
        "accuracy" if task.exclusive else "hamming_loss",
    )
    rows = [spoiled(task, 1500, seed, share) for seed, share in enumerate(shares, 1)]
    days = [summarise(task, its) for its in rows]
    fitted, history = calibrate(task, merge(task, days[:10])), {}
    held = {True: [], False: []}
    for day, summary in enumerate(days):
        for knows in held if day >= 40 else ():
            window = Evidence(task, blind := unlabelled(task, rows[day]), strata=Strata({day * DAY: blind}))
            found = estimate(fitted, window, History(history if knows else {})).metrics[name]
            held[knows].append(found.low <= measure(task, summary, names=[name])[name].value <= found.high)
        history[day * DAY] = scored(task, summary)
    assert np.mean(held[True]) >= 0.9 and np.mean(held[False]) < 0.7


def test_it_widens_with_the_time_since_the_last_label_only_where_days_differ(calibration):
    window = unlabelled(BINARY, overconfident(BINARY, 500, 60))
    shares = 0.3 * (np.sin(np.arange(40) / 2) > 0.5)
    alike = [summarise(BINARY, overconfident(BINARY, 1000, seed)) for seed in range(1, 41)]
    unlike = [summarise(BINARY, spoiled(BINARY, 1000, seed, its)) for seed, its in enumerate(shares, 1)]
    assert width(after(BINARY, calibration, alike, window, 200)) < 1.1 * width(
        after(BINARY, calibration, [], window)
    )
    soon, late = (after(BINARY, calibration, unlike, window, ahead) for ahead in (1, 200))
    assert width(late) > width(soon) and (soon.days_ahead, late.days_ahead) == (1, 200)
    assert after(BINARY, calibration, unlike, window, -300).days_ahead == 0


def test_days_that_got_labels_of_one_outcome_are_no_part_of_its_record(calibration):
    rows = [overconfident(BINARY, 500, seed) for seed in range(1, 21)]
    days = [summarise(BINARY, its) for its in rows[:10]]
    days += [summarise(BINARY, replace(its, labelled=its.outcome == 1)) for its in rows[10:]]
    found = after(BINARY, calibration, days, unlabelled(BINARY, overconfident(BINARY, 500, 60)))
    assert (found.withdrawn, found.record.periods, found.record.labels) == (None, 10, 5000)


@pytest.mark.parametrize("task", [BINARY, MULTICLASS, MULTILABEL])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_stretch_of_rows_gives_what_their_summary_does(task, weighted):
    rows = random_rows(task, 250, weight=np.random.default_rng(0).uniform(1, 5, 250) if weighted else None)
    found = stretches(task, rows, 100)
    assert [its.labels for its in found] == [100, 100, 50]
    expected = scored(task, summarise(task, rows[100:200]))
    assert found[1].bins.tolist() == expected.bins.tolist()
    assert found[1].sums == pytest.approx(expected.sums, rel=1e-5)
    assert stretches(task, replace(rows, labelled=~rows.labelled), 100) == []


def test_selective_labels_do_not_count_against_it(calibration):
    rows = overconfident(BINARY, 4000, 1)
    summary = summarise(BINARY, replace(rows, labelled=rows.outcome == 1))
    found = after(BINARY, calibration, [summary], summary)
    assert (found.record, found.withdrawn, found.rows) == (None, None, 4000)
    assert found.metrics["accuracy"].value == pytest.approx(np.mean(rows.predicted == rows.outcome), abs=0.02)


def test_nothing_is_estimated_without_scores_or_with_every_label(calibration):
    assert calibrate(BINARY, table(100, 100, 100, 100)) is None
    assert calibrate(BINARY, summarise(BINARY, random_rows(BINARY, 20))) is None
    assert calibrate(REGRESSION, summarise(REGRESSION, random_rows(REGRESSION, 200))) is None
    assert after(BINARY, calibration, [], summarise(BINARY, random_rows(BINARY, 30_000))) is None


def test_it_owns_up_to_its_errors_on_electricity(shared_data):
    task, reference, production, _ = real_log(shared_data / "electricity")
    history = [summarise(task, production[start : start + 2000]) for start in range(0, len(production), 2000)]
    found = after(task, calibrate(task, summarise(task, reference)), history[:-1], history[-1])
    truth = measure(task, history[-1])["accuracy"].value
    assert found.metrics["accuracy"].low < truth < found.metrics["accuracy"].value - 0.05
    assert found.record.mean_error > 2 * found.record.mean_error_assuming_no_change
