PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

# The main job, on a synthetic sample. For real rows: make demo DATA=drebin
demo: $(VENV)/.installed
	$(BIN)/apkjury simulate $(DATA) --clients 10 -o detector.safetensors

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,deploy,privacy]'
	touch $@ $(VENV)/.installed
