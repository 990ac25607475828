"""New topics in the questions of ../shared/texts: delays, true examples and false alarms.

python -m benchmarks.drift.topics [--seed 100] [--runs 20] [--only WORD]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.streams import MONDAY, SETTINGS, STEP, TASK, clock, observations
from robust_agent.digests.digester import sampled_vectors
from robust_agent.drift.episodes.changes import episodes
from robust_agent.drift.episodes.one_cause import is_of_topics
from robust_agent.drift.episodes.ranking import Norms, rank
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.watcher import Watcher
from robust_agent.features.neighbours import fit_neighbours

TEXTS = Path(__file__).parents[2].parent / "shared/texts/intents.parquet"
AFTER = 2_000


def strangers(questions, rng):
    return (questions["intent"] == "out_of_scope").to_numpy()


def some(column, count):
    def chosen(questions, rng):
        known = questions.filter(pl.col("intent") != "out_of_scope")[column].unique().sort().to_list()
        return (
            questions[column]
            .is_in(rng.choice(known, count, replace=False).tolist())
            .fill_null(False)
            .to_numpy()
        )

    return chosen


def widened(width):
    def change(vectors, rng):
        return vectors @ np.linalg.qr(rng.normal(size=(width, vectors.shape[1])))[0].T.astype(np.float32)

    return change


def of_any_length(vectors, rng):
    return vectors * rng.lognormal(0, 0.3, (len(vectors), 1)).astype(np.float32)


CASES = {
    "5% out of scope": {},
    "5%, undated reference": {"dated": False},
    "5%, reference of 9,000": {"size": 9_000, "before": (200, 1_000)},
    "5%, reference of 2,000": {"size": 2_000},
    "20%, reference of 300": {"size": 300, "share": 0.2},
    "5%, each reference row 3 times, slightly changed": {"copies": 3, "size": 3_000},
    "5%, no reference": {"size": 0, "before": (2_000, 4_000)},
    "5%, vectors of any length": {"spelled": of_any_length},
    "5%, 1,536 wide": {"spelled": widened(1536)},
    "10% from a new domain": {"new": some("domain", 1), "share": 0.1},
    "10% from 5 new intents": {"new": some("intent", 5), "share": 0.1},
    "mix: a known domain from 10% to 30%": {"new": some("domain", 1), "share": 0.22, "known": True},
    "unchanged": {"share": 0, "before": (5_000, 5_001)},
}


def run(questions, vectors, rng, *, new=strangers, share=0.05, size=5_000, before=(200, 3_000), **how):
    """No question comes twice. Gives the changes before the fault and after, the delay and true examples."""
    odd, moment = new(questions, rng), int(rng.integers(*before))
    usual = rng.permutation(np.flatnonzero(~strangers(questions, rng) & (how.get("known", False) | ~odd)))
    vectors = how["spelled"](vectors, rng) if "spelled" in how else vectors
    live, true = usual[size : size + moment + AFTER].copy(), np.zeros(moment + AFTER, bool)
    true[moment:] = rng.random(AFTER) < share
    spare = rng.permutation(np.setdiff1d(np.flatnonzero(odd), [*usual[:size], *live[~true]]))
    true[np.flatnonzero(true)[len(spare) :]] = False
    live[true] = spare[: true.sum()]

    def rows(times, values):
        return observations(times, np.zeros((0, len(values))), rng, vector={"text": values})

    baseline, neighbours = None, {}
    if size:
        kept = np.tile(vectors[usual[:size]], (how.get("copies", 1), 1))
        kept += ("copies" in how) * rng.standard_normal(kept.shape, np.float32)
        reference = rows(MONDAY + STEP * np.arange(len(kept)), kept)
        if not how.get("dated", True):
            reference = type(reference)(None, reference.rows, reference.inputs)
        baseline, neighbours = fit_baseline(TASK, reference, SETTINGS), sampled_vectors(reference)
    watcher, served = (
        Watcher(TASK, SETTINGS, baseline, None, neighbours),
        rows(clock(0, len(live)), vectors[live]),
    )
    watcher.observe(served)
    found = [it for one in episodes(watcher.updates()) for it in one.changes if it.signal == "text"]
    later = sorted(
        (it for it in found if it.detected >= served.timestamps[moment]), key=lambda it: it.detected
    )
    if not later:
        return len(found), 0, 0, np.inf, np.nan
    own = served.timestamps >= later[0].onset
    norms = Norms(neighbours=neighbours.get("text") or fit_neighbours(vectors[live[~own]], dated=True))
    best = np.argsort(-rank(later[0], TASK, served[own], lambda: norms))[:20]
    delay = np.searchsorted(served.timestamps, later[0].detected) + 1 - moment
    topics = any(map(is_of_topics, watcher.updates()))
    return len(found) - len(later), len(later), topics, delay, true[own][best].sum()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", default="")
    parser.add_argument("--texts", default=TEXTS)
    options = parser.parse_args()
    questions = pl.read_parquet(options.texts)
    vectors = np.array(questions["embedding"].to_list(), np.float32)
    print("| Case | Found | As new topics | Median rows | True examples | Runs with 2 changes | Before it |")
    for name, case in CASES.items():
        if options.only in name:
            seeds = range(options.seed, options.seed + options.runs)
            runs = [run(questions, vectors, np.random.default_rng(seed), **case) for seed in seeds]
            early, later, topics, delay, true = np.array(runs, float).T
            shown = f"{np.nanmedian(true):.0f}, least {np.nanmin(true):.0f}" if later.any() else "-"
            cells = f"{(later > 0).sum()} of {len(runs)}", int(topics.sum()), f"{np.median(delay):.0f}", shown
            print(
                "|",
                " | ".join(map(str, (name, *cells, (later > 1).sum(), int(early.sum())))),
                "|",
                flush=True,
            )
    neighbours, began = fit_neighbours(vectors[:5_000], dated=True), time.process_time()
    neighbours.novelty(vectors[5_000:])
    print(f"{(time.process_time() - began) / len(vectors[5_000:]) * 1e6:.0f} µs a row")


if __name__ == "__main__":
    main()
