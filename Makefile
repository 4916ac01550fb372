PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PACKAGING := pyproject.toml constraints.txt

.PHONY: demo test lint benchmark

demo: .venv/core.installed
	$(BIN)/vaeaudit demo

test: .venv/all.installed
	$(BIN)/pytest

lint: .venv/all.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

benchmark: .venv/all.installed
	$(BIN)/python -m benchmarks.attacks

.venv/core.installed: $(PACKAGING)
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/all.installed: .venv/core.installed $(wildcard plugins/*/pyproject.toml)
	$(INSTALL) --editable '.[test,lint,benchmark]' $(addprefix --editable ,$(wildcard plugins/*))
	touch $@
