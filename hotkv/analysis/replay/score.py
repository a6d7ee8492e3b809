"""How a run went: hits by layer, and where there are labels, the wrong ones."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from hotkv.analysis.replay.layers import Hit
from hotkv.analysis.replay.questions import Row

CONFIDENCE = 0.95


class Score(NamedTuple):
    requests: int
    exact_hits: int
    semantic_hits: int
    judged: int
    """Labelled requests, less those that were served an unlabelled row's answer."""
    wrong_hits: int
    wrong_bound: float
    """The share of requests answered wrongly is below this, with `CONFIDENCE`."""

    @property
    def hits(self) -> int:
        return self.exact_hits + self.semantic_hits

    @property
    def avoided_share(self) -> float:
        return self.hits / self.requests

    @property
    def wrong_share(self) -> float:
        return self.wrong_hits / self.judged if self.judged else 0.0


def is_wrong(row: Row, source: Row) -> bool | None:
    """None if either lacks a label."""
    return row.label != source.label if row.label and source.label else None


def score(rows: Sequence[Row], hits: Sequence[Hit | None]) -> Score:
    layers = Counter(hit.layer for hit in hits if hit)
    judged = [
        (row, hit) for row, hit in zip(rows, hits, strict=True) if row.label and (not hit or rows[hit.source].label)
    ]
    wrong = Counter(row.text for row, hit in judged if hit and is_wrong(row, rows[hit.source]))
    matched = Counter(row.text for row, hit in judged if hit and hit.layer == "semantic")
    bound = _upper_bound(wrong.total(), len(judged), _repetition(wrong, matched)) if judged else 1.0
    return Score(len(rows), layers["exact"], layers["semantic"], len(judged), wrong.total(), bound)


def _repetition(wrong: Counter[str], matched: Counter[str]) -> float:
    """How many requests one independent trial stands for.

    A question that is matched wrongly is matched wrongly each time it comes, so its repeats are one piece of evidence.
    This is the design effect of the wrong questions, and never less than the repeats of the average matched one.
    """
    among_wrong = sum(times * times for times in wrong.values()) / (wrong.total() or 1)
    return max(1.0, among_wrong, matched.total() / (len(matched) or 1))


def _upper_bound(wrong: int, requests: int, repetition: float) -> float:
    """Wilson's, one-sided."""
    share, trials, z = wrong / requests, requests / repetition, NormalDist().inv_cdf(CONFIDENCE)
    margin = z * math.sqrt(share * (1 - share) / trials + z * z / (4 * trials * trials))
    return (share + z * z / (2 * trials) + margin) / (1 + z * z / trials)
