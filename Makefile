PYTHON ?= python3
# Passed to Helm by `make up`, to pytest by `make unit` and `make e2e`, and to the runner by `make bench`.
HELM_ARGS ?=
PYTEST_ARGS ?=
ROWS ?=
# For `make chaos`.
SEED ?= 1
APPLICATIONS ?= 100
FAULTS ?= 20
WORKERS ?= 3
MARKERS ?= not slow

BIN := .venv/bin
VENV := .venv/installed
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.15 --generate-hashes --no-header
SCRIPTS := .ci/run hack/env.sh $(shell grep -rlE '^.!.*bash' hack images tests/images)
images = $(dir $(wildcard $(1)/*/Dockerfile))

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: help demo up down test test-full lint verify unit e2e bench chaos generate lock venv tools test-images

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

demo: up ## Create a cluster, install kyarn, run an example and show its output
	@hack/run hack/demo

up: $(VENV) ## Create the cluster if necessary, and install kyarn from the working tree
	@hack/cluster up
	@hack/image kyarn
	@hack/install $(HELM_ARGS)

down: ## Remove the cluster
	@hack/cluster down

test: lint verify unit e2e ## All checks and tests, except the slow tests

test-full: lint verify up ## All checks and tests
	@hack/tools full browser jars wheels flink
	@hack/image $(call images,tests/images/full)
	@$(MAKE) unit e2e MARKERS="slow or not slow"

lint: tools ## Style, types, layers, scripts, chart and workflows
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	hack/run shellcheck --external-sources $(SCRIPTS)
	hack/run helm lint --quiet --strict charts/kyarn
	hack/run actionlint

verify: $(VENV) ## Fail if a generated file is out of date
	@hack/generate --check

unit: tools ## The tests that need no cluster
	@hack/tools jars
	hack/run pytest --ignore tests/e2e -n 2 -m "$(MARKERS)" $(PYTEST_ARGS)

# pytest exits with 5 if PYTEST_ARGS selects no test for one of the two runs.
e2e: tools up test-images ## The tests on the cluster
	hack/run pytest tests/e2e -n $(WORKERS) --dist worksteal -m "($(MARKERS)) and not disruptive" $(PYTEST_ARGS) || [ $$? = 5 ]
	hack/run pytest tests/e2e -m "($(MARKERS)) and disruptive" $(PYTEST_ARGS) || [ $$? = 5 ]

bench: tools up test-images ## Every benchmark beside its peer, or ROWS=name,...
	@hack/tools browser kwok environment
	@hack/image $(call images,tests/images/bench)
	@hack/run python -m bench $(if $(ROWS),--rows $(ROWS))

chaos: up ## A mixed load under faults, with SEED=, APPLICATIONS= and FAULTS=
	@hack/run python -m tests.chaos --seed $(SEED) --applications $(APPLICATIONS) --faults $(FAULTS)

generate: $(VENV) ## Write the CRDs, the diagrams, the references and the dashboard
	@hack/generate

lock: ## Lock and install the dependencies in pyproject.toml
	@test -x $(BIN)/uv || $(MAKE) venv
	$(COMPILE) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) pyproject.toml --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(COMPILE) --group build -c requirements/dev.txt -o requirements/build.txt
	@$(MAKE) venv

venv: $(VENV) ## Create .venv, with kyarn installed editable

tools: $(VENV)
	@hack/tools cluster test

test-images:
	@hack/image images/hadoop images/spark $(call images,tests/images)

$(VENV): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 15) else "Set PYTHON to Python 3.15 or newer.")'
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
