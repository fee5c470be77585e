PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint neo4j pins

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/failgraph demo

# For example: make test ARGS='-k "not neo4j"'
test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A throwaway server at bolt://127.0.0.1:7687, with no password. Needs a JDK and Maven.
neo4j:
	@$(PYTHON) tests/neo4j/server.py

# Moves CI to the newest versions. Run it on Linux with Python 3.11, as CI does.
pins: $(BIN)/pip
	$(BIN)/python .ci/pin.py .ci/pins.txt '.[dev]'
	$(BIN)/python .ci/pin.py .ci/pins-sentence-transformers.txt '.[dev,sentence-transformers]'

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing Failgraph into $(VENV)"
	@$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing Failgraph and its development tools into $(VENV)"
	@$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "Failgraph needs Python 3.11 or later, and $(PYTHON) is older or missing." >&2; \
		echo "Name a newer one, for example: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
