# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup $(ARGS)

.PHONY: demo test test-notebooks lint bench notebooks reference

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

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Runs the notebooks and keeps their pictures.
notebooks: .venv/installed-dev
	$(BIN)/python -m tests.notebook_runner $(ARGS)

reference: .venv/installed-dev
	$(BIN)/python docs/make_reference.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
