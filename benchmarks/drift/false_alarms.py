"""Episodes raised when nothing has changed, beside river's detectors on the raw values.

python -m benchmarks.drift.false_alarms [MILLIONS_OF_ROWS] [FIRST_SEED] [plain|hard|WORD...]
"""

import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from river import drift

from benchmarks.drift.logs import load
from benchmarks.drift.streams import (
    MONDAY,
    REFERENCE_ROWS,
    SETTINGS,
    START,
    STEP,
    Traffic,
    clock,
    observations,
    watch,
)
from robust_agent.core.arrays import Categories
from robust_agent.core.times import DAY, SECOND
from robust_agent.drift.episodes.changes import episodes
from robust_agent.drift.settings import Settings

LOGS = Path(__file__).parents[3] / "shared" / "data"
PEER_ROWS = 20_000


def steady(kind, seed, rows, haste=1, width=20, size=REFERENCE_ROWS):
    traffic = Traffic(kind, seed, width)
    return traffic.reference(size), traffic.production(rows, haste, at_once=1_000_000 // width)


def unreferenced(kind, seed, rows):
    return None, steady(kind, seed, rows)[1]


def by_detector(name, seed, rows):
    kind = ("independent", "ar1", "daily", "office", "awkward")[seed % 5]
    return *steady(kind, seed, rows), Settings(detector=name)


def disordered(how, kind, seed, rows):
    reference, production = steady(kind, seed, rows)
    if how == "thin":
        whole = Traffic(kind, seed + 1_000_000).reference(10 * REFERENCE_ROWS)
        return whole[::40], production
    shuffled = np.random.default_rng(seed).permutation(len(reference))
    order = shuffled if how == "shuffled" else np.argsort(reference.inputs.numeric["x3"])
    return replace(reference[order], timestamps=None), production


def nightly(seed, rows, cadence=DAY):
    """Runs of 10,000 rows, sorted by a store that sets the level of every input."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=(20, 10))

    def run(night):
        stores = np.sort(rng.integers(10, size=10_000)).astype(np.int32)
        times = START + night * DAY + np.arange(len(stores)) * (SECOND // 100)
        categorical = {"store": Categories(stores, [f"s{i}" for i in range(10)])}
        return observations(
            times, levels[:, stores] + rng.normal(size=(20, len(stores))), rng, categorical=categorical
        )

    reference = run(-1)
    if seed % 2:
        reference = replace(reference[rng.permutation(len(reference))], timestamps=None)
    return reference, map(run, range(rows // 10_000)), Settings(cadence=cadence)


@cache
def _logs():
    return [load(folder) for folder in sorted(LOGS.iterdir()) if folder.is_dir()]


def resampled(seed, rows):
    log, rng = _logs()[seed % len(_logs())], np.random.default_rng(seed)

    def draw(times):
        return replace(log.production[rng.integers(len(log.production), size=len(times))], timestamps=times)

    production = (draw(clock(start, start + 50_000)) for start in range(0, rows, 50_000))
    return draw(MONDAY + STEP * np.arange(REFERENCE_ROWS)), production, SETTINGS, log.task


def embedded(seed, rows, width=768, size=2000):
    """Unit vectors from a mixture of topics."""
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(30, width)).astype(np.float32)

    def draw(times):
        vectors = topics[rng.zipf(1.5, len(times)) % 30] + rng.standard_normal(
            (len(times), width), np.float32
        )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return observations(times, rng.normal(size=(1, len(times))), rng, vector={"text": vectors})

    return draw(MONDAY + STEP * np.arange(size)), (
        draw(clock(start, start + 2000)) for start in range(0, rows, 2000)
    )


SCENARIOS = {
    "independent rows": (partial(steady, "independent"), 500_000, 1),
    "AR(1) at 0.9": (partial(steady, "ar1"), 500_000, 1),
    "daily cycles, 10x the rate": (partial(steady, "daily", haste=10), 500_000, 1),
    "office hours and weekends, 10x the rate": (partial(steady, "office", haste=10), 500_000, 1),
    "heavy tails, ties, rare categories, missing values": (partial(steady, "awkward"), 500_000, 1),
    "real logs resampled": (resampled, 500_000, 1),
    "500 inputs": (partial(steady, "independent", width=500), 50_000, 0.025),
    "200-row reference": (partial(steady, "independent", size=200), 50_000, 0.1),
    "200-row reference, heavy tails and ties": (partial(steady, "awkward", size=200), 50_000, 0.1),
    "200-row reference, AR(1)": (partial(steady, "ar1", size=200), 50_000, 0.1),
    "shuffled undated reference, AR(1)": (partial(disordered, "shuffled", "ar1"), 50_000, 0.1),
    "shuffled undated reference, daily cycles": (partial(disordered, "shuffled", "daily"), 50_000, 0.1),
    "sorted undated reference, AR(1)": (partial(disordered, "sorted", "ar1"), 50_000, 0.1),
    "thin reference, AR(1)": (partial(disordered, "thin", "ar1"), 50_000, 0.1),
    "sorted nightly batches": (nightly, 100_000, 0.1),
    "sorted nightly batches, no cadence set": (partial(nightly, cadence=None), 100_000, 0.1),
    "no reference": (partial(unreferenced, "independent"), 50_000, 0.1),
    "no reference, AR(1)": (partial(unreferenced, "ar1"), 50_000, 0.1),
    "no reference, heavy tails and ties": (partial(unreferenced, "awkward"), 50_000, 0.1),
    "adwin, five kinds in turn": (partial(by_detector, "adwin"), 100_000, 0.5),
    "kswin, five kinds in turn": (partial(by_detector, "kswin"), 100_000, 0.33),
    "embeddings 768 wide, 2,000-row reference": (embedded, 20_000, 0.025),
}
"""Each has its rows for one reference, and its share of the rows asked for."""


def peer_alarms(make, rows):
    """For each million rows, with one detector on each of the first 20 numeric inputs."""
    alarms = 0
    for values in list(rows.inputs.numeric.values())[:20]:
        detector = make()
        for value in values[np.isfinite(values)].tolist():
            detector.update(value)
            alarms += detector.drift_detected
    return alarms * 1e6 / len(rows)


def main(millions="20", first_seed="10000", *wanted):
    print("| Traffic | References | Rows | False episodes | ADWIN, a million | PageHinkley, a million |")
    print("|---|---|---|---|---|---|")
    for name, (scenario, rows, share) in SCENARIOS.items():
        group = "plain" if share == 1 else "hard"
        if wanted and not any(word in name or word == group for word in wanted):
            continue
        seeds = range(int(first_seed), int(first_seed) + max(1, round(float(millions) * 1e6 * share / rows)))
        false = 0
        for seed in seeds:
            for episode in episodes(watch(*scenario(seed, rows))):
                false += 1
                print(
                    seed, (episode.detected - START) // STEP, episode.changes[0].description, file=sys.stderr
                )
        sample = next(iter(scenario(seeds[0], rows)[1]))[:PEER_ROWS]
        adwin, hinkley = (peer_alarms(make, sample) for make in (drift.ADWIN, drift.PageHinkley))
        print(
            f"| {name} | {len(seeds)} | {len(seeds) * rows:,} | {false} | {adwin:,.0f} | {hinkley:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
