import sys

import numpy as np
import psutil
import pytest

from hotkv.cache.index.matrix import Matrix


def test_rows_survive_growing_and_shrinking():
    random = np.random.default_rng(0)
    matrix, expected = Matrix(1_000), []
    for size in (3, 6_000, 2_000, 9_000, 10, 0, 400):
        while len(expected) < size:
            expected.append(random.bytes(1_000))
            matrix.extend(expected[-1])
        while len(expected) > size:
            row = random.integers(len(expected))
            matrix.remove(row)
            expected[row] = expected[-1]
            expected.pop()
        assert matrix.rows[: matrix.count].tobytes() == b"".join(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the allocator decides when memory goes back")
def test_memory_goes_back_to_the_system_as_rows_go():
    matrix, row = Matrix(10_000), b"x" * 10_000
    for _ in range(10_000):
        matrix.extend(row)
    full = psutil.Process().memory_info().rss
    for _ in range(9_000):
        matrix.remove(0)
    assert full - psutil.Process().memory_info().rss > 80_000_000
