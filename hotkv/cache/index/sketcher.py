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

    It flips signs at random, lays the vector out as a grid, and rotates the grid's columns and then its rows. That
    mixes about as well as one dense matrix, with a fiftieth of the memory traffic.
    """

    __slots__ = ("_grid", "_left", "_padding", "_right", "_signs")

    def __init__(self, dims: int) -> None:
        random = np.random.default_rng(SEED)
        width = 16 if dims > 64 else 1
        height = math.ceil(dims / width)
        self._grid = (height, width)
        self._padding = height * width - dims
        self._signs = random.choice(np.array([-1, 1], np.float32), dims)
        self._left = _orthonormal(random, BITS // width, height)
        self._right = _orthonormal(random, width, width) * math.sqrt(max(1, height * width / BITS))

    def __call__(self, points: Floats) -> Floats:
        """Takes one point or a table of them."""
        flipped = points * self._signs
        leading = points.shape[:-1]
        if self._padding:
            flipped = np.concatenate((flipped, np.zeros((*leading, self._padding), np.float32)), axis=-1)
        projected: Floats = self._left @ flipped.reshape(leading + self._grid) @ self._right
        return projected.reshape((*leading, BITS))


def _orthonormal(random: np.random.Generator, rows: int, columns: int) -> Floats:
    wide = random.standard_normal((min(rows, columns), max(rows, columns)), np.float32)
    with one_thread():
        faiss.matrix_qr(wide.shape[1], wide.shape[0], swig_ptr(wide))
    return wide if rows <= columns else wide.T.copy()


def cell_count(entries: int) -> int:
    return 1 if entries < CELLS_FROM_ENTRIES else 2 * math.isqrt(entries)


class Sample:
    """What training needs of some points: their mean, and the components that cells depend on."""

    def __init__(self, projection: Projection, cells: int) -> None:
        self.projection = projection
        self.cells = cells
        self.size = self.missing = max(SMALLEST_SAMPLE, SAMPLE_PER_CELL * cells)
        self.leading: list[Floats] = []
        self.total = np.zeros(BITS)

    def add(self, points: Floats) -> None:
        projected = self.projection(points)
        self.leading.append(projected[:, :CELL_DIMS].copy())
        self.total += projected.sum(axis=0)
        self.missing -= len(points)


class Sketcher:
    """Turns points into *offsets* from the centre, and those into sketches and cells. Making one is the slow part."""

    __slots__ = ("_centre", "_centroids", "_projection", "cells", "spread")

    def __init__(self, sample: Sample) -> None:
        self._projection = sample.projection
        self._centre = (sample.total / sample.size).astype(np.float32)
        self.cells = sample.cells
        self._centroids = np.zeros((1, CELL_DIMS), np.float32)
        self.spread = 0.0
        """How much a cell's score typically moves when an offset takes a step of unit length."""
        if self.cells > 1:
            directions = np.concatenate(sample.leading)
            directions -= self._centre[:CELL_DIMS]
            self._train(directions)

    def _train(self, directions: Floats) -> None:
        means = faiss.Kmeans(CELL_DIMS, self.cells, niter=TRAINING_ROUNDS, spherical=True, seed=SEED)
        means.cp.min_points_per_centroid = 1
        with one_thread():
            faiss.normalize_L2(directions)
            means.train(directions)
        self._centroids = means.centroids
        self.spread = self._measure_spread(directions[:: len(directions) // SMALLEST_SAMPLE])

    def _measure_spread(self, directions: Floats) -> float:
        """Neighbours differ in the ways that the members of a cell differ from its centroid."""
        centroids = self._centroids[self.assign(directions)]
        turns = directions - centroids * (directions * centroids).sum(axis=1, keepdims=True)
        with one_thread():
            faiss.normalize_L2(turns)
        variance = np.square([self.scores(turn) for turn in turns]).mean()
        return math.sqrt(max(variance, 1 / CELL_DIMS) * CELL_DIMS / BITS)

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
