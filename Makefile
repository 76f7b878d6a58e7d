# Every target makes or updates its own environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?= -n auto --maxprocesses 4 --dist loadfile

BIN := $(abspath $(VENV))/bin
VERSIONS := -c constraints.txt
# uv installs torch several times faster than pip does.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python $(VERSIONS) --reinstall-package streamdrift
# Installing compiles the kernels.
INSTALLED_FROM := pyproject.toml constraints.txt $(wildcard streamdrift/kernels/*.[ch])

.PHONY: demo demo-images test test-lowest fuzz lint format wheel constraints clean

demo: $(VENV)/.base
	$(BIN)/streamdrift demo

demo-images: $(VENV)/.torch
	$(BIN)/streamdrift demo images

test: $(VENV)/.dev
	PATH="$(BIN):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_ARGS) tests --doctest-modules streamdrift connectors

# The same tests with each dependency at its lower bound. Use Python 3.11: some of those have no wheels for a later one.
test-lowest:
	$(MAKE) test VENV=$(VENV)/lowest VERSIONS="--resolution lowest-direct --upgrade"

fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.kernels.fuzz

lint: $(VENV)/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

wheel: $(BIN)/python
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

# Pins what the environment holds now. Upgrade in it, and run the tests, first.
constraints: $(VENV)/.dev
	$(BIN)/python -m pip list --format freeze --exclude streamdrift --exclude pip --exclude uv --exclude setuptools > constraints.txt

clean:
	rm -rf $(VENV) build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache streamdrift/kernels/*.so

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamdrift needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: $(INSTALLED_FROM) | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

$(VENV)/.torch: $(INSTALLED_FROM) | $(BIN)/uv
	@echo "Installing torch, which is several gigabytes on Linux."
	$(INSTALL) -e ".[torch]"
	touch $@

$(VENV)/.dev: $(INSTALLED_FROM) | $(BIN)/uv
	@echo "Installing the test tools and the extras. torch is several gigabytes on Linux."
	$(INSTALL) -e ".[dev,transformers,onnx,confluent,protobuf,aws,delta,spark]"
	touch $@
