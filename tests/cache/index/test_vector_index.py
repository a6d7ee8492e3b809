import hashlib
import math
import struct
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

from hotkv.cache.index import VectorIndex
from hotkv.errors import HotKVError, InvalidArgumentError

METRICS = ["cosine", "l2", "ip"]


def floats(values):
    return np.array(values, np.float32)


def add(index, item, vector, scope=b""):
    return index.add(item, index.probe(floats(vector)), scope)


def nearest(index, vector, threshold=-math.inf, count=1, scope=b""):
    return index.nearest(index.probe(floats(vector)), scope, threshold, count)


def true_similarities(metric, vectors, query):
    vectors, query = np.asarray(vectors, np.float64), np.asarray(query, np.float64)
    if metric == "l2":
        return 1 / (1 + np.linalg.norm(vectors - query, axis=1))
    if metric == "ip":
        return vectors @ query
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


@pytest.mark.parametrize(
    ("vector", "reason"),
    [([1, 2], "has 2 dimensions"), ([1, math.nan, 0], "finite"), ([1, math.inf, 0], "finite"), ([0, 0, 0], "zero")],
)
def test_a_bad_vector_is_refused_with_its_reason(vector, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        VectorIndex(3, "cosine").probe(floats(vector))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dims", [1, 3, 130, 1536])
def test_similarities_follow_their_definitions(metric, dims):
    random = np.random.default_rng(dims)
    vectors, query = floats(random.standard_normal((20, dims)) * 100), floats(random.standard_normal(dims))
    index = VectorIndex(dims, metric)
    slots = [add(index, number, vector) for number, vector in enumerate(vectors)]
    expected = true_similarities(metric, vectors, query)
    close = {"abs": 1e-4} if metric == "cosine" else {"rel": 1e-4}

    found = nearest(index, query, count=100)

    assert [similarity for similarity, _ in found] == pytest.approx(sorted(expected, reverse=True), **close)
    assert all(similarity == pytest.approx(expected[number], **close) for similarity, number in found)
    probe = index.probe(query)
    assert [index.similarity(slot, probe) for slot in slots] == pytest.approx(expected, **close)
    cosines = true_similarities("cosine", vectors, query)
    assert [index.cosine(slot, probe) for slot in slots] == pytest.approx(cosines, abs=1e-4)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("dims", [4, 384])
def test_threshold_one_accepts_only_the_identical_vector_even_after_a_restore(metric, dims):
    vectors = floats(np.random.default_rng(0).standard_normal((300, dims)))
    index, restored = VectorIndex(dims, metric), VectorIndex(dims, metric)
    dumps = [index.dump(add(index, number, vector)) for number, vector in enumerate(vectors)]
    restored.restore(range(300), dumps, [b""] * 300)
    for number, vector in enumerate(vectors):
        nudged = vector.copy()
        nudged[0] += 1e-4
        for each in (index, restored):
            assert nearest(each, vector, 1.0) == [(1.0, number)]
            assert nearest(each, nudged, 1.0) == []


@pytest.mark.parametrize("dims", [1, 3, 256])
@pytest.mark.parametrize("stored", [1e-44, 1e-30, 1, 3e30, 3e38])
@pytest.mark.parametrize("asked", [1e-30, 3e30])
def test_cosine_ignores_length_however_extreme(dims, stored, asked):
    index = VectorIndex(dims, "cosine")
    add(index, "entry", [stored] * dims)
    assert nearest(index, [asked] * dims, 1.0) == [(1.0, "entry")]
    assert nearest(index, [-asked] * dims) == [(pytest.approx(-1, abs=1e-3), "entry")]


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_huge_components_neither_overflow_nor_lose_their_order(metric):
    vectors = floats(np.random.default_rng(0).standard_normal((3000, 8)) * 3e30)
    index = VectorIndex(8, metric)
    for number, vector in enumerate(vectors):
        add(index, number, vector)
    query = vectors[5] * 1.01
    expected = true_similarities(metric, vectors, query)
    assert nearest(index, query) == [(pytest.approx(expected.max(), rel=1e-5, abs=0), expected.argmax())]


def test_a_similarity_equal_to_the_threshold_is_a_hit():
    index = VectorIndex(2, "cosine")
    add(index, "entry", [1, 0])
    assert nearest(index, [0.8, 0.6], 0.8) == [(0.8, "entry")]
    assert nearest(index, [0, 1], 0.0) == [(0.0, "entry")]
    assert nearest(index, [-0.01, 1], 0.0) == []


def test_a_zero_vector_is_an_ordinary_one_under_l2():
    index = VectorIndex(2, "l2")
    slot = add(index, "origin", [0, 0])
    assert nearest(index, [-0.0, 0], 1.0) == [(1.0, "origin")]
    assert nearest(index, [3, 4]) == [(1 / 6, "origin")]
    assert index.cosine(slot, index.probe(floats([3, 4]))) == 0


def test_another_scope_misses_at_any_threshold():
    index = VectorIndex(2, "cosine")
    add(index, "entry", [1, 0], b"a")
    assert nearest(index, [1, 0], scope=b"b") == []


def test_the_runner_up_answers_once_the_nearest_is_removed_and_its_slot_is_reused():
    index = VectorIndex(2, "cosine")
    first = add(index, "a", [1, 0.1])
    add(index, "b", [1, 0.3])
    index.remove(first)
    assert [item for _, item in nearest(index, [1, 0], count=8)] == ["b"]
    assert add(index, "c", [0, 1]) == first


@pytest.mark.parametrize(
    ("metric", "dims", "stored", "hashed"),
    [
        ("cosine", 2, struct.pack("<2f", 0.6, -0.8), [0.75, -1]),
        ("cosine", 128, struct.pack("<128e", 0.6, -0.8, *[0] * 126), [0.75, -1] + [0] * 126),
        ("l2", 2, struct.pack("<2f", 3, -4), [3, -4]),
        ("ip", 2, struct.pack("<2f", 3, -4), [3, -4]),
    ],
    ids=["cosine", "half-precision", "l2", "ip"],
)
def test_a_dump_has_the_documented_format(metric, dims, stored, hashed):
    index = VectorIndex(dims, metric)
    slot = add(index, "entry", [3, -4] + [0] * (dims - 2))
    assert index.dump(slot) == stored + hashlib.sha256(struct.pack(f"<{dims}f", *hashed)).digest()[:8]


def test_a_dump_of_the_wrong_size_is_refused_and_changes_nothing():
    index = VectorIndex(2, "l2")
    with pytest.raises(HotKVError, match="damaged"):
        index.restore(["a", "b"], [bytes(16), bytes(15)], [b"", b""])
    assert len(index) == 0


@pytest.mark.parametrize("metric", METRICS)
def test_random_changes_agree_with_a_plain_list(metric):
    """The main scope grows into cells, shrinks to nothing and grows again, changing in the midst of each rebuild."""
    random = np.random.default_rng(1)
    vectors = floats(random.standard_normal((30_000, 72)))
    unused = iter(range(len(vectors)))
    live = []
    with ThreadPoolExecutor(1) as pool:
        index = VectorIndex(72, metric, pool.submit)
        for steps, add_share in [(14_000, 0.9), (17_000, 0.1), (5_000, 0.9)]:
            for step in range(steps):
                if not live or random.random() < add_share:
                    number = next(unused)
                    scope = b"main" if number % 10 else b"%d" % (number % 700)
                    live.append((number, scope, add(index, number, vectors[number], scope)))
                else:
                    index.remove(live.pop(random.integers(len(live)))[2])
                if step % 50 == 0:
                    index.tick()
                if live and step % 400 == 0:
                    target, scope, slot = live[random.integers(len(live))]
                    query = vectors[target] + 0.1 * floats(random.standard_normal(72))
                    numbers = np.array([number for number, each, _ in live if each == scope])
                    expected = numbers[np.argsort(-true_similarities(metric, vectors[numbers], query))[:3]]
                    assert [item for _, item in nearest(index, query, count=3, scope=scope)] == expected.tolist()
                    assert index.cosine(slot, index.probe(vectors[target])) == 1
                    assert len(index) == len(live)


def test_lookups_stay_right_while_training_never_finishes():
    vectors = floats(np.random.default_rng(0).standard_normal((9_000, 128)))
    index = VectorIndex(128, "cosine", lambda work: Future())
    for number, vector in enumerate(vectors):
        add(index, number, vector)
    assert index.busy
    assert all(nearest(index, vectors[number], 0.9) == [(1.0, number)] for number in range(0, 9_000, 50))


def test_ticks_finish_the_upkeep():
    index = VectorIndex(256, "cosine")
    vectors = iter(np.random.default_rng(0).standard_normal((2_000, 256)))
    while not index.busy:
        add(index, None, next(vectors))
    for _ in range(20):
        index.tick()
    assert not index.busy
