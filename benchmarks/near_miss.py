"""How many near misses and paraphrases the semantic cache serves, through a real server at default settings.

    python -m benchmarks.near_miss [PAIRS.jsonl ...] [--kinds]

Each line of a file has two questions, `a` and `b`, and `same`: whether they share an answer. `a` is stored in a scope
of its own and `b` is asked. Without arguments it reads the model-labelled files in benchmarks/data.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hotkv.embedding import Embedders
from hotkv.testing import EmbeddedServer

DATA = Path(__file__).parent / "data"


class Pair(NamedTuple):
    a: str
    b: str
    same: bool
    kind: str = "all"
    lang: str = "all"


class Setup(NamedTuple):
    title: str
    create: tuple[str | int, ...]
    vector: Callable[[str], tuple[str | bytes, ...]]
    sends_text: bool = True


def read_pairs(path: Path) -> list[Pair]:
    records = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    return [Pair(**{field: record[field] for field in Pair._fields if field in record}) for record in records]


def setups() -> list[Setup]:
    embedder = Embedders({}).load("default")
    vector = cache(lambda text: ("FP32", embedder.embed([text])[0].vector.astype("<f4").tobytes()))
    return [
        Setup("TEXT namespace", ("TEXT",), lambda _: ()),
        Setup("Own vectors, with TEXT", (embedder.dims,), vector),
        Setup("All vectors equal, with TEXT", (1,), lambda _: ("1",)),
        Setup("No guard, threshold 0.90", (embedder.dims,), vector, sends_text=False),
        Setup("No guard, threshold 0.81", (embedder.dims, "THRESHOLD", "0.81"), vector, sends_text=False),
    ]


def served(send: Any, setup: Setup, pairs: Sequence[Pair]) -> list[bool]:
    send("SCACHE.CREATE", "pairs", *setup.create)
    hits = []
    for scope, pair in enumerate(pairs):
        send("SCACHE.SET", "pairs", pair.a, "answer", *setup.vector(pair.a), "SCOPE", scope)
        text = ("TEXT", pair.b) if setup.sends_text else ()
        hits.append(send("SCACHE.GET", "pairs", *setup.vector(pair.b), *text, "SCOPE", scope) is not None)
    send("SCACHE.DROP", "pairs")
    return hits


def print_row(title: str, results: Iterable[tuple[Pair, bool]]) -> None:
    hits: dict[bool, list[bool]] = {False: [], True: []}
    for pair, hit in results:
        hits[pair.same].append(hit)
    shares = [f"{sum(each)}/{len(each)} {sum(each) / len(each):6.1%}" if each else "" for each in hits.values()]
    print(f"{title:32}{shares[0]:>20}{shares[1]:>20}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*", default=sorted(DATA.glob("*-pairs.jsonl")))
    parser.add_argument("--kinds", action="store_true", help="break the TEXT namespace down by kind and language")
    arguments = parser.parse_args()

    all_setups = setups()
    with EmbeddedServer() as server:
        send = server.client().execute_command
        for path in arguments.files:
            pairs = read_pairs(path)
            print(f"\n{path.name:32}{'Near misses served':>20}{'Paraphrases served':>20}")
            for setup in all_setups:
                results = list(zip(pairs, served(send, setup, pairs), strict=True))
                print_row(setup.title, results)
                if arguments.kinds and setup is all_setups[0]:
                    print_groups(results)


def print_groups(results: list[tuple[Pair, bool]]) -> None:
    groups = defaultdict(list)
    for pair, hit in results:
        groups[f"  kind {pair.kind}"].append((pair, hit))
        groups[f"  language {pair.lang}"].append((pair, hit))
    for title in sorted(groups):
        print_row(title, groups[title])


if __name__ == "__main__":
    main()
