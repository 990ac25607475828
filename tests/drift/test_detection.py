"""Real changes are found, named in their own units, ranked, and end."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift.streams import Traffic, clock, watch
from robust_agent.core.arrays import Inputs, Observations, Rows
from robust_agent.drift.episodes.changes import episodes
from robust_agent.drift.settings import Settings
from robust_agent.tasks import TASKS
from tests.drift.traffic import add, changes_after, row_of, table


def figures(change):
    return [float(text) for text in re.findall(r"(?<![\w.])-?\d+\.?\d*", change.description)]


def test_one_abrupt_shift_is_one_episode_in_the_inputs_own_units():
    rng = np.random.default_rng(1)
    reference = table({"humidity": rng.normal(41, 10, 5000)}, start=-1)
    values = np.append(rng.normal(41, 10, 1000), rng.normal(63, 10, 9000))
    (episode,) = episodes(watch(reference, [table({"humidity": values})]))
    (change,) = episode.changes
    assert change.description.startswith("humidity: median ")
    assert figures(change) == pytest.approx([41, 63], abs=2)
    assert 950 <= row_of(change.onset) <= 1000 < row_of(change.detected) <= 1050
    assert (change.kind, change.ended) == ("input", None)


@pytest.mark.parametrize(("size", "within"), [(0.25, 4000), (-0.5, 500), (1, 125)])
def test_a_shift_is_found_soon(size, within):
    (change,) = changes_after(add(size), rows=within)
    assert change.signal == "x4"
    assert change.strength == pytest.approx(abs(size), rel=0.4)


def test_a_change_of_spread_gives_the_middle_of_the_values():
    def widen(x):
        x[4] *= 2

    (change,) = changes_after(widen)
    assert figures(change) == pytest.approx([80, -1.28, 1.28, -2.56, 2.56], rel=0.25)


def test_a_flipped_correlation_names_the_pair():
    def flip(x):
        x[0] -= 1.6 * x[1]

    first = episodes(changes_after(flip))[0].changes[0]
    assert first.kind == "dependence"
    assert {"x0", "x1"} == set(re.findall(r"x\d", first.description))
    assert figures(first) == pytest.approx([0.8, -0.8], abs=0.1)


def test_the_input_that_breaks_from_a_cluster_ranks_above_its_partners():
    rng = np.random.default_rng(2)

    def cluster(size):
        return dict(zip("abcd", rng.normal(size=size) + 0.5 * rng.normal(size=(4, size)), strict=True))

    broken = cluster(1500)
    broken["c"] = rng.permutation(broken["c"])
    (episode,) = episodes(watch(table(cluster(5000), start=-1), [table(broken)]))
    assert episode.changes[0].signal == "c"


def test_the_cause_ranks_above_its_partner_the_outputs_and_the_loss():
    (episode,) = episodes(changes_after(add(2, line=0), error_rate=0.5))
    assert [change.signal for change in episode.changes if change.kind in ("input", "dependence")] == ["x0"]
    assert episode.changes[0].signal == "x0"
    assert {"score", "prediction", "loss"} <= {change.signal for change in episode.changes}


def test_an_input_called_loss_is_not_the_loss():
    rng = np.random.default_rng(3)
    (change,) = watch(
        table({"loss": rng.normal(size=3000)}, start=-1), [table({"loss": rng.normal(2, 1, 500)})]
    )
    assert (change.signal, change.kind) == ("loss", "input")


def test_a_rising_error_rate_alarms_and_a_falling_one_does_not():
    (change,) = changes_after(None, error_rate=0.25)
    assert change.kind == "loss"
    assert figures(change) == pytest.approx([10, 25], abs=5)
    assert changes_after(None, error_rate=0.0) == []


def test_a_share_of_categories():
    rng = np.random.default_rng(4)
    plans = ["basic", "plus", "pro"]
    reference = table(categorical={"plan": rng.choice(plans, 5000, p=[0.6, 0.3, 0.1]).tolist()}, start=-1)
    (change,) = watch(
        reference, [table(categorical={"plan": rng.choice(plans, 2000, p=[0.4, 0.2, 0.4]).tolist()})]
    )
    assert "share of 'pro'" in change.description
    assert figures(change) == pytest.approx([10, 40], abs=3)


@pytest.mark.parametrize("width", [3, 4096])
def test_embeddings_alarm_only_when_they_move(width):
    rng = np.random.default_rng(5)

    def vectors(size, shift=0.0):
        return {"text": (rng.standard_normal((size, width), np.float32) + shift).astype(np.float32)}

    reference = table(vector=vectors(300), start=-1)
    batches = [
        table(vector=vectors(600)),
        table(vector=vectors(300, 0.7 * rng.choice([-1, 1], width)), start=600),
    ]
    (change,) = watch(reference, batches)
    assert change.signal == "text"
    assert row_of(change.detected) >= 600


def answers(task, times, rng, *, worse):
    size, everywhere = len(times), np.ones(len(times), bool)
    if task.kind == "regression":
        predicted = rng.normal(100, 30, size)
        outcome = predicted + rng.normal(0, 15 if worse else 5, size)
    elif task.kind == "multilabel":
        predicted = rng.random((size, 3)) < 0.5
        outcome = predicted ^ (rng.random((size, 3)) < (0.3 if worse else 0.05))
    else:
        predicted = rng.integers(3, size=size)
        outcome = (predicted + (rng.random(size) < (0.4 if worse else 0.1))) % 3
    return Observations(times, Rows(predicted, everywhere, outcome, everywhere), Inputs())


@pytest.mark.parametrize("kind", ["regression", "multilabel", "multiclass"])
def test_the_loss_of_every_task_with_no_inputs_or_scores(kind):
    task, rng = TASKS[kind](() if kind == "regression" else ("a", "b", "c")), np.random.default_rng(6)
    reference = answers(task, clock(-3000, 0), rng, worse=False)
    batches = [
        answers(task, clock(0, 2000), rng, worse=False),
        answers(task, clock(2000, 2500), rng, worse=True),
    ]
    (change,) = watch(reference, batches, task=task)
    assert change.kind == "loss"
    assert row_of(change.detected) >= 2000


def test_an_episode_gains_changes_ends_and_is_followed_by_another():
    traffic = Traffic("independent", 7, width=6)
    reference = traffic.reference(5000)

    def both(x):
        x[4:] += 1.5

    phases = [None, add(1.5), both, None, add(-1.5)]
    batches = [traffic.rows(clock(1000 * i, 1000 * i + 1000), change) for i, change in enumerate(phases)]
    first, second = episodes(watch(reference, batches))
    onsets = {change.signal: row_of(change.onset) for change in first.changes}
    assert onsets == pytest.approx({"x4": 1000, "x5": 2000}, abs=50)
    assert row_of(first.ended) == pytest.approx(3000, abs=50)
    assert (row_of(second.onset), second.ended) == (pytest.approx(4000, abs=50), None)


def test_a_further_step_in_a_changed_input_alerts_again():
    traffic = Traffic("independent", 8, width=6)
    batches = [traffic.rows(clock(0, 2000), add(0.6)), traffic.rows(clock(2000, 3000), add(2.5))]
    (episode,) = episodes(watch(traffic.reference(5000), batches))
    later, earlier = episode.changes
    assert row_of(later.onset) == pytest.approx(2000, abs=50)
    assert (earlier.ended, later.ended) == (later.onset, None)


def test_a_fault_that_shows_only_by_day_stays_one_change():
    traffic = Traffic("daily", 9, width=6)
    times = clock(0, 12_000)

    def by_day(x):
        x[4] += 4 * (np.arange(len(times)) % 2857 < 1400)

    (change,) = watch(traffic.reference(), [traffic.rows(times, by_day)])
    assert (change.signal, change.ended) == ("x4", None)


def test_a_gross_shift_alarms_from_the_first_rows_with_a_shuffled_undated_reference():
    traffic = Traffic("ar1", 10, width=6)
    reference = replace(traffic.reference()[traffic.rng.permutation(20_000)], timestamps=None)
    assert [change.signal for change in watch(reference, [traffic.rows(clock(0, 800), add(5))])] == ["x4"]


def test_the_two_settings():
    traffic = Traffic("independent", 11, width=6)
    reference, rows = traffic.reference(5000), [traffic.rows(clock(0, 3000), add(0.4))]
    (usual,) = watch(reference, rows)
    (eager,) = watch(reference, rows, Settings(false_alarm_rows=100_000))
    assert eager.detected < usual.detected
    assert watch(reference, rows, Settings(min_shift=1.0)) == []


def test_without_a_reference_a_sudden_change_is_found_and_becomes_normal():
    traffic = Traffic("independent", 12, width=6)
    phases = [(0, 2000, None), (2000, 5000, add(6)), (5000, 5500, add(8))]
    first, second = watch(None, [traffic.rows(clock(start, stop), change) for start, stop, change in phases])
    assert figures(first) == pytest.approx([0, 6], abs=0.5)
    assert figures(second) == pytest.approx([6, 8], abs=0.5)
    assert row_of(first.onset) == pytest.approx(2000, abs=50)
    assert first.ended < second.onset


def test_a_reference_without_outcomes_pins_the_loss_to_the_first_labels():
    traffic = Traffic("independent", 13, width=6)
    reference = traffic.reference(5000)
    reference = replace(reference, rows=replace(reference.rows, labelled=np.zeros(5000, bool)))
    (change,) = watch(
        reference, [traffic.rows(clock(0, 1500)), traffic.rows(clock(1500, 5000), error_rate=0.3)]
    )
    assert (change.kind, change.ended) == ("loss", None)


def test_rows_of_weight_zero_raise_no_loss_alarm():
    def found(weight):
        traffic, wrong = Traffic("independent", 1, width=4), np.arange(3000) % 2 == 0
        reference, rows = (
            traffic.reference(3000),
            traffic.rows(clock(0, 3000), error_rate=np.where(wrong, 1, 0.1)),
        )
        rows = replace(rows, rows=replace(rows.rows, weight=np.where(wrong, weight, 1.0)))
        return [change.kind for change in watch(reference, [rows])]

    assert (found(0.0), found(0.5)) == ([], ["loss"])
