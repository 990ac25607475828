PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint pins

demo: .venv/.run
	$(BIN)/robust-agent demo $(ARGS)

test: .venv/.dev
	$(BIN)/python -m compileall -q agent collectors
	$(BIN)/pytest -q -n auto --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
