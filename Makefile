PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest

.PHONY: demo docs test lint lowest lowest-setup setup

demo: setup
	$(BIN)/opfnet run case118_ieee__api --out out/demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

docs: setup
	$(BIN)/mkdocs build --strict

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tests, with every dependency at the lower bound that pyproject.toml gives it. That PyTorch is a 3 GB download.
lowest: lowest-setup
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(abspath $(LOWEST))/compiled $(LOWEST)/bin/pytest

# The second install adds the test tools, at their newest, and keeps what the first one chose.
lowest-setup:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[all,gpu]"
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --editable ".[dev]"

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
