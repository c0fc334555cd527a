PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint tables

quickstart: .venv/installed
	$(BIN)/dabench run quickstart
	$(BIN)/dabench report --format markdown

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

tables: .venv/installed
	$(BIN)/python results/tables.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
