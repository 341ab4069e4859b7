PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The tests start many processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow horovod lint site install

# It installs only what this job needs.
run: | $(BIN)/python
	@$(BIN)/python scripts/install.py job $(ARGS)
	$(BIN)/l2hmc $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow" $(ARGS)

# The rest: mostly real ranks, compilers and Quarto. Horovod's need `make horovod`.
test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

horovod: $(INSTALLED)
	scripts/build-horovod $(BIN)/python

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Quarto. With L2HMC_SMALL=1 the notebooks run at small sizes.
site: $(INSTALLED)
	QUARTO_PYTHON="$(abspath $(BIN)/python)" quarto render qmd

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python scripts/install.py all
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
