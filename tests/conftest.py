import gc
import os

# The tests' time is nearly all tracing and compiling, and their problems are small. These settings
# go through the environment so that subprocesses and notebooks share them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, starving the other worker
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import pytest

gc.set_threshold(200_000, 50, 100)  # JAX's caches hold millions of objects, which are slow to scan


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    events = []

    def listen(name, duration, **_):
        if name == "/jax/core/compile/backend_compile_duration":
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
