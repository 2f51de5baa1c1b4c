# Each target installs what it needs into .venv, so a fresh clone needs only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench check-lerobot

demo: $(VENV)/core
	$(BIN)/episodestore demo

test: $(VENV)/dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/bench
	$(BIN)/python -m tools.bench $(ARGS)

# LeRobot needs a Python of its own: 3.12 or later, with lerobot[dataset]==0.7.1, accelerate and FFmpeg. ARGS names more datasets.
check-lerobot: $(VENV)/dev
	$(if $(EPISODESTORE_LEROBOT_PYTHON),,$(error set EPISODESTORE_LEROBOT_PYTHON to a Python that has LeRobot))
	$(BIN)/python -m tools.check_lerobot $(EPISODESTORE_LEROBOT_PYTHON) $(ARGS)
	$(BIN)/python -m pytest tests/formats/lerobot/test_peer.py

$(VENV)/core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev: $(VENV)/core
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --group dev --editable '.[all,gym,ray,sb3]'
	touch $@

$(VENV)/bench: $(VENV)/dev
	$(INSTALL) --group bench
	touch $@
