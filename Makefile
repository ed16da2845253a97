PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-slow lint

demo: .venv/installed
	test -f demo/study.yaml || $(BIN)/nullarm init demo
	$(BIN)/nullarm run demo/study.yaml --jobs 2

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed
	$(BIN)/pytest -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[train,ray,slurm,dev]"
	touch $@
