# Each target installs what it needs into .venv, so a fresh clone needs only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

# What `make check` runs: the core's tests, and a few of each layer above it. None needs a browser or a server.
QUICK_TESTS = tests/arrays tests/fields tests/frozen tests/storage tests/store tests/writing \
	tests/codecs/test_classes.py tests/codecs/test_images.py tests/durability/test_damage.py tests/durability/test_model.py \
	tests/sampling/samples tests/replay/test_runs.py tests/replay/test_steps.py \
	tests/formats/test_d4rl.py tests/formats/test_robomimic.py tests/cli/test_edit.py tests/cli/test_reports.py \
	--ignore tests/arrays/test_checks.py --ignore tests/sampling/samples/test_against_slow_loops.py
# Those that try more under `make thorough`. It also runs every test that is marked `thorough`.
THOROUGH_TESTS = tests/durability tests/rigs tests/sampling tests/test_docs.py
# What runs on Windows too. .github/workflows/tests.yml lists the same.
PORTABLE_TESTS = tests/arrays tests/edits tests/fields tests/frozen tests/storage tests/store tests/upkeep tests/writing \
	tests/durability tests/adapters/torch/test_loader.py tests/cli tests/test_wording.py

.PHONY: demo check lint test thorough docs bench check-lerobot check-callers check-windows check-newest check-lowest

demo: $(VENV)/core
	$(BIN)/episodestore demo

check: lint
	$(PYTEST) --quiet $(QUICK_TESTS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: $(VENV)/dev
	$(PYTEST) $(ARGS)

# Every fault at every call, many more random examples, whole training runs, and the code of the first release's manual.
thorough: $(VENV)/dev
	$(INSTALL) --group thorough
	EPISODESTORE_THOROUGH=1 $(PYTEST) -m "not thorough" $(THOROUGH_TESTS)
	EPISODESTORE_THOROUGH=1 $(PYTEST) -m thorough

docs: $(VENV)/dev
	$(BIN)/python -m mkdocs build --strict

bench: $(VENV)/bench
	$(BIN)/python -m tools.bench $(ARGS)

# LeRobot needs a Python of its own: 3.12 or later, with lerobot[dataset,diffusion,smolvla]==0.7.1, accelerate, FFmpeg,
# and what episodestore[images] needs. ARGS names more datasets.
check-lerobot: $(VENV)/dev
	$(if $(EPISODESTORE_LEROBOT_PYTHON),,$(error set EPISODESTORE_LEROBOT_PYTHON to a Python that has LeRobot))
	$(BIN)/python -m tools.check_lerobot $(EPISODESTORE_LEROBOT_PYTHON) $(ARGS)
	$(BIN)/python -m pytest tests/formats/lerobot/test_peer.py tests/adapters/lerobot

# The drop-ins inside their real callers. ARGS gives each one's checkout and Python: see docs/reference/adapters.md.
check-callers: $(VENV)/core
	$(BIN)/python -m tools.callers $(ARGS)

# These three need micromamba. The first also needs Debian's wine and wine64, and takes an hour or more.
check-windows:
	tools/platforms.sh windows $(or $(ARGS),$(PORTABLE_TESTS))

check-newest:
	tools/platforms.sh newest $(or $(ARGS),$(QUICK_TESTS))

check-lowest:
	tools/platforms.sh lowest $(or $(ARGS),$(QUICK_TESTS) tests/adapters/torch/test_loader.py)

$(VENV)/core: pyproject.toml episodestore/arrays/gather_kernel.c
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
