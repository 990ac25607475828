"""Estimates without labels under pure covariate shift, beside NannyML's CBPE on the same rows.

python -m benchmarks.estimates [PYTHON_WITH_NANNYML]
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

from benchmarks.real_verdicts import row
from robust_agent.core.arrays import Rows
from robust_agent.core.times import DAY
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Strata
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.unlabelled.estimation import History, calibrate, estimate
from robust_agent.metrics.unlabelled.scored import scored as scored_day
from robust_agent.tasks import TASKS

STRETCHES = 150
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
    calibration, size = calibrate(TASK, before), len(reference) // STRETCHES
    parts = (summarise(TASK, reference[at : at + size]) for at in range(0, len(reference), size))
    stretches = [scored_day(TASK, its) for its in parts]
    figures, days = [], {"none": {}, "late": {}}
    for day, rows in enumerate(windows):
        labelled, blind = summarise(TASK, rows), summarise(TASK, replace(rows, labelled=~rows.labelled))
        window, realised = (
            Evidence(TASK, blind, before, strata=Strata({day * DAY: blind})),
            measure(TASK, labelled),
        )
        histories = [History(), *(History(its, {}, stretches) for its in days.values())]
        found = [estimate(calibration, window, its).metrics for its in histories]
        ends = [
            [(its[m].value, its[m].low, its[m].high) if its else [np.nan] * 3 for m in METRICS]
            for its in found
        ]
        figures.append(np.insert(ends, 0, [realised[m].value for m in METRICS], 2))
        days["none"][day * DAY], days["late"][day * DAY] = scored_day(TASK, blind), scored_day(TASK, labelled)
    return np.array(figures).transpose(3, 1, 2, 0)


def peer_estimates(python, folder):
    peer = [python, Path(__file__).with_name("cbpe_peer.py").resolve(), folder, str(WINDOW), *METRICS]
    subprocess.run(peer, check=True, cwd=folder, env=os.environ | NO_REPORTING)
    return json.loads(Path(folder, "estimates.json").read_text())


def main(peer_python=None):
    with tempfile.TemporaryDirectory() as folder:
        trials = {
            name: [trial(scorer, [seed, number, 1], f"{folder}/{name}{seed}") for seed in range(SEEDS)]
            for number, (name, scorer) in enumerate(scorers().items())
        }
        theirs = peer_python and peer_estimates(peer_python, folder)
    print("Each window is a day. Covered; shown in; mean width against chance alone.")
    row("Model", *(f"{m}: ours / CBPE" for m in METRICS), "No labels", "Labels a day late")
    for name, results in trials.items():
        realised, ours, low, high = np.stack(results, 2)
        peers = np.array([theirs[f"{name}{seed}"] for seed in range(SEEDS)]) if theirs else np.nan
        errors = zip(*(np.abs(side - realised[0]).mean((0, 2)) for side in (ours[0], peers)), strict=True)
        held, widths = (low <= realised) & (realised <= high), (high - low) / (high - low)[0]
        shown = np.isfinite(low)
        row(
            name,
            *(f"{own:.4f} / {other:.4f}" for own, other in errors),
            *(
                f"{held[at][shown[at]].mean():.0%}; {shown[at].mean():.0%}; {np.nanmean(widths[at]):.2f}"
                for at in (1, 2)
            ),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
