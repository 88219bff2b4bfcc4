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
        return threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._before = [library.num_threads for library in self._libraries]
                self._set([1] * len(self._before))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)


serial_blas = _SerialBlas()
