"""Keep NumPy's linear algebra to one thread.

On small matrices OpenBLAS's threads mostly wait for each other. While jobs keep the cores busy, that makes an
eigendecomposition over ten times slower.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

# OpenBLAS's functions as NumPy's wheels name them, and as other builds do.
_NAMES = ("scipy_openblas_{}_num_threads64_", "openblas_{}_num_threads")
_turn = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Use one thread meanwhile, if NumPy's library is OpenBLAS."""
    get_threads, set_threads = _controls()
    with _turn:
        before = get_threads()
        set_threads(1)
        try:
            yield
        finally:
            set_threads(before)


@cache
def _controls() -> tuple[Any, Any]:
    for name in _NAMES:
        with suppress(ImportError, OSError, AttributeError):
            from numpy.linalg import _umath_linalg

            # A library's handle also finds the symbols of those that it links to.
            library = ctypes.CDLL(_umath_linalg.__file__)
            return library[name.format("get")], library[name.format("set")]
    return lambda: 1, lambda _: None
