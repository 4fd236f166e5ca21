VENV := .venv
ARGS ?=
PEER ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/headlight-peer
# These have deadlines, so nothing runs beside them.
TIMED := tests/headlight/test_exec.py tests/headlight/test_preflight.py tests/trainer/speed \
	tests/trainer/test_faults.py tests/trainer/test_pacing.py tests/xorg

.PHONY: demo test lint bench bench-compare setup setup-dev setup-bench

demo: setup
	$(VENV)/bin/headlight train --run-id demo --force $(ARGS)

test: setup-dev
ifdef ARGS
	$(VENV)/bin/pytest $(ARGS)
else
	$(VENV)/bin/pytest $(TIMED)
	$(VENV)/bin/pytest -n 2 $(addprefix --ignore=,$(TIMED))
endif

lint: setup-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: setup $(PEER)/bin/mlagents-learn
	$(VENV)/bin/python -m benchmarks.targets $(PEER) $(ARGS)

bench-compare: setup
	$(VENV)/bin/python -m benchmarks.compare $(or $(BASE),$(error Name a commit: make bench-compare BASE=main)) $(ARGS)

# The official trainer needs an old Python and old libraries, so it lives apart.
$(PEER)/bin/mlagents-learn:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set PEER to an environment that has mlagents 1.1.0." >&2; exit 1; }
	micromamba create --yes --prefix $(PEER) --channel conda-forge python=3.10.12 pip
	$(PEER)/bin/pip install mlagents==1.1.0 torch==2.2.2 'setuptools<70'

setup:
	@scripts/setup.sh $(VENV)

setup-dev:
	@scripts/setup.sh $(VENV) dev

setup-bench:
	@scripts/setup.sh $(VENV) bench

include container.mk
