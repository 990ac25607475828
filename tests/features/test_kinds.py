"""What every registered kind of input must do, from logged records on. A new kind adds its line to VALUES."""

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from benchmarks.drift.streams import SETTINGS, clock
from robust_agent.config.features import Features
from robust_agent.core.arrays import Observations
from robust_agent.core.packing import pack, unpack
from robust_agent.digests.layout import Monitored, fingerprint
from robust_agent.drift.reference.baseline import Baseline, fit_baseline
from robust_agent.drift.reference.distances import contrast
from robust_agent.drift.reference.histograms import Bins, assign, count, fit_bins
from robust_agent.drift.watcher import Watcher
from robust_agent.features import FEATURE_TYPES
from robust_agent.features.faults import Whole
from robust_agent.records.features import infer_features
from robust_agent.values.columns import INPUT
from tests.records.helpers import REGRESSION, clean
from tests.support.messages import messages

ROWS = 1000
VALUES = {
    "numeric": lambda rng, changed: rng.normal(5 * changed, 1, ROWS).tolist(),
    "categorical": lambda rng, changed: rng.choice(list("abcxyz" if changed else "abcd"), ROWS).tolist(),
    "vector": lambda rng, changed: rng.normal(2 * changed, 1, (ROWS, 8)).tolist(),
    "text": lambda rng, changed: messages(ROWS, rng, new=float(changed)),
}
ODD = [None, "", "word", 7, 1e300, True, [], [1, 2], ["a", "b"], {"a": [1]}, "[1, 2", "é" * 500]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_kind = pytest.mark.parametrize("kind", list(FEATURE_TYPES))


def values(kind, seed, changed=False):
    return VALUES[kind](np.random.default_rng(seed), changed)


def stored(kind, logged):
    cleaned = clean(
        [{"prediction": 1, "features": {"x": x}} for x in logged], features=Features.of({"x": kind})
    )
    assert not cleaned.rejects
    return cleaned.rows


def judged(kind, reference, window):
    """The distance and the changes of a window's stored rows, against a reference that was stored too."""
    model = replace(REGRESSION, features=Features.of({"x": kind}))
    monitored = unpack(pack(Monitored.of(model, reference)), Monitored)
    before, after = (monitored.observe(rows, model) for rows in (reference, window))
    bins = unpack(pack(fit_bins(before)), Bins)
    baseline = fit_baseline(model.as_task(), Observations(None, before.rows, before.inputs), SETTINGS)
    watcher = Watcher(model.as_task(), SETTINGS, unpack(pack(baseline), Baseline))
    watcher.observe(Observations(clock(0, len(after)), after.rows, after.inputs))
    distance = contrast(bins, *(count(bins, assign(bins, rows)) for rows in (before, after)), [])["x"]
    return distance, [change.description for change in watcher.updates()]


def against_usual(kind, logged):
    return judged(kind, stored(kind, values(kind, 0)), stored(kind, logged))


@each_kind
def test_it_is_recognised(kind):
    rows = clean([{"prediction": 1, "features": {"x": x}} for x in values(kind, 0)]).rows
    assert infer_features(rows) == Features.of({"x": kind})


@each_kind
def test_it_is_quiet_on_unchanged_rows(kind):
    distance, changes = against_usual(kind, values(kind, 1))
    assert (distance.kind, distance.shifted, distance.rows, changes) == (kind, False, ROWS, [])


@each_kind
def test_it_finds_a_gross_change(kind):
    distance, changes = against_usual(kind, values(kind, 1, changed=True))
    assert distance.shifted
    assert changes and all(change.startswith("x: ") for change in changes)


@each_kind
def test_it_counts_and_names_missing_values(kind):
    distance, changes = against_usual(kind, [None] * ROWS)
    assert (distance.missing, changes) == (ROWS, ["x: missing in 100% of rows (was 0%)"])


@each_kind
def test_it_loses_no_row_to_odd_values_on_either_side(kind):
    odd, usual = stored(kind, ODD * 10 + values(kind, 1)), stored(kind, values(kind, 0))
    for reference, window in ((usual, odd), (odd, usual), (stored(kind, [None] * 100), odd)):
        distance, _ = judged(kind, reference, window)
        assert (sum(distance.histogram.reference), distance.rows) == (len(reference), len(window))


@each_kind
def test_its_stored_form_reads_as_it_was_logged(kind):
    its, logged = FEATURE_TYPES[kind], pl.Series("x", [None, *values(kind, 0)])
    kept = pl.read_ipc_stream(stored(kind, logged.to_list()).write_ipc_stream(None).getvalue())[INPUT + "x"]
    width = its.width(logged) or 0
    (one, wrong), (other, also_wrong) = (its.read(column, width) for column in (kept, logged))
    assert pack([wrong, *its.signals(one, None, own=False)]) == pack(
        [also_wrong, *its.signals(other, None, own=False)]
    )


@each_kind
def test_its_perturbations_change_values_and_keep_the_type(kind):
    column = pl.Series("x", values(kind, 0))
    for name, fault in FEATURE_TYPES[kind].perturbations.items():
        first, second = (
            fault.apply(column, Whole(column), fault.severities[-1], np.random.default_rng(0))
            for _ in range(2)
        )
        assert fault.takes(column.dtype) and (first.dtype, len(first)) == (column.dtype, ROWS), name
        assert first.equals(second) and not first.equals(column), name


def test_fingerprints_are_those_of_the_release():
    """They name stored watchers, profiles and frozen days."""
    assert fingerprint(Features()) == "82c3f2dd5c455000"
    assert fingerprint(Features(("a",), ("b",), ("c",))) == "19f3c5c5cda54f98"
    assert fingerprint(Monitored(Features(vector=("e",)), {"e": 3})) == "11125ebec863e604"
