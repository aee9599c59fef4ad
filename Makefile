# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.15.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow docs

demo: $(VENV)/.installed
	$(BIN)/semifed run

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -m slow

docs: $(VENV)/.installed
	$(BIN)/python -m semifed.recipes.reference > docs/settings.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ $(VENV)/.installed
