"""Array types, and FAISS's low-level conventions, that the index's modules share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import faiss as typed_faiss
import numpy as np
from numpy.typing import NDArray

faiss: Any = typed_faiss
"""Its stubs leave out the low-level calls, which we use because they save microseconds each."""
swig_ptr = faiss.swig_ptr

Floats = NDArray[np.float32]
Distances = NDArray[np.floating[Any]]
Codes = NDArray[np.uint8]
Integers = NDArray[np.integer[Any]]


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps FAISS and its BLAS from starting threads. The setting is the calling thread's own, and is put back."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
