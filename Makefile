# Needs only make and Python 3.11 or later. Each target sets up the environment that it runs in.
PYTHON ?= python3
# Processes that share the test modules. With ARGS there is one, so that -s and --pdb work.
JOBS ?= $(if $(ARGS),0,3)

DEV := .venv
DEMO := .cache/demo
UV := .cache/uv
PIP := -m pip install --quiet --disable-pip-version-check
PYTEST = $(DEV)/bin/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder
LOCK := $(UV)/bin/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-header --no-annotate pyproject.toml

# Many images set this. Each process of the tests would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-fast test-cluster lint bench schema lock check-python

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile

demo: $(DEMO)/installed ## Show the webhook at work, with no cluster
	@$(DEMO)/bin/kueue-usher demo

test: $(DEV)/installed ## Run every test that needs no real node; ARGS goes to pytest
	$(PYTEST) $(ARGS)

# These wait for nothing, so a third process would only repeat the imports.
test-fast: JOBS = $(if $(ARGS),0,2)
test-fast: $(DEV)/installed ## Run the quick tests that need no control plane
	$(PYTEST) -o testpaths="tests/chart tests/docs tests/unit" -m "not e2e and not slow" \
		--hypothesis-profile quick $(ARGS)

test-cluster: $(DEV)/installed ## Run the image on two real nodes; needs root
	$(DEV)/bin/python -m tests.harness.nodes $(PYTEST) --timeout 1800 $(or $(ARGS),tests/cluster)

lint: $(DEV)/installed ## Check style, types and the direction of imports
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/installed ## Measure speed and memory; ARGS goes to the benchmark
	$(DEV)/bin/python -m bench $(ARGS)

schema: $(DEV)/installed ## Generate the chart's schema, and what its templates take from the server's code
	$(DEV)/bin/python -m kueue_usher.chart.generate charts/kueue-usher

lock: $(UV)/bin/uv ## Bring requirements/ into line with pyproject.toml; ARGS=--upgrade moves the pins
	$(LOCK) $(ARGS) --output-file requirements/runtime.txt
	$(LOCK) $(ARGS) --group dev --output-file requirements/dev.txt

$(DEV)/installed: requirements/dev.txt
$(DEMO)/installed: requirements/runtime.txt
$(DEV)/installed $(DEMO)/installed: pyproject.toml | check-python
	@echo "Setting up $(@D) ..." >&2
	@test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	@$(@D)/bin/python $(PIP) --require-hashes --requirement $(filter %.txt,$^)
	@$(@D)/bin/python $(PIP) --no-deps --editable .
	@touch $@

$(UV)/bin/uv: | check-python
	@$(PYTHON) -m venv $(UV)
	@$(UV)/bin/python $(PIP) uv

check-python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "kueue-usher needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)." >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
