VENV := .venv
ARGS ?=
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)
PEER ?= $(CACHE)/headlight-peer

.PHONY: demo test test-floors lint reference bench bench-peers bench-compare setup setup-dev setup-bench

demo: setup
	$(VENV)/bin/headlight train --run-id demo --force $(ARGS)

test: setup-dev
ifdef ARGS
	$(VENV)/bin/pytest $(ARGS)
else
	$(VENV)/bin/pytest -m timed
	$(VENV)/bin/pytest -n 2 -m "not timed"
endif

test-floors: setup
	$(VENV)/bin/pip install -q uv
	scripts/test-floors.sh $(VENV)/bin/uv $(VENV)/floors

lint: setup-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

reference: setup
	$(VENV)/bin/python -m headlight_trainer.config.reference > docs/config.md
	$(VENV)/bin/python -m headlight.command_reference > docs/commands.md

bench: setup $(PEER)/bin/mlagents-learn
	$(VENV)/bin/python -m benchmarks.versus_mlagents --peer $(PEER) $(ARGS)

bench-peers: setup-bench $(CACHE)/headlight-sbx/installed
	$(VENV)/bin/python -m benchmarks.versus_peers $(ARGS)

bench-compare: setup
	$(VENV)/bin/python -m benchmarks.trainer_time --base $(or $(BASE),$(error Name a commit: make bench-compare BASE=main)) $(ARGS)

# The official trainer needs an old Python and old libraries, so it lives apart.
$(PEER)/bin/mlagents-learn:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set PEER to an environment that has mlagents 1.1.0." >&2; exit 1; }
	micromamba create --yes --prefix $(PEER) --channel conda-forge python=3.10.12 pip
	$(PEER)/bin/pip install mlagents==1.1.0 torch==2.2.2 'setuptools<70'

# So does SBX, whose pins headlight must not be held to.
$(CACHE)/headlight-sbx/installed: | setup
	$(VENV)/bin/python -m venv $(@D)
	$(@D)/bin/pip install torch==2.13.0 sbx-rl==0.28.0 'gymnasium[mujoco]'
	touch $@

setup:
	@scripts/setup.sh $(VENV)

setup-dev:
	@scripts/setup.sh $(VENV) dev

setup-bench:
	@scripts/setup.sh $(VENV) bench

include container.mk
