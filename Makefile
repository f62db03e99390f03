# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
PYTEST := pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The tests at both ends of the ranges in pyproject.toml, each with a venv of its own in VENVS. ARGS go to pytest.
VENVS ?= .venvs
# pyenv runs only the version that is selected; other Pythons ignore the variable.
PYTHON_LOWEST ?= PYENV_VERSION=3.11 python3.11
PYTHON_NEWEST ?= PYENV_VERSION=3.13 python3.13
# uv resolves old versions in seconds, where pip backtracks for minutes.
UV_INSTALL := $(VENVS)/uv/bin/uv pip install --quiet --exact --upgrade --compile-bytecode --editable '.[test]'

.PHONY: demo test test-all test-versions test-lowest test-newest lint bench docs

demo: .venv/.installed
	$(BIN)/featcore demo

test: .venv/.installed-dev
	$(BIN)/$(PYTEST) -m "not slow"

test-all: test .venv/.installed-guides
	$(BIN)/$(PYTEST) -m slow

test-versions: test-lowest test-newest

test-lowest: $(VENVS)/uv/bin/uv
	$(PYTHON_LOWEST) -m venv --without-pip $(VENVS)/lowest
	$(PYTHON_LOWEST) tools/lowest_versions.py > $(VENVS)/lowest/constraints.txt
	$(UV_INSTALL) --python $(VENVS)/lowest --constraint $(VENVS)/lowest/constraints.txt
	$(VENVS)/lowest/bin/$(PYTEST) $(ARGS)

test-newest: $(VENVS)/uv/bin/uv
	$(PYTHON_NEWEST) -m venv --without-pip $(VENVS)/newest
	$(UV_INSTALL) --python $(VENVS)/newest
	$(VENVS)/newest/bin/$(PYTEST) $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-docs
	$(BIN)/python tools/reference.py
	$(BIN)/zensical build --clean --strict

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("featcore needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a minute or two"
	$(INSTALL) .
	@touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) '.[$*]'
	@touch $@

$(VENVS)/uv/bin/uv:
	$(PYTHON) -m venv $(VENVS)/uv
	$(VENVS)/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
