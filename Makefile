PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
EXTRAS := cluster,deploy,export,privacy,web

PEERS := .venv-peers
ROUGH := .venv-rough
BENCHMARKS := tables apps inspecting web signatures bundled default_verdict growth large_tables speed drift selection studies cluster reports deploy weekly privacy accuracy trees strategies adaptive_attacks workflows
# Each is a file of benchmarks/, or FILE:PART.
QUICK := apps:cpu apps:batches inspecting:one growth:score_usual trees:speed speed:drebin \
	deploy:empty_round deploy:secure_rounds workflows
WHEEL := build/wheel

APKJURY_PEERS ?= $(abspath $(PEERS))/bin/python
# The peers are installed only if no other Python is named for them.
OWN_PEERS := $(if $(filter $(abspath $(PEERS))/%,$(APKJURY_PEERS)),$(PEERS)/.installed)

.PHONY: demo test lint bench bench-quick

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

# Every benchmark, which takes hours. For one: make bench BENCHMARKS=apps PARTS=growth
bench bench-quick: export APKJURY_PEERS := $(APKJURY_PEERS)
bench bench-quick: export APKJURY_APKS ?= $(CURDIR)/build/apks
bench: export APKJURY_ROUGH ?= $(abspath $(ROUGH))/bin/python
bench: export PYTHONPATH := $(CURDIR)
bench: $(VENV)/.installed-dev $(OWN_PEERS) $(ROUGH)/.installed
	$(BIN)/python benchmarks/real_apps.py
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(PARTS) || exit; done

# The headline figures in 10 to 15 minutes, from a wheel. For others: make bench-quick QUICK=reports
bench-quick: export PYTHONPATH :=
bench-quick: $(OWN_PEERS)
	$(PYTHON) -m venv --clear $(WHEEL)
	$(WHEEL)/bin/pip wheel --quiet --no-deps --wheel-dir $(WHEEL) .
	$(WHEEL)/bin/pip install --quiet "$$(echo $(WHEEL)/apkjury-*.whl)[$(EXTRAS)]"
	$(WHEEL)/bin/python benchmarks/real_apps.py >/dev/null
	$(WHEEL)/bin/python benchmarks/collect.py build/bench-quick.md $(QUICK)

$(PEERS)/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

# scikit-rough needs older libraries than the other peers.
$(ROUGH)/.installed:
	$(PYTHON) -m venv $(ROUGH)
	$(ROUGH)/bin/pip install --quiet scikit-rough 'numpy<2' 'scikit-learn<1.7'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,$(EXTRAS)]'
	touch $@ $(VENV)/.installed
