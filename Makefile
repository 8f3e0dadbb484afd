PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test test-quick lint bench

run: .venv/.worker
	@exec $(BIN)/samdino up $(ARGS)

# IMAGES and LABELS are read by the shell, so that they may hold spaces and quotes.
demo: .venv/.worker .venv-label-studio/.installed
	@exec $(BIN)/samdino demo --label-studio .venv-label-studio/bin/label-studio \
		$${IMAGES:+--images "$$IMAGES"} $${LABELS:+--labels "$$LABELS"} $(ARGS)

test: .venv/.test .venv-label-studio/.installed .venv-plugin/.installed
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-quick: .venv/.test
	$(BIN)/pytest -n 2 --dist loadgroup tests/unit tests/pool/test_interleavings.py tests/pool/test_waiting.py $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.test .venv-label-studio/.installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

.venv/.worker: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("samdino needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[worker]'
	touch $@

# sam2 comes as source. Built against the torch that is already there, it takes seconds.
.venv/.test: .venv/.worker
	$(BIN)/pip install -e '.[test]' 'setuptools>=70' wheel
	SAM2_BUILD_CUDA=0 $(BIN)/pip install --no-build-isolation sam2==1.1.0
	touch $@

# These two pin old libraries, so each gets an environment of its own.
.venv-label-studio/.installed:
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install label-studio==1.23.2
	touch $@

.venv-plugin/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-plugin
	.venv-plugin/bin/pip install -e '.[label-studio-ml]'
	touch $@
