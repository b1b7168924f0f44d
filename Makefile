PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test pytest lint

demo: $(VENV)/.train
	$(BIN)/skysift demo --overwrite

test: $(VENV)/.dev
	$(MAKE) --jobs 2 --output-sync lint pytest

# With one thread, the models that the tests train do not depend on the machine's cores.
pytest: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# mypy cannot follow the editable install, so it is shown the checkout under the package's name.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && ln -s "$(CURDIR)" "$$links/skysift" && \
	  MYPYPATH="$$links" $(BIN)/mypy $(addprefix -p skysift.,$(SOURCES)); \
	  status=$$?; rm -r "$$links"; exit $$status

SOURCES = schemas geometry formats mining evaluation runtime training export pipelines cli

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[train]"
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[train,serve,dask,s3,gcp,dev]"
	touch $@
