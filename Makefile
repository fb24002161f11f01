# Each target makes the environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup $(ARGS)

.PHONY: demo test test-notebooks lint sweep bench card card-trial h100 notebooks docs

demo: .venv/installed-base
	$(BIN)/python -m jaxclassic

test: .venv/installed-dev
	$(PYTEST) -m "not interface"
	$(PYTEST) -m interface --ignore tests/test_notebooks.py

test-notebooks: .venv/installed-dev
	$(PYTEST) -m interface tests/test_notebooks.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sweep: .venv/installed-bench
	$(BIN)/python -m benchmarks.sweep $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# On a machine with an accelerator. It uses the packages that are there, and installs nothing.
card:
	$(PYTHON) -m benchmarks.card $(ARGS)

card-trial: .venv/installed-card
	$(BIN)/python -m benchmarks.card --size trial $(ARGS)

h100: .venv-h100/installed
	.venv-h100/bin/python -m benchmarks.h100 $(ARGS)

# The CUDA compiler is kept apart, since JAX would look for a GPU wherever it is installed.
.venv-h100/installed: pyproject.toml benchmarks/h100_requirements.txt
	$(PYTHON) -m venv .venv-h100
	.venv-h100/bin/pip install --quiet --editable . --requirement benchmarks/h100_requirements.txt
	touch $@

# Runs the notebooks and keeps their pictures.
notebooks: .venv/installed-dev
	$(BIN)/python -m tests.notebook_runner $(ARGS)

# The site is build/docs/html/index.html. Any warning fails the build.
docs: .venv/installed-docs
	mkdir -p build/docs/source
	$(BIN)/sphinx-build -M html build/docs/source build/docs --conf-dir docs/site \
		--fresh-env --fail-on-warning --quiet $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
