"""Drift of the questions in ../shared/texts, as raw text: delays, true examples, false alarms and speed.

python -m benchmarks.drift.texts [--seed 100] [--runs 20] [--reference 5000] [--only WORD]
"""

import argparse
import time

import numpy as np
import polars as pl

from benchmarks.drift.streams import MONDAY, SETTINGS, STEP, TASK, clock
from benchmarks.drift.topics import TEXTS
from robust_agent.core.arrays import Inputs, Observations, Rows
from robust_agent.drift.episodes.ranking import Norms, rank
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.reference.distances import contrast
from robust_agent.drift.reference.histograms import assign, count, fit_bins
from robust_agent.drift.vocabulary.lexicon import fit_lexicons
from robust_agent.drift.watcher import Watcher
from robust_agent.features.text import Texts

SHARE, WITHIN, AFTER = 0.1, 1_000, 3_000
LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def seen(texts, times=None, units=None):
    everywhere, answers = np.ones(len(texts), bool), np.zeros(len(texts), np.int64)
    rows = Rows(answers, everywhere, answers, ~everywhere, unit=units)
    return Observations(
        times, rows, Inputs(others={"text": {"text": Texts(pl.Series(texts, dtype=pl.String))}})
    )


def slip(text, rng):
    """A letter dropped, added, replaced or swapped. Not the product's own perturbation."""
    at = rng.choice([place for place, sign in enumerate(text) if sign.isalpha()] or [0])
    head, letter, tail, other = text[:at], text[at], text[at + 1 :], rng.choice(LETTERS)
    return (
        head + ["", letter + other, other, tail[:1] + letter][way := rng.integers(4)] + tail[int(way == 3) :]
    )


def typos(slips):
    def change(texts, new, rng):
        for text in texts:
            for _ in range(slips(text)):
                text = slip(text, rng)
            yield text

    return change


CHANGES = {
    "a typo in every tenth letter": typos(lambda text: max(1, len(text) // 10)),
    "two typos": typos(lambda text: 2),
    "one typo": typos(lambda text: 1),
    "a new domain": lambda texts, new, rng: new,
    "out of scope": lambda texts, new, rng: new,
}


def draw(questions, name, seed):
    """The usual questions in random order, and those that they lack. The seed goes through the domains."""
    questions = questions.sample(fraction=1, shuffle=True, seed=seed)
    domains = questions["domain"].drop_nulls().unique().sort()
    domain = domains[seed % len(domains)] if name == "a new domain" else None
    new = questions["domain"].eq_missing(domain)
    usual = questions.filter(~new).drop_nulls("domain")
    return usual["text"].to_list(), questions.filter(new)["text"].to_list(), domain


def reference_of(texts, how):
    return seen(texts, MONDAY + np.arange(len(texts)) * STEP if how == "dated" else None)


def watched(reference, how, texts, units=None):
    """Without a reference, its rows come first in production."""
    first = reference if how == "none" else []
    baseline = None if first else fit_baseline(TASK, reference_of(reference, how), SETTINGS)
    watcher = Watcher(TASK, SETTINGS, baseline)
    watcher.observe(seen(first + texts, clock(-len(first), len(texts)), units))
    return watcher.updates()


def compared(reference, texts):
    sides = seen(reference), seen(texts)
    bins = fit_bins(sides[0])
    return contrast(bins, *(count(bins, assign(bins, side)) for side in sides), [])["text"].shifted


def delays(questions, name, how, args):
    found, true, missed, shifted = [], [], [], 0
    for seed in range(args.seed, args.seed + args.runs):
        rng, (usual, new, domain) = np.random.default_rng(seed), draw(questions, name, seed)
        reference, before = usual[: args.reference], rng.integers(500, 1000)
        texts = np.array(usual[args.reference :][: before + AFTER], object)
        struck = (rng.random(len(texts)) < SHARE) & (np.arange(len(texts)) >= before)
        texts[struck] = list(CHANGES[name](texts[struck], new, rng))[: struck.sum()]
        times, changes = clock(0, len(texts)), watched(reference, how, list(texts))
        found.append(np.searchsorted(times, changes[0].detected) + 1 - before if changes else np.inf)
        missed += [domain] if domain and found[-1] > WITHIN else []
        if changes:
            since = times >= changes[0].onset
            norms = Norms(lexicon=fit_lexicons(seen(reference))["text"])
            ranks = rank(changes[0], TASK, seen(list(texts[since])), lambda norms=norms: norms)
            true.append(struck[since][np.argsort(-ranks)[:20]].sum())
        shifted += how == "undated" and compared(reference, list(texts[before : before + WITHIN]))
    found = np.array(found)
    print(
        f"{name}, reference {how}, {args.runs} runs: "
        f"{np.sum((found > 0) & (found <= WITHIN))} within {WITHIN} rows, "
        f"{np.sum(np.isfinite(found))} within {AFTER}, {np.sum(found <= 0)} early; "
        f"median {np.median(found):.0f}; "
        f"true examples {np.median(true or [0]):.0f} of 20"
        + (f"; distances: {shifted} shifted" if how == "undated" else "")
        + (f"; late: {', '.join(sorted(missed))}" if missed else "")
    )


def in_sessions(questions, rng):
    """Each person asks up to five questions with one intent, and four people talk at a time."""
    session = pl.struct("intent", pl.int_range(pl.len()).over("intent") // 5).rank("dense")
    sessions = questions.select(session).to_series().to_numpy()
    return questions[
        np.argsort(rng.permutation(sessions.max() + 1)[sessions] + 4 * rng.random(len(sessions)))
    ]


def false_alarms(questions, how, args, sessions=False):
    alarms, rows, shifted = [], 0, 0
    for seed in range(args.seed, args.seed + args.runs):
        mixed = questions.sample(fraction=1, shuffle=True, seed=seed)
        texts = (in_sessions(mixed, np.random.default_rng(seed)) if sessions else mixed)["text"].to_list()
        reference, later = texts[: args.reference], texts[args.reference :]
        alarms += [change.description for change in watched(reference, how, later)]
        rows += len(later)
        shifted += how == "undated" and compared(reference, later[:WITHIN])
    print(
        f"unchanged{', in sessions' * sessions}, reference {how}: {len(alarms)} alarms in {rows:,} rows"
        + (f"; distances: {shifted} of {args.runs} shifted" if how == "undated" else ""),
        *alarms[:2],
    )


def speed(questions):
    short = questions["text"].sample(200_000, with_replacement=True, seed=0)
    long = short.to_frame().group_by(pl.int_range(pl.len()) // 20).agg(pl.first().str.join(". "))["text"]
    for name, texts in (("questions", short), ("texts of 20 questions", long)):
        reference, rows = seen(texts[:5_000]), seen(texts, clock(0, len(texts)))
        bins, watcher = fit_bins(reference), Watcher(TASK, SETTINGS, fit_baseline(TASK, reference, SETTINGS))
        for job, run in (("summaries", lambda: count(bins, assign(bins, rows))), ("detectors", None)):  # noqa: B023
            start = time.process_time()
            run() if run else watcher.observe(rows)
            print(
                f"speed, {name}, {job}: {len(texts) / (time.process_time() - start):,.0f} rows a CPU second"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--reference", type=int, default=5_000)
    parser.add_argument("--only", default="")
    args, questions = parser.parse_args(), pl.read_parquet(TEXTS, columns=["text", "intent", "domain"])
    for how in ("dated", "undated", "none"):
        for name in CHANGES:
            if args.only in f"{name} {how}":
                delays(questions, name, how, args)
        for sessions in (False, True) if args.only in f"unchanged {how}" else ():
            false_alarms(questions, how, args, sessions)
    if args.only in "speed":
        speed(questions)


if __name__ == "__main__":
    main()
