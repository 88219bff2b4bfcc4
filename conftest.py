import gc
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path

# The tests' time is nearly all tracing and compiling, and their problems are small. These settings
# go through the environment so that subprocesses and notebooks share them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, starving the other worker
if importlib.metadata.version("jaxlib").startswith("0.10."):  # as in the library's direct calls
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import numpy as np
import pytest

import jaxlsrl

gc.set_threshold(200_000, 50, 100)  # JAX's caches hold millions of objects, which are slow to scan

_QUICK = "jax_disable_most_optimizations"
_QUICK_BY_DEFAULT = jax.config.read(_QUICK)
_MAPS = Path("/proc/self/maps")

# Its example needs gymnax, which `make test` installs in an environment of its own.
collect_ignore = [] if importlib.util.find_spec("gymnax") else ["jaxlsrl/envs/gymnax.py"]


def _optimized(item):
    return item.path.name.startswith("test_float32") or bool(item.get_closest_marker("optimized"))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not _optimized(item))  # so that a worker switches only once


def pytest_runtest_setup(item):
    """Compiles as users do for the tests of float32 accuracy, and quickly for the others."""
    quick = _QUICK_BY_DEFAULT and not _optimized(item)
    # Each loaded program maps memory, and Linux allows a process 65,530 maps.
    crowded = _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 40_000
    if crowded or quick != jax.config.read(_QUICK):
        jax.config.update(_QUICK, quick)
        jax.clear_caches()  # they do not tell the two kinds of program apart


def pytest_runtest_teardown():
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles or loads from its cache."""
    events = []

    def listen(name, duration, **_):
        if name == "/jax/core/compile/backend_compile_duration":
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="session")
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, lsrl=jaxlsrl)
