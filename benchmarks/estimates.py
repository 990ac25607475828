"""Estimates without labels under pure covariate shift, beside NannyML's CBPE on the same rows.

python -m benchmarks.estimates PYTHON_WITH_NANNYML
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier

from robust_agent.core.arrays import Rows
from robust_agent.core.times import DAY
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.unlabelled.estimation import History, calibrate, estimate
from robust_agent.metrics.unlabelled.scored import scored as scored_day
from robust_agent.tasks import TASKS

TASK = TASKS["binary"](("no", "yes"))
METRICS = ("accuracy", "f1", "roc_auc")
WINDOW, WINDOWS, REFERENCE_ROWS, SEEDS = 2000, 10, 6000, 20
NO_REPORTING = {"DO_NOT_TRACK": "1", "NML_DISABLE_USAGE_LOGGING": "1", "NML_DISABLE_USER_ANALYTICS": "1"}


def true_logit(inputs):
    return 2 * inputs[:, 0] + inputs[:, 1] - 0.7 * inputs[:, 2] - 0.5


def sample(rng, count, shift=0.0):
    """The inputs move and crowd toward the boundary. How the outcome follows from them stays the same."""
    inputs = rng.standard_normal((count, 3)) * (1 - 0.6 * shift) + [0.5 * shift, 0, 0]
    return inputs, (rng.random(count) < expit(true_logit(inputs))).astype(int)


def scorers():
    training = sample(np.random.default_rng(0), 5000)
    network = MLPClassifier((16,), max_iter=500, random_state=0).fit(*training)
    forest = RandomForestClassifier(50, min_samples_leaf=5, random_state=0).fit(*training)
    return {
        "calibrated": lambda inputs: expit(true_logit(inputs)),
        "overconfident": lambda inputs: expit(2.5 * true_logit(inputs) + 0.5),
        "warped": lambda inputs: expit(true_logit(inputs) ** 3 / 8 + true_logit(inputs) / 2),
        "network": lambda inputs: network.predict_proba(inputs)[:, 1],
        "forest": lambda inputs: forest.predict_proba(inputs)[:, 1],
    }


def scored(scorer, inputs, outcome):
    scores, everywhere = scorer(inputs), np.ones(len(outcome), bool)
    return Rows((scores >= 0.5).astype(int), everywhere, outcome, everywhere, scores)


def write(path, parts):
    columns = (
        {"score": rows.scores, "prediction": rows.predicted, "outcome": rows.outcome} for rows in parts
    )
    pl.concat(map(pl.DataFrame, columns)).write_parquet(path)


def trial(scorer, seed, stem):
    """By metric and window: the realised value, the estimate and its bounds. And whether it is withdrawn."""
    rng = np.random.default_rng(seed)
    reference = scored(scorer, *sample(rng, REFERENCE_ROWS))
    windows = [scored(scorer, *sample(rng, WINDOW, shift)) for shift in np.linspace(0, 1, WINDOWS)]
    write(f"{stem}.reference.parquet", [reference])
    write(f"{stem}.current.parquet", windows)
    before = summarise(TASK, reference)
    calibration, figures = calibrate(TASK, before), []
    history = [summarise(TASK, rows) for rows in windows]
    for rows, labelled in zip(windows, history, strict=True):
        blind = summarise(TASK, replace(rows, labelled=~rows.labelled))
        found, realised = (
            estimate(calibration, Evidence(TASK, blind, before)).metrics,
            measure(TASK, labelled),
        )
        figures.append([(realised[m].value, found[m].value, found[m].low, found[m].high) for m in METRICS])
    days = History({day * DAY: scored_day(TASK, its) for day, its in enumerate(history)})
    return np.array(figures).T, bool(estimate(calibration, Evidence(TASK, blind, before), days).withdrawn)


def main(peer_python):
    with tempfile.TemporaryDirectory() as folder:
        trials = {
            name: [trial(scorer, [seed, number, 1], f"{folder}/{name}{seed}") for seed in range(SEEDS)]
            for number, (name, scorer) in enumerate(scorers().items())
        }
        peer = [
            peer_python,
            Path(__file__).with_name("cbpe_peer.py").resolve(),
            folder,
            str(WINDOW),
            *METRICS,
        ]
        subprocess.run(peer, check=True, cwd=folder, env=os.environ | NO_REPORTING)
        theirs = json.loads(Path(folder, "estimates.json").read_text())
    print("| Model |", " | ".join(f"{m}: ours | CBPE" for m in METRICS), "| Covered | Withdrawn |")
    for name, results in trials.items():
        realised, ours, low, high = np.stack([figures for figures, _ in results], 1)
        peers = np.array([theirs[f"{name}{seed}"] for seed in range(SEEDS)])
        errors = np.array([np.abs(side - realised).mean((0, 2)) for side in (ours, peers)]).T.ravel()
        covered, withdrawn = np.mean((low <= realised) & (realised <= high)), sum(gone for _, gone in results)
        print(
            f"| {name} |",
            " | ".join(f"{e:.4f}" for e in errors),
            f"| {covered:.0%} | {withdrawn} of {SEEDS} |",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
