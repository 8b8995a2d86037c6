# Each target makes the environment that it needs, in .venv. Set PYTHON to choose the interpreter.
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs case-studies bench wheel-check

demo: $(VENV)/.plain
	mkdir -p build
	$(BIN)/pm-earlystop demo --output build/demo.html

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict --quiet

case-studies: $(VENV)/.case-studies
	$(BIN)/python case_studies/build.py

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py $(JOBS)

wheel-check: $(VENV)/.dev
	sh scripts/check-install $(BIN)/python

$(BIN)/python:
	python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.case-studies $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
