"""Keeping OpenBLAS's threads, on which JAX runs LAPACK, from starving XLA's.

After each threaded call its workers spin for 0.1 s, on the cores that the rest of a fit needs.
"""

import contextlib
import functools
import importlib
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

# OpenBLAS starts no threads for smaller factorisations, and larger ones are worth its threads.
SERIAL_ORDERS = range(24, 1300)


class _SerialBlas:
    """Holds OpenBLAS to one thread until the last of any overlapping uses ends."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        importlib.import_module("scipy.linalg")  # JAX's LAPACK, which it loads only when compiling
        return threadpoolctl.ThreadpoolController().select(internal_api="openblas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit = self._libraries.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
