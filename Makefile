PYTHON ?= python3
BIN := .venv/bin
# One more than the cores, since many tests wait for servers.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(min(8, os.cpu_count() + 1))")

PYTEST = $(BIN)/pytest -q -n $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-long lint benchmarks lowest pins

demo: .venv/.run
	$(BIN)/robust-agent demo $(ARGS)

test: .venv/.dev
	$(BIN)/python -m compileall -q agent collectors
	$(PYTEST) -m "not long" $(ARGS)

test-long: .venv/.dev
	$(BIN)/python -m compileall -q agent collectors
	$(PYTEST) -m long $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.dev
	$(BIN)/python -m compileall -q agent collectors
	$(BIN)/python -m benchmarks $(ARGS)

# Checks the lower bounds in pyproject.toml, in a venv of its own.
lowest:
	tests/check_lowest.sh $(ARGS)

# Rewrites constraints.txt from the versions now in .venv.
pins: .venv/.dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.run
