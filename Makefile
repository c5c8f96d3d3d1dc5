PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=3 --dist=loadfile

.PHONY: test test-all lint demo

test: $(VENV)/.dev
	$(PYTEST)

# It also needs Debian's packages that .ci/run lists.
test-all: test $(VENV)/.heavy $(VENV)/seaweedfs/bin/weed $(VENV)/deploy-tools/bin/helm
	$(PYTEST) tests/heavy

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.product
	$(BIN)/feedline demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -c "import feedline.sources as s; s.warm_up()"  # or each test worker compiles
	touch $@ $(VENV)/.product

$(VENV)/.heavy: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable ".[heavy]"
	touch $@

# The S3 server of the second tier, unless there is one on the PATH.
$(VENV)/seaweedfs/bin/weed: | $(BIN)/python
	command -v weed || micromamba create --yes --quiet --prefix $(abspath $(VENV))/seaweedfs -c conda-forge seaweedfs

$(VENV)/deploy-tools/bin/helm: | $(BIN)/python
	(command -v helm && command -v docker-compose) || micromamba create --yes --quiet --prefix $(abspath $(VENV))/deploy-tools -c conda-forge docker-compose kubernetes-helm
