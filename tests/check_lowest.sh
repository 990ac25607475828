#!/usr/bin/env bash
# Installs the lowest version that pyproject.toml allows of each library, and runs some tests on them.
# Arguments choose other tests.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH=$scratch/env/bin:$PATH

python3 -m venv "$scratch/env"
pip install -q uv
uv pip install -q --python "$scratch/env" --resolution lowest-direct -e .
uv pip freeze -q --python "$scratch/env" --exclude-editable | tee "$scratch/lowest.txt"
uv pip install -q --python "$scratch/env" --constraints "$scratch/lowest.txt" -e '.[dev]'

# The demo with every command, then the tests that lean most on each library.
(($#)) || set -- tests/cli/test_demo.py tests/readers/files tests/config tests/sidecar/test_{http,deadlines}.py \
  tests/upkeep/test_released.py tests/monitoring/test_series.py tests/sections/benchmarks/test_{examples,signals}.py \
  tests/sections/audits/test_files.py tests/metrics/test_intervals.py tests/collectors/test_asgi.py
pytest -q -p no:cacheprovider "$@"
