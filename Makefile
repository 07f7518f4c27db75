PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
DEMO := runs/demo_$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: demo test lint docs benchmark

demo: .venv/.runtime
	$(BIN)/autonomy-gym train --out $(DEMO)
	$(BIN)/autonomy-gym explain $(DEMO) --out $(DEMO)/explanation.html

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# mkdocstrings formats the signatures with the ruff that it finds on the PATH.
docs: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build --strict

benchmark: .venv/.dev
	$(BIN)/python -m scripts.benchmarks

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(INSTALL) --editable '.[dev]'
	touch $@
