"""Dollars saved by eviction, beside LRU: `python -m benchmarks.eviction`.

Zipf 1.0 traffic over entries of one size, a tenth of them 100 times dearer than the rest, with room for a tenth. Each
cache starts empty and stores every miss. HotKV is the real engine, in process, and its figure is the ledger's.
"""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, report
from hotkv.cache.namespace import Answer
from hotkv.engine import Engine
from hotkv.ledger.money import USD
from hotkv.ledger.prices import Usage
from hotkv.ledger.rates import Rates
from hotkv.providers.tokens import Tokens

CHEAP_TOKENS, DEAR_TOKENS = 100, 10_000
PICODOLLARS_PER_TOKEN = 10_000_000
RESPONSE = b"a" * 700
SEEDS = 5


class Trace(NamedTuple):
    requests: list[int]
    tokens: list[int]
    """By entry."""

    @property
    def room(self) -> int:
        return len(self.tokens) // 10


def make_trace(seed: int, entries: int, requests: int) -> Trace:
    """Which entries are dear has nothing to do with their popularity."""
    random = np.random.default_rng(seed)
    weights = 1 / np.arange(1, entries + 1)
    tokens = np.where(random.permutation(entries) < entries // 10, DEAR_TOKENS, CHEAP_TOKENS)
    return Trace(random.choice(entries, requests, p=weights / weights.sum()).tolist(), tokens.tolist())


def saved_by_lru(trace: Trace) -> float:
    cache: OrderedDict[int, None] = OrderedDict()
    tokens = 0
    for entry in trace.requests:
        if entry in cache:
            tokens += trace.tokens[entry]
            cache.move_to_end(entry)
        else:
            cache[entry] = None
            if len(cache) > trace.room:
                cache.popitem(last=False)
    return tokens * PICODOLLARS_PER_TOKEN / USD


def saved_by_hotkv(trace: Trace) -> float:
    engine = Engine(now=0)
    engine.ledger.prices.set("model", Rates(0, PICODOLLARS_PER_TOKEN, 0, 0, 0))
    namespace = engine.caches.create_exact(b"answers", max_entries=trace.room)
    for now, entry in enumerate(trace.requests):
        prompt = b"%09d" % entry
        if namespace.get(prompt, b"", now) is None:
            namespace.set(prompt, Answer(RESPONSE, Usage("model", Tokens(output=trace.tokens[entry]))), now)
        if now % 100 == 0:
            engine.tick(now, 100)
            engine.changes.rows.clear()
    namespace.catch_up(len(trace.requests))
    return namespace.saved.cost / USD


def main() -> None:
    for entries, requests in (10_000, 200_000), (50_000, 1_000_000):
        traces = [make_trace(seed, entries, requests) for seed in range(SEEDS)]
        # As a share of each trace's cost, since a few popular dear entries make the traces' dollars differ widely.
        costs = [sum(trace.tokens[e] for e in trace.requests) * PICODOLLARS_PER_TOKEN / USD for trace in traces]
        saved = {"HotKV": list(map(saved_by_hotkv, traces)), "LRU": list(map(saved_by_lru, traces))}
        shares = {name: (100 * np.divide(dollars, costs)).tolist() for name, dollars in saved.items()}
        ratios = ", ".join(f"{ratio:.2f}" for ratio in np.divide(saved["HotKV"], saved["LRU"]))
        work = f"Eviction, {requests:,} requests over {entries:,} entries"
        report(Row(work, "% of dollars saved", shares, higher_is_better=True, target=1.3, note=f"by seed {ratios}"))


if __name__ == "__main__":
    main()
