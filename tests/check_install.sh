#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo from each.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m venv env
run_demo() { env/bin/robust-agent demo --no-serve 2>/dev/null | tr '\n' ' ' | grep 'led by saturation' >/dev/null; }

git clone -q "$checkout" source
env/bin/pip wheel -q --no-deps --wheel-dir dist ./source
env/bin/pip install -q -c source/constraints.txt dist/*.whl
python3 -m venv light
(cd source && ../light/bin/pip install -q ./collectors)
rm -rf source
light/bin/python -c 'from robust_collectors import Collector'
echo "the collector installs alone"
run_demo
echo "the demo runs from a wheel"

env/bin/pip uninstall -q -y robust-agent
env/bin/pip install -q "git+file://$checkout"
run_demo
echo "the demo runs from a git URL"
