"""However records are ordered, batched and repeated, a window has scikit-learn's metrics of its raw rows."""

import itertools
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle

from robust_agent.pipeline import tidy, tree
from tests.support.models import START, model_report, open_agent

CLASSES = ["a", "b", "c"]
MODELS = {
    "binary": {"task": "binary", "classes": ["a", "b"], "positive": "b"},
    "multiclass": {"task": "multiclass", "classes": CLASSES},
    "multilabel": {"task": "multilabel", "classes": CLASSES},
    "regression": {"task": "regression"},
}
names = (f"model-{number}" for number in itertools.count())


def make_rows(task, random, count):
    # Clusters of every width, so that buckets of each span fill and split.
    widths = random.choice([2, 60, 900, 10_000, 200_000], count) * 1_000_000
    offsets = 86_400_000_000 + (random.uniform(-1, 1, count) * widths).astype(int)
    rows = {
        "id": [str(number) for number in range(count)],
        "timestamp": pl.Series(offsets).cast(pl.Duration("us")) + START,
        "site": random.choice(["x", "y"], count),
    }
    scores = random.dirichlet([1, 1, 1], count)
    for name in ("prediction", "outcome", "mistake"):
        rows[name] = {
            "binary": lambda: random.choice(["a", "b"], count),
            "multiclass": lambda: random.choice(CLASSES, count),
            "multilabel": lambda: pl.Series(
                [[c for c in CLASSES if random.random() < 0.5] for _ in range(count)],
                dtype=pl.List(pl.String),
            ),
            "regression": lambda: random.normal(1e9, 3, count),
        }[task]()
    if task == "binary":
        rows["score"] = scores[:, 0].round(1).clip(0.01, 0.99)
    elif task != "regression":
        rows |= {f"score_{name}": scores[:, place] for place, name in enumerate(CLASSES)}
    return pl.DataFrame(rows).with_columns(
        arrives=random.choice(["never", "inline", "apart", "corrected"], count)
    )


def deliveries(rows, random):
    """Every record once or twice, in random batches and in random order."""
    inline = pl.when(pl.col("arrives") == "inline").then("outcome")
    predictions = rows.with_columns(inline).drop("mistake", "arrives")
    later = pl.col("timestamp") + timedelta(days=2)
    outcomes = pl.concat(
        [
            rows.filter(pl.col("arrives").is_in(["apart", "corrected"])).select("id", "outcome", later),
            rows.filter(arrives="corrected").select("id", pl.col("mistake").alias("outcome"), "timestamp"),
        ]
    )
    found = []
    for frame, are_outcomes in ((predictions, False), (outcomes, True)):
        repeated = np.concatenate(
            [np.arange(frame.height), np.flatnonzero(random.random(frame.height) < 0.3)]
        )
        for part in np.array_split(random.permutation(repeated), random.integers(1, 6)):
            found.append((frame[part], are_outcomes))
    return [found[place] for place in random.permutation(len(found))]


def expected_metrics(task, rows):
    truth, answers = rows["outcome"].to_list(), rows["prediction"].to_list()
    if task == "regression":
        expected = {
            "rmse": oracle.root_mean_squared_error(truth, answers),
            "max_error": oracle.max_error(truth, answers),
        }
        return expected | ({"r2": oracle.r2_score(truth, answers)} if len(truth) > 1 else {})
    if task == "multilabel":
        truth, answers = ([[c in labels for c in CLASSES] for labels in side] for side in (truth, answers))
        return {
            "accuracy": oracle.accuracy_score(truth, answers),
            "hamming_loss": oracle.hamming_loss(truth, answers),
        }
    expected = {"accuracy": oracle.accuracy_score(truth, answers)}
    if task == "multiclass":
        scores = rows.select("^score_.*$").to_numpy()
        return expected | {"log_loss": oracle.log_loss(truth, scores, labels=CLASSES)}
    if len(set(truth)) == 2:
        positive = rows["outcome"] == "b"
        expected["recall"] = oracle.recall_score(truth, answers, pos_label="b")
        expected["roc_auc"] = oracle.roc_auc_score(positive, rows["score"])
        expected["average_precision"] = oracle.average_precision_score(positive, rows["score"])
    return expected


def assert_matches(task, found, rows):
    labelled = rows.filter(pl.col("arrives") != "never")
    assert (found.counts.predictions, found.counts.labelled) == (rows.height, labelled.height)
    for name, value in expected_metrics(task, labelled).items() if labelled.height else ():
        assert found.metrics[name].value == pytest.approx(
            value, rel=1e-6 if name == "r2" else 1e-9, abs=1e-9
        ), name


@pytest.mark.long
@settings(max_examples=6)
@given(task=st.sampled_from(list(MODELS)), seed=st.integers(0, 2**32), count=st.integers(1, 150))
def test_windows_match_scikit_learn(database, tmp_path, monkeypatch, task, seed, count):
    monkeypatch.setattr(tree, "SPLIT_ROWS", 6)
    monkeypatch.setattr(tree, "_MOST_PARTS", 2)
    monkeypatch.setattr(tidy, "_WORTH_MERGING", 2)
    random, name = np.random.default_rng(seed), next(names)
    rows = make_rows(task, random, count)
    with open_agent(tmp_path, database, MODELS[task] | {"segments": ["site"]}, name) as agent:
        for frame, are_outcomes in deliveries(rows, random):
            assert agent.ingest(name, frame, outcomes=are_outcomes).problems == []
            if random.random() < 0.6:
                with agent.caught_up(name):
                    pass
        on_rows = [rows["timestamp"][int(row)] for row in random.integers(count, size=3)]
        edges = sorted({START - timedelta(days=9), *on_rows, START + timedelta(days=9, microseconds=7)})
        for since, until in {(edges[0], edges[-1]), (edges[1], edges[-1]), *itertools.pairwise(edges)}:
            report = model_report(agent, since, until)
            inside = rows.filter(pl.col("timestamp").is_between(since, until, "left"))
            assert_matches(task, report, inside)
            assert set(report.segments["site"]) == set(inside["site"])
            for site, found in report.segments["site"].items():
                assert_matches(task, found, inside.filter(site=site))
            assert report.counts.unmatched_outcomes == 0
