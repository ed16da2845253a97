PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-slow test-oldest test-install lint bench schema

demo: .venv/installed
	test -f demo/study.yaml || $(BIN)/nullarm init demo
	$(BIN)/nullarm run demo/study.yaml --jobs 2

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed
	$(BIN)/pytest -m slow

test-oldest: .venv/installed
	tests/release/oldest.sh $(or $(ARGS),-n 2 --dist loadfile)

test-install:
	PYTHON=$(PYTHON) tests/release/install.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/suite.py $(ARGS)

schema: .venv/installed
	$(BIN)/python -m nullarm.study.json_schema > src/nullarm/study/study.schema.json

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[train,ray,slurm,dev]"
	touch $@
