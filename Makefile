PYTHON ?= python3
BIN := .venv/bin
TYPES := tests/web/types
NATIVE := $(shell find src server -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

# The tests start hundreds of processes, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-packaging test-postgres soak fuzz lint bench bundle clean

# ARGS goes to the command, as in: make run ARGS="--http 127.0.0.1:9000"
run: .venv/.installed
	@if $(BIN)/fastcol doctor --quiet; then exec $(BIN)/fastcol up $(ARGS); \
	else echo "No usable GPU here ('$(BIN)/fastcol doctor' says why): starting a simulated fleet."; \
	exec $(BIN)/fastcol demo $(ARGS); fi

test: .venv/.dev
	$(BIN)/pytest -n 4 -m 'not packaging and not slow' $(ARGS)

# Most of what needs a browser, Slurm or the shared databases, or kills real servers.
test-slow: .venv/.dev
	$(BIN)/pytest -n 3 -m slow $(ARGS)

# Compiles everything twice more, which is too slow for `make test`.
test-packaging: .venv/.dev
	$(BIN)/pytest -n 2 -m packaging

# The suites of the catalog's features again, with the catalog in PostgreSQL.
test-postgres: .venv/.dev
	$(BIN)/pytest -n 3 --postgres -m 'not sqlite and not slow' -r fE $(addprefix tests/,alerts auth client \
		diagnosis fabric http jobs notifications prometheus query/test_export.py runs)

soak: .venv/.dev
	FASTCOL_KILLS=200 FASTCOL_SEEDS=0-199 $(BIN)/pytest -n 2 -rP --show-capture=stdout \
		tests/faults/test_kills.py tests/faults/test_simulation.py
	FASTCOL_ORACLE_SEEDS=40 $(BIN)/pytest -n 2 tests/app/test_oracle.py
	FASTCOL_ALERT_TRIALS=20 $(BIN)/pytest -s tests/alerts/test_scenarios.py -k many
	FASTCOL_OUTAGE_S=60 $(BIN)/pytest -s tests/app/test_servers.py -k acknowledged

fuzz: .venv/.dev
	tests/faults/sanitize.sh

lint: .venv/.dev $(TYPES)/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.web.types.describe > $(TYPES)/openapi.json
	npm run --silent --prefix $(TYPES) check

# ARGS names parts and sizes, as in: make bench ARGS="compare --quick"
bench: .venv/.dev
	$(if $(ARGS),,$(BIN)/pytest bench --benchmark-only --benchmark-columns=median,ops)
	$(if $(ARGS),,$(BIN)/python -m bench.scaling)
	$(BIN)/python -m bench $(ARGS)

bundle:
	deploy/bundle/build.sh dist

clean:
	rm -rf .venv build dist src/*.egg-info
	find src server -name '*.so' -delete

$(TYPES)/node_modules: $(TYPES)/package.json
	npm install --silent --no-audit --no-fund --prefix $(TYPES)
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fastcol needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	@echo 'Compiling, which takes a few minutes the first time.'
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch .venv/.installed $@
