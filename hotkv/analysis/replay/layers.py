"""The layered lookup: the exact cache, then the semantic cache, then the model, whose answer goes into both."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, Protocol

from hotkv.analysis.replay.questions import Row
from hotkv.cache.embedder import Embedded, Embedder
from hotkv.cache.namespace import Answer
from hotkv.cache.semantic import Question
from hotkv.engine import Engine
from hotkv.ledger.history import Totals
from hotkv.render.progress import Track

_NAME = b"replay"
_TEXTS_PER_BATCH = 32
_MOST_THREADS = 8
_MOST_REFUSALS = 500


class Hit(NamedTuple):
    layer: Literal["exact", "semantic"]
    source: int
    """The index of the row whose answer was served."""
    similarity: float = 1.0


class Layers(Protocol):
    """Both caches, in this process or in a server. The stored answer is the index of its row."""

    def look_up(self, row: Row) -> Hit | None: ...

    def store(self, row: Row, index: int) -> None: ...


class Setup(NamedTuple):
    threshold: float | None
    """None leaves the semantic cache out."""
    ttl_seconds: int = 0
    max_entries: int = 0
    guard: bool = True


class Refusal(NamedTuple):
    """A match above the threshold that the guard turned down."""

    asked: str
    stored: str
    similarity: float
    reason: str


class Embeddings(NamedTuple):
    embedder: Embedder
    by_text: Mapping[str, Embedded]


def run(rows: Iterable[Row], layers: Layers) -> list[Hit | None]:
    hits = []
    for index, row in enumerate(rows):
        hit = layers.look_up(row)
        if hit is None:
            layers.store(row, index)
        hits.append(hit)
    return hits


def embed_once(rows: Sequence[Row], embedder: Embedder, track: Track) -> Embeddings:
    """On every core: a local model runs outside the GIL, and an endpoint is mostly waited for."""
    texts = list(dict.fromkeys(row.text for row in rows))
    batches = (texts[start : start + _TEXTS_PER_BATCH] for start in range(0, len(texts), _TEXTS_PER_BATCH))
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        vectors = (each for batch in pool.map(embedder.embed, batches) for each in batch)
        return Embeddings(embedder, dict(zip(track(texts, "Embedding"), vectors, strict=True)))
    finally:
        pool.shutdown(cancel_futures=True)


class EngineLayers:
    """The server's own engine, on the log's clock."""

    def __init__(self, setup: Setup, embeddings: Embeddings | None, start_ms: int) -> None:
        self.refusals: dict[str, Refusal] = {}
        self._now = start_ms
        self._engine = Engine(start_ms)
        self._embeddings = embeddings
        caches, ttl, most = self._engine.caches, setup.ttl_seconds, setup.max_entries
        self._exact = caches.create_exact(_NAME, normalize=True, ttl=ttl, max_entries=most)
        self._semantic = None
        if embeddings and setup.threshold is not None:
            self._semantic = caches.create_semantic(
                _NAME, embedder=("replay", embeddings.embedder), threshold=setup.threshold, ttl=ttl, max_entries=most
            )
            self._semantic.configure({"guard": setup.guard}, start_ms)

    def look_up(self, row: Row) -> Hit | None:
        self._advance(row.time_or(self._now))
        if entry := self._exact.get(row.text.encode(), row.scope.encode(), self._now):
            return Hit("exact", int(entry.response))
        if self._semantic is None:
            return None
        question, refused = self._question(row), self._semantic.counts["guard_refusals"]
        if match := self._semantic.get(question, None, self._now):
            return Hit("semantic", int(match.entry.response), match.similarity)
        if self._semantic.counts["guard_refusals"] > refused and len(self.refusals) < _MOST_REFUSALS:
            for nearest, similarity, reason in self._semantic.search(question, 1, self._now):
                self.refusals[row.text] = Refusal(row.text, nearest.query.decode(), similarity, reason)
        return None

    def store(self, row: Row, index: int) -> None:
        answer = Answer(b"%d" % index, row.usage, scope=row.scope.encode())
        self._exact.set(row.text.encode(), answer, self._now)
        if self._semantic is not None:
            self._semantic.set(self._question(row), answer, self._now)

    def savings(self) -> tuple[Totals, Totals]:
        """What the ledger credits to the exact layer and to the semantic one."""
        self._exact.catch_up(self._now)
        return self._exact.saved, Totals() if self._semantic is None else self._semantic.saved

    def _question(self, row: Row) -> Question:
        assert self._embeddings
        vector, notes = self._embeddings.by_text[row.text]
        return Question(vector, row.text.encode(), row.scope.encode(), notes)

    def _advance(self, now: int) -> None:
        elapsed_ms, self._now = now - self._now, now
        while self._engine.tick(now, elapsed_ms):
            elapsed_ms = 0
        self._engine.changes.rows.clear()
        self._engine.ledger.history.changed.clear()
