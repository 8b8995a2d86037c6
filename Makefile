# Each target makes the environment that it needs, in .venv. Set PYTHON to choose the interpreter.
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)-oldest

.PHONY: demo test test-oldest lint docs case-studies bench corpus wheel-check

demo: $(VENV)/.plain
	mkdir -p build
	$(BIN)/pm-earlystop demo --output build/demo.html

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

test-oldest: $(OLDEST)/.ecosystem
	$(OLDEST)/bin/pytest -q -n 2 --dist worksteal tests/model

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
	$(BIN)/python -m benchmarks.speed $(JOBS)

corpus: $(VENV)/.corpus
	$(BIN)/python -m benchmarks.corpus $(MODELS)

wheel-check: $(VENV)/.dev
	sh scripts/check-install $(BIN)/python

$(BIN)/python:
	python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(addprefix $(VENV)/.,dev case-studies bench corpus): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# pymc-marketing asks for PyMC 6.3.1, so the oldest release is put in afterwards.
$(OLDEST)/.ecosystem: pyproject.toml
	python=$$(sh scripts/find-python) && "$$python" -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --editable '.[ecosystem]' pymc==6.3.1 pytensor==3.3.0
	$(OLDEST)/bin/python -m pip install --quiet --no-deps pymc==6.3.0
	touch $@
