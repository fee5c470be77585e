PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install --quiet
SCORER ?= ../shared/score.py
CHECKS ?= detection triage honesty grouping guard releases diagnosis cases formats safety verdicts causes filters more_formats
QUICK := analysis checks detection diagnosis graph_schema memory released releases storage text traces test_layers.py

.PHONY: install demo quick test lint score docs migration postgres neo4j pins

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/failgraph demo

quick: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m "not neo4j and not postgres" $(addprefix tests/,$(QUICK)) $(ARGS)

# For example: make test ARGS='-m "not neo4j and not postgres"'
test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Accuracy on public runs, which are not in this repository.
score: $(addprefix score-,$(CHECKS))
score-%: $(VENV)/.installed
	FAILGRAPH=$(abspath $(BIN))/failgraph $(BIN)/python $(SCORER) $*

# Writes the manual's commands, routes and settings anew from the code.
docs:
	$(BIN)/python -m tests.reference

# After a change to the tables.
migration:
	$(BIN)/python -m tests.format_3.write
	$(BIN)/ruff format --quiet failgraph/storage/migrations

# A throwaway server at postgresql://failgraph@127.0.0.1:5433/postgres. Needs PostgreSQL's programs.
postgres:
	@$(PYTHON) tests/postgres/server.py

# A throwaway server at bolt://127.0.0.1:7687, with no password. Needs a JDK and Maven.
neo4j:
	@$(PYTHON) tests/neo4j/server.py

# Moves CI to the newest versions.
pins: | $(BIN)/pip
	@$(BIN)/pip install --quiet uv
	PATH="$(abspath $(BIN)):$$PATH" .ci/pin

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing Failgraph into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing Failgraph and its development tools into $(VENV)"
	@$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null || { \
		echo "Failgraph needs Python 3.11 to 3.14, and $(PYTHON) is another or missing." >&2; \
		echo "Name one, for example: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
