VERSION := $(shell cat .python-version)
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
	$(BIN)/radgloss train $(DATA)/roco-mini $(DATA)/clinic-mini --preset starter --about-data docs/starter-data.md \
	  --text $(DATA)/rocov2-labels/valid_captions.csv --text $(DATA)/rocov2-labels/valid_concepts.csv \
	  --out src/radgloss/starter --overwrite

linker: .venv/dev-installed
	$(BIN)/python -m radgloss.linking.fit $(addprefix $(DATA)/rocov2-labels/,valid_captions.csv valid_concepts.csv cui_mapping.csv)

# PYTHON=PATH names an interpreter that the search misses.
.venv/python-$(VERSION):
	@for python in "$(PYTHON)" python$(VERSION) python3 python "$$(uv python find $(VERSION) 2>/dev/null)" \
	    /opt/homebrew/bin/python$(VERSION) /usr/local/bin/python$(VERSION) /usr/bin/python$(VERSION); do \
	  if "$$python" --version 2>/dev/null | grep -qF "Python $(VERSION)."; then exec "$$python" -m venv --clear .venv; fi; \
	done; \
	echo "radgloss needs Python $(VERSION): install it from python.org or with 'uv python install $(VERSION)', then run make again" >&2; \
	exit 1
	touch $@

.venv/base-installed: pyproject.toml .venv/python-$(VERSION)
	$(BIN)/pip install --quiet --only-binary :all: --editable .
	touch $@

.venv/dev-installed: pyproject.toml .venv/python-$(VERSION)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/base-installed
