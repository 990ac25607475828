"""The first seven sections of docs/measurements.md, in about 80 minutes. Options go to `benchmarks.files`.

python -m benchmarks [--nannyml PYTHON]
"""

import subprocess
import sys

TEN_MILLION = "10000000"
DATABASES = [], ["--postgresql"]
RUNS = [
    ["files", *sys.argv[1:]],
    ["sustained", "--rows", TEN_MILLION, "--idle", "120"],
    ["sustained", "--rows", TEN_MILLION, "--postgresql"],
    *(["sustained", *database, "--outcomes"] for database in DATABASES),
    *(["sustained", *database, "--random-ids"] for database in DATABASES),
    *(
        ["sustained", *database, "--random-ids", "--prefill", TEN_MILLION, "--rows", "1000000"]
        for database in DATABASES
    ),
    ["shapes"],
    ["scrape"],
    ["year"],
    ["limits"],
    ["crashes"],
]


def fails(name, *options):
    print(f"\n# python -m benchmarks.{name}", *options, flush=True)
    return subprocess.run([sys.executable, "-u", "-m", f"benchmarks.{name}", *options]).returncode


if __name__ == "__main__" and (failed := [" ".join(run) for run in RUNS if fails(*run)]):
    sys.exit(f"failed: {'; '.join(failed)}")
