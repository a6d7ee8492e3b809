"""The search of one scope's sketches.

Anything better than what has been found lies within a radius of the query, and so within an angle as seen from the
scope's centre. That angle says, with high probability, how poorly such an entry's cell can score and how many bits
its sketch can differ by. The search takes a short first look, then widens until nothing unseen is inside both bounds.
Its effort so follows the query: small for a clear hit or a clear miss, larger in a crowd of near-ties.
"""

import math
from bisect import bisect_right

import numpy as np

from hotkv.cache.index.arrays import Floats, Integers, faiss, swig_ptr
from hotkv.cache.index.sketcher import BITS
from hotkv.cache.index.sketches import Sketches
from hotkv.cache.index.vectors import Ranking

HAMMING_DEVIATIONS = 3.2
CELL_DEVIATIONS = 3.6
FIRST_SHORTLIST = 16
FIRST_SCORED = 4
FIRST_CELLS_ONE_IN = 24
WIDENING = 8
SCANNED_PER_SHORTLISTED = 64
"""Scanning this many sketches costs about as much as one more place on the shortlist."""


def search(sketches: Sketches, rows: Integers, point: Floats, ranking: Ranking, most: int) -> bool:
    """Shows `ranking` the promising `rows`. False if the `most` most promising were not all of them."""
    sketcher = sketches.sketcher
    offset = sketcher.offsets(point)
    sketch = sketcher.sketches(offset)
    length = math.sqrt(faiss.fvec_norm_L2sqr(swig_ptr(offset), BITS))
    scores = sketcher.scores(offset)
    cells = _cells_within(scores, sketcher.spread, ranking.radius, length)
    first_cells = max(1, sketcher.cells // FIRST_CELLS_ONE_IN)
    more_cells = len(cells) > first_cells
    if more_cells:
        cells = scores.argpartition(-first_cells)[-first_cells:]

    shortlist = FIRST_SHORTLIST + 2 * ranking.count
    while True:
        distances, positions = sketches.scan(sketch, cells, shortlist)
        enough = _score(distances, positions, rows, ranking, length)
        if more_cells:
            wanted = _cells_within(scores, sketcher.spread, ranking.radius, length)
            more_cells, cells = len(wanted) > len(cells), wanted
        if not more_cells and (enough or shortlist >= most):
            return enough
        more_cells = False
        if not enough:
            scanned = len(rows) * len(cells) // sketcher.cells
            shortlist = min(most, max(shortlist * WIDENING, scanned // SCANNED_PER_SHORTLISTED))


def _score(distances: list[int], positions: Integers, rows: Integers, ranking: Ranking, length: float) -> bool:
    """Scores a shortlist in growing batches, since each may tighten the bound. True if the bound cut it short."""
    scored, batch = 0, FIRST_SCORED + ranking.count
    while (within := bisect_right(distances, _hamming_bound(ranking.radius, length))) > scored:
        end = min(within, scored + batch)
        ranking.consider(rows.take(positions[scored:end]))
        scored, batch = end, batch * WIDENING
    return within < len(distances)


def _hamming_bound(radius: float, length: float) -> float:
    """Each bit of two sketches differs with probability angle / pi, so their distance is binomial."""
    if radius >= length:
        return BITS
    share = math.asin(radius / length) / math.pi
    return BITS * share + HAMMING_DEVIATIONS * math.sqrt(BITS * share * (1 - share)) + 1


def _cells_within(scores: Floats, spread: float, radius: float, length: float) -> Integers:
    """Turning an offset by an angle disturbs each of its cell scores by about tan(angle) times their usual size."""
    if radius >= length:
        return np.arange(len(scores))
    margin = CELL_DEVIATIONS * spread * length * math.tan(math.asin(radius / length))
    return (scores >= float(scores[scores.argmax()]) - margin).nonzero()[0]
