from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats

from robust_agent.core.packing import pack, unpack
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.distances import contrast
from robust_agent.drift.reference.histograms import (
    Bins,
    Histograms,
    assign,
    count,
    fit_bins,
    merge_histograms,
)
from tests.drift.traffic import table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compare(reference, window, changes=()):
    bins = unpack(pack(fit_bins(reference)), Bins)
    both = (unpack(pack(count(bins, assign(bins, rows))), Histograms) for rows in (reference, window))
    return contrast(bins, *both, changes)


def numeric(reference, window):
    return compare(table({"x": reference}), table({"x": window}))["x"]


def categorical(reference, window):
    return compare(table(categorical={"x": reference}), table(categorical={"x": window}))["x"]


def normal(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


@pytest.mark.parametrize(
    "move", [lambda x: x + 0.3, lambda x: x + 1, lambda x: 2 * x, lambda x: x + 12, np.exp]
)
def test_ks_and_wasserstein_are_close_to_scipys_on_the_raw_values(move):
    reference, window = normal(20_000), move(normal(10_000, 1))
    found = numeric(reference, window)
    assert found.ks == pytest.approx(stats.ks_2samp(reference, window).statistic, abs=0.01)
    assert found.wasserstein == pytest.approx(stats.wasserstein_distance(reference, window), rel=0.08)
    assert found.shifted


def test_jensen_shannon_and_psi_of_categories():
    before, after = np.array([0.6, 0.3, 0.1]), np.array([0.3, 0.3, 0.4])
    found = categorical(
        *(np.repeat(["a", "NA", "c"], (shares * 1000).astype(int)).tolist() for shares in (before, after))
    )
    assert found.distance == pytest.approx(spatial.distance.jensenshannon(before, after, base=2))
    assert found.psi == pytest.approx(stats.entropy(before, after) + stats.entropy(after, before))
    assert msgspec.structs.astuple(found.histogram) == (["a", "NA", "c"], [600, 300, 100], [300, 300, 400])


def test_nothing_in_common_is_a_distance_of_one():
    assert numeric(normal(500), normal(500) + 100).distance == 1
    assert numeric([0, 2] * 50, [1] * 50).distance == 1
    assert categorical(["a", "b"] * 50, ["c"] * 50).distance == 1


@pytest.mark.parametrize(("reference", "window"), [(200, 200), (200, 50_000), (20_000, 5), (20_000, 500)])
def test_sampling_error_is_not_a_shift(reference, window):
    assert not any(numeric(normal(reference, seed), normal(window, 100 + seed)).shifted for seed in range(10))


def test_a_tiny_shift_in_many_rows_is_not_a_shift_unless_a_detector_named_it():
    reference, window = table({"loss": normal(300_000)}), table({"loss": normal(300_000, 1) + 0.03})
    for kind, expected in (("loss", False), ("input", True)):
        assert (
            compare(reference, window, [Change("k", "loss", kind, 0, 0, None, "", 1)])["loss"].shifted
            is expected
        )


def test_a_constant_input():
    same, varying = numeric([7] * 100, [7] * 100), numeric([7] * 100, [6, 7, 8] * 30)
    assert (same.distance, same.shifted, same.wasserstein) == (0, False, 0)
    assert (varying.shifted, varying.histogram.labels) == (True, ["below 7", "7", "above 7"])


def test_an_empty_input_and_an_empty_window():
    missing, empty = numeric(normal(500), [np.nan] * 80), numeric(normal(500), [])
    assert (missing.missing, missing.shifted, missing.ks, missing.wasserstein) == (80, True, None, None)
    assert (empty.distance, empty.shifted, empty.reason) == (None, False, "the window has no rows")
    assert numeric([np.nan] * 80, normal(500)).distance == 1


def test_faults_are_counted_apart():
    values = np.array([np.nan, np.nan, np.nan, np.inf, -np.inf, 1e300, 0.5])
    window = table({"x": values}, wrong_type={"x": np.arange(7) == 0}, outside={"x": values == 1e300})
    found = compare(table({"x": normal(500)}), window)["x"]
    assert (found.rows, found.missing, found.wrong_type, found.infinite, found.outside) == (7, 2, 1, 2, 1)


@settings(max_examples=60)
@given(st.lists(st.floats(), max_size=40), st.lists(st.floats(), max_size=40))
def test_any_numbers_give_finite_figures_and_lose_no_row(reference, window):
    found = numeric(reference, window)
    assert (sum(found.histogram.reference), sum(found.histogram.window)) == (len(reference), len(window))
    assert np.isfinite(
        [x for x in (found.distance, found.psi, found.ks, found.wasserstein) if x is not None]
    ).all()


def test_unseen_categories_are_counted_and_named():
    found = categorical(["a", "b"] * 100, ["a", "gold", "gold", "tin", None])
    assert (found.unseen, found.unseen_rows, found.missing) == ({"gold": 2, "tin": 1}, 3, 1)


@pytest.mark.parametrize("known", [500, 20_000])
def test_a_category_of_ids_stays_small_and_is_not_shifted(known):
    found = categorical(map(str, range(known)), map(str, range(known, 100_000)))
    assert not found.shifted
    assert len(msgspec.json.encode(found)) < 1000


def test_vectors():
    def rows(seed, shift):
        vectors = (normal((1000, 64), seed) + shift).astype(np.float32)
        vectors[0], vectors[1, 3] = np.nan, np.inf
        return table(vector={"text": vectors})

    same, moved = (compare(rows(0, 0), rows(1, shift))["text"] for shift in (0, 0.5))
    assert (same.shifted, moved.shifted, same.missing, same.infinite) == (False, True, 1, 1)


@settings(max_examples=25)
@given(st.lists(st.integers(0, 5000), max_size=6))
def test_merged_parts_equal_the_whole(cuts):
    plans = np.random.default_rng(1).choice(["a", "b", "new", "newer"], 5000).tolist()
    bins = fit_bins(table({"x": normal(300)}, {"plan": ["a", "b"] * 150}))
    binned = assign(bins, table({"x": 2 * normal(5000, 1)}, {"plan": plans}))
    merged = merge_histograms(bins, [count(bins, binned[a:b]) for a, b in pairwise([0, *sorted(cuts), 5000])])
    whole = count(bins, binned)
    assert (merged.dense(bins).tolist(), merged.unseen) == (whole.dense(bins).tolist(), whole.unseen)
