PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/uv pip install -q --python
unexport PYTHONDONTWRITEBYTECODE  # without bytecode, each process spends seconds importing JAX

.PHONY: demo test bench reproduce notebooks

demo: $(VENV)/core
	$(BIN)/python benchmarks/demo.py

test: $(VENV)/dev $(VENV)-gymnax/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(VENV)-gymnax/bin/python -m pytest -q tests/envs/test_gymnax.py
	$(BIN)/pytest -q -n 2 --dist worksteal

bench: $(VENV)/dev
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/speed.py $(ONLY)

reproduce: $(VENV)/dev
	MPLBACKEND=Agg $(BIN)/python benchmarks/reproduce_papers.py $(ONLY)

notebooks: $(VENV)/dev
	PATH="$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(VENV)/core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv
	$(INSTALL) $(VENV) -e .
	touch $@

$(VENV)/dev: $(VENV)/core
	$(INSTALL) $(VENV) -e '.[dev]'
	touch $@

# gymnax pins JAX and Gymnasium, so it gets an environment of its own.
$(VENV)-gymnax/ready: $(VENV)/core
	$(PYTHON) -m venv --without-pip $(VENV)-gymnax
	$(INSTALL) $(VENV)-gymnax -e '.[gymnax]' pytest
	touch $@
