PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test test-newest-agents lint constraints

run: .venv/runnable
	@$(BIN)/apeportal up --demo --port $(PORT)

test: .venv/installed
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

test-newest-agents: export APEPORTAL_HARNESSES = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/apeportal-ci/newest-harnesses
test-newest-agents: .venv/installed
	tests/harnesses/install newest
	$(BIN)/pytest -q tests/harnesses

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint templates --lint
	$(BIN)/mypy
	$(BIN)/lint-imports

# Later releases of cryptography have no wheel for Intel Macs, nor has google-re2 after 1.1.20251105 for macOS 13 and 14.
constraints:
	$(BIN)/pip freeze --exclude-editable | awk -F== '$$1 != "cryptography" { print; next } { print $$1 ">=48.0.1,<=" $$2; \
		print $$1 "==48.0.1; sys_platform == \"darwin\" and platform_machine == \"x86_64\"" }' > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else "Name a Python from 3.11 to 3.14: make run PYTHON=python3.13")'
	@$(PYTHON) -m venv .venv

.venv/runnable: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a minute or two."
	@$(INSTALL) .
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, with the development tools."
	@$(INSTALL) '.[dev]'
	@touch $@ .venv/runnable
