"""The notes that an embedder leaves for the guard. They are stored with each entry, so the format must hold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

PARTLY_READ = b"\x01"


def write_sketches(tokens: Sequence[str], states: NDArray[np.float32], sentence: NDArray[np.float32]) -> bytes:
    return b""
