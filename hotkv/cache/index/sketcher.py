"""What is learnt from a sample of a scope's points: their centre, and the cells that they fall into."""

import math

import numpy as np

from hotkv.cache.index.arrays import Codes, Floats, Integers, faiss, one_thread, swig_ptr

BITS = 512
CELL_DIMS = 128
"""Cells divide the space of this many leading projected components."""
CELLS_FROM_ENTRIES = 4096
SAMPLE_PER_CELL = 32
SMALLEST_SAMPLE = 256
TRAINING_ROUNDS = 6
SEED = 1


class Projection:
    """A seeded random map to BITS dimensions, which keeps lengths and angles on average.

    It flips signs at random, lays the vector out as a grid, and rotates the grid's rows and then its columns. That
    mixes about as well as one dense matrix, with a fiftieth of the memory traffic.
    """

    __slots__ = ("_grid", "_left", "_padding", "_right", "_signs")

    def __init__(self, dims: int) -> None:
        random = np.random.default_rng(SEED)
        height = 16 if dims > 64 else 1
        width = math.ceil(dims / height)
        self._grid = (height, width)
        self._padding = height * width - dims
        self._signs = random.choice(np.array([-1, 1], np.float32), dims)
        self._left = _orthonormal(random, height, height)
        self._right = _orthonormal(random, width, BITS // height) * math.sqrt(max(1, height * width / BITS))

    def __call__(self, points: Floats) -> Floats:
        """Takes one point or a table of them."""
        flipped = points * self._signs
        leading = points.shape[:-1]
        if self._padding:
            flipped = np.concatenate((flipped, np.zeros((*leading, self._padding), np.float32)), axis=-1)
        projected: Floats = self._left @ (flipped.reshape(leading + self._grid) @ self._right)
        return projected.reshape((*leading, BITS))


def _orthonormal(random: np.random.Generator, rows: int, columns: int) -> Floats:
    tall, _ = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    return np.ascontiguousarray(tall if rows >= columns else tall.T, np.float32)


def cell_count(entries: int) -> int:
    return 1 if entries < CELLS_FROM_ENTRIES else 2 * math.isqrt(entries)


def sample_size(cells: int) -> int:
    return max(SMALLEST_SAMPLE, SAMPLE_PER_CELL * cells)


class Sketcher:
    """Turns points into *offsets* from the centre, and those into sketches and cells. Making one is the slow part."""

    __slots__ = ("_centre", "_centroids", "_projection", "cells", "spread")

    def __init__(self, projection: Projection, sample: list[Floats], cells: int) -> None:
        """`sample` holds tables of projected points."""
        self._projection = projection
        self._centre: Floats = np.mean([table.mean(axis=0) for table in sample], axis=0)
        self.cells = cells
        self._centroids = np.zeros((1, CELL_DIMS), np.float32)
        self.spread = 0.0
        """The typical size of a cell's score, for an offset of unit length."""
        if cells > 1:
            self._train(np.concatenate([table[:, :CELL_DIMS] for table in sample]) - self._centre[:CELL_DIMS])

    def _train(self, directions: Floats) -> None:
        means = faiss.Kmeans(CELL_DIMS, self.cells, niter=TRAINING_ROUNDS, spherical=True, seed=SEED)
        means.cp.min_points_per_centroid = 1
        with one_thread():
            faiss.normalize_L2(directions)
            means.train(directions)
        self._centroids = means.centroids
        scores = np.array([self.scores(direction) for direction in directions[:: len(directions) // 64]])
        self.spread = math.sqrt(np.square(scores).mean() * CELL_DIMS / BITS)

    def offsets(self, points: Floats) -> Floats:
        return self._projection(points) - self._centre

    @staticmethod
    def sketches(offsets: Floats) -> Codes:
        return np.packbits(np.signbit(offsets))

    def scores(self, offset: Floats) -> Floats:
        """How well each cell suits one offset. It belongs in the best."""
        scores = np.empty(self.cells, np.float32)
        faiss.fvec_inner_products_ny(
            swig_ptr(scores), swig_ptr(offset), swig_ptr(self._centroids), CELL_DIMS, self.cells
        )
        return scores

    def assign(self, offsets: Floats) -> Integers:
        if len(offsets) == 1:
            return np.array([self.scores(offsets).argmax()])
        with one_thread():
            _, cells = faiss.knn(offsets[:, :CELL_DIMS], self._centroids, 1, faiss.METRIC_INNER_PRODUCT)
        return np.ravel(cells)
