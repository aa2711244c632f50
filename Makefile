PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test starter linker

demo: .venv/base-installed
	$(BIN)/radgloss demo

test: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

starter: .venv/dev-installed
	$(BIN)/radgloss train $(DATA)/roco-mini --preset starter --about-data docs/starter-data.md \
	  --text $(DATA)/rocov2-labels/valid_captions.csv --text $(DATA)/rocov2-labels/valid_concepts.csv \
	  --out src/radgloss/starter --overwrite

linker: .venv/dev-installed
	$(BIN)/python -m radgloss.linking.fit $(addprefix $(DATA)/rocov2-labels/,valid_captions.csv valid_concepts.csv cui_mapping.csv)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/base-installed
