PYTHON ?= python3
# `make setup FAISS=gpu` installs faiss-gpu instead.
FAISS ?= cpu
BIN := .venv/bin

.PHONY: setup demo test lint peers

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$(FAISS),dev]"
	touch $@

demo: setup
	$(BIN)/adaptmt run jobs/demo.yaml

test: setup
	$(BIN)/pytest

peers: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[peers]"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
