PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
UV := $(BIN)/uv -q
INSTALL := $(UV) pip install --python
WHEEL_PYTHON ?= $(BIN)/python
unexport PYTHONDONTWRITEBYTECODE  # without bytecode, each process spends seconds importing JAX

# Workers, notebooks and later runs share what any of them has compiled. Benchmarks do not.
CACHED := JAX_COMPILATION_CACHE_DIR=$(abspath .jax_cache) JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

.PHONY: demo test lint test-gymnax test-wheel api bench reproduce notebooks

demo: $(VENV)/core
	$(BIN)/python benchmarks/demo.py

test: $(VENV)/dev
	$(MAKE) -j 2 lint test-gymnax test-wheel
	$(CACHED) $(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-gymnax: $(VENV)-gymnax/ready
	$(CACHED) $(VENV)-gymnax/bin/python -m pytest -q tests/envs/test_gymnax.py jaxlsrl/envs/gymnax.py

# The built wheel in a clean environment: with no extras, and then with each of EXTRAS alone.
test-wheel: $(VENV)/core
	$(UV) build --wheel --clear --python $(BIN)/python
	$(UV) venv --clear --python $(WHEEL_PYTHON) $(VENV)-wheel
	for extra in "" $(EXTRAS); do \
		$(INSTALL) $(VENV)-wheel --exact "$$(echo dist/*.whl)[$$extra]" && \
		$(CACHED) $(VENV)-wheel/bin/python -I tools/try_installation.py $$extra || exit; \
	done

api: $(VENV)/dev
	$(BIN)/python tools/api.py

bench: $(VENV)/benchmark
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/speed.py $(ONLY)

reproduce: $(VENV)/benchmark
	MPLBACKEND=Agg $(BIN)/python benchmarks/reproduce_papers.py $(ONLY)

notebooks: $(VENV)/dev
	PATH="$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(VENV)/core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv
	$(INSTALL) $(VENV) -e .
	touch $@

$(VENV)/dev $(VENV)/benchmark: $(VENV)/core
	$(INSTALL) $(VENV) -e '.[$(@F)]'
	touch $@

# gymnax pins JAX and Gymnasium, so it gets an environment of its own.
$(VENV)-gymnax/ready: $(VENV)/core
	$(PYTHON) -m venv --without-pip $(VENV)-gymnax
	$(INSTALL) $(VENV)-gymnax -e '.[gymnax]' pytest
	touch $@
