VENV := .venv
ARGS ?=

.PHONY: demo test lint setup setup-dev setup-bench

demo: setup
	$(VENV)/bin/headlight train --run-id demo --force $(ARGS)

test: setup-dev
	$(VENV)/bin/pytest $(ARGS)

lint: setup-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

setup:
	@scripts/setup.sh $(VENV)

setup-dev:
	@scripts/setup.sh $(VENV) dev

setup-bench:
	@scripts/setup.sh $(VENV) bench

include container.mk
