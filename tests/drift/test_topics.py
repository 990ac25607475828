"""New topics in a vector, by its nearest neighbours."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.drift.streams import clock
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import one_per_cause, topics_key
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.topics import FIRST_ROWS, Topics, TopicWatcher
from robust_agent.features import neighbours as sampling
from robust_agent.features.neighbours import Neighbours, fit_neighbours
from tests.support.topics import questions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
KNOWN = fit_neighbours(questions(1500, 0), dated=True)


def watch(vectors, known=KNOWN, cuts=(), times=None, settings=Settings(), state=None):  # noqa: B008
    """The watcher and its sample are stored and loaded at each cut."""
    times = clock(0, len(vectors)) if times is None else times
    state, found = state or Topics(), {}
    for moments, part in zip(np.split(times, cuts), np.split(vectors, cuts), strict=True):
        loaded = {"e": unpack(pack(known), Neighbours)} if known else {}
        watcher = TopicWatcher(loaded, settings, unpack(pack(state), Topics))
        found |= {change.key: change for change in watcher.observe(moments, {"e": part})}
        state = watcher.state
    return list((found | {change.key: change for change in watcher.settle()}).values())


def test_novelty_is_the_distance_to_the_nearest_over_the_spacing_around_them():
    reference, fresh = questions(190, 0), questions(50, 1, new=0.5)
    spacing = np.sort(cdist(reference, reference, "cosine"))[:, 1:11].mean(axis=1)
    distances = cdist(fresh, reference, "cosine")
    around = spacing[np.argsort(distances)[:, :20]].mean(axis=1)
    expected = np.sort(distances)[:, :5].mean(axis=1) / (around + spacing.mean())
    assert fit_neighbours(reference, dated=False).novelty(7 * fresh) == pytest.approx(expected, 0.03)


@pytest.mark.parametrize("known", [KNOWN, None], ids=["reference", "none"])
def test_a_few_new_topics_open_one_change_however_the_rows_are_cut(known):
    calm = 300 if known else FIRST_ROWS + 300
    vectors = np.vstack([questions(calm, 1), questions(600, 2, new=0.05), questions(1200, 3)])
    vectors[::97], vectors[5::211] = np.nan, 0
    (change,) = watch(vectors, known)
    times = clock(0, len(vectors))
    assert times[calm - 100] < change.onset < change.detected < times[calm + 600]
    assert change.ended > times[calm + 400] and change.description.startswith("e: unlike anything in ")
    assert watch(vectors, known, cuts=[1, 2, 333, calm + 75, calm + 301, calm + 900]) == [change]


def test_known_topics_in_another_mix_a_burst_and_sessions_are_no_new_topics():
    burst = np.vstack([questions(215, 1), questions(20, 2, new=1), questions(200, 3)])
    for vectors in (questions(2000, 4, among=3), burst, np.repeat(questions(1500, 5), 5, axis=0)):
        assert watch(vectors) == []


@pytest.mark.parametrize("width", [2, 8, 4096])
def test_any_width_has_strangers_and_a_small_sample(width):
    known = fit_neighbours(questions(300, 0, width=width), dated=False)
    assert known.points.shape[1] <= 512
    assert watch(questions(200, 1, width=width), known) == []
    assert len(watch(questions(200, 1, width=width, new=0.5), known)) == 1


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_copies_in_the_reference_make_no_strangers_of_fresh_rows_or_of_themselves(jitter):
    popular = np.tile(questions(1, 9, new=1), (300, 1))
    copies = np.tile(questions(300, 0), (3, 1)) + jitter * np.random.default_rng(0).normal(size=(900, 32))
    known = fit_neighbours(np.vstack([copies, popular]), dated=False)
    assert watch(np.random.default_rng(0).permutation(np.vstack([questions(900, 1), popular])), known) == []
    assert len(watch(questions(500, 2, new=0.2), known)) == 1


def test_a_large_reference_is_sampled_and_a_poor_one_is_not_used(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_POINTS", 300)
    known = fit_neighbours(questions(2000, 0), dated=False)
    assert len(known.points) <= 300 < len(known.usual)
    assert np.mean(known.novelty(questions(3000, 1)) > known.limit(0.95)) == pytest.approx(0.05, abs=0.02)
    for poor in (questions(49, 0), np.ones((500, 32)), np.zeros((500, 32)), np.full((500, 4), np.nan)):
        assert fit_neighbours(poor, dated=False) is None


def test_a_batch_models_run_is_judged_whole():
    run, nightly = questions(3000, 1), Settings(cadence=DAY)
    oddest_last = run[np.argsort(KNOWN.novelty(run))]
    assert watch(oddest_last, times=np.arange(3000), settings=nightly) == []
    vectors, times = np.vstack([run, questions(1000, 2, new=0.05)]), np.repeat([DAY, 2 * DAY], [3000, 1000])
    (change,) = watch(vectors, times=times, settings=nightly, cuts=[10, 3000, 3500])
    assert change.onset == 2 * DAY


def test_an_inherited_change_ends_only_with_its_cause():
    (change,) = watch(questions(500, 1, new=0.1))
    for share, ends in ((0.1, False), (0, True)):
        state = Topics()
        state.inherit(change)
        (later,) = watch(questions(1200, 2, new=share), times=clock(500, 1700), state=state)
        assert (later.key, later.onset, later.ended is not None) == (change.key, change.onset, ends)


@pytest.mark.parametrize(
    ("onset", "strength", "words", "first_row", "changes"),
    [
        (95, 3, "vectors moved", 5000, 1),
        (300, 0.3, "vectors moved", 5000, 1),
        (300, 3, "vectors moved", 5000, 2),
        (10, 0.3, "vectors moved", 5000, 2),
        (10, 3, "vectors moved", 0, 1),
        (95, 0.3, "missing in 9% of rows", 5000, 2),
    ],
)
def test_a_shift_is_told_with_new_topics_only_if_they_explain_it(onset, strength, words, first_row, changes):
    topics = Change(topics_key(first_row, "e"), "e", "input", 100, 120, None, "e: unlike", 0.2)
    shift = Change("input 7 0", "e", "input", onset, onset + 10, None, f"e: {words}", strength)
    told = one_per_cause([shift, topics])
    assert (len(told), min(change.detected for change in told)) == (changes, min(120, onset + 10))
