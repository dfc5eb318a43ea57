PYTHON ?= python3
# Give each Python a VENV of its own: make test PYTHON=python3.15 VENV=.venv-3.15
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench trust

demo: $(VENV)/.plain
	$(BIN)/updater demo

test: $(VENV)/.test
	$(BIN)/pytest

lint: $(VENV)/.test $(VENV)/.lint $(VENV)/.cluster
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY="ingest keys" picks modules of benchmarks/.
bench: $(VENV)/.bench clients/js/node_modules
	$(BIN)/python -m benchmarks $(ONLY)

# The long runs behind docs/production.md. ONLY picks among simulation, fuzzing, kills, soak and churn.
trust: $(VENV)/.test
	$(BIN)/python -m tests.trust.campaign $(ONLY)

clients/js/node_modules:
	cd clients/js && npm install --engine-strict --no-package-lock --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench $(VENV)/.cluster: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
