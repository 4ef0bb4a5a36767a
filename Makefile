# On macOS, python3 is often older than the one that was installed beside it.
PYTHON ?= $(shell python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo python3 || echo python3.11)
BIN := .venv/bin

.PHONY: test demo bench lint

test: .venv/.installed
	$(BIN)/pytest -n auto

demo: .venv/.installed
	$(BIN)/cachefixctl demo

# For ratios, name a proxy to compare with: make bench PEER="node /path/to/proxy/server.mjs"
bench: .venv/.installed
	$(BIN)/python -m bench.latency $(if $(PEER),--peer "$(PEER)")

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
