import pytest

from hotkv.embedding import Embedders
from hotkv.errors import HotKVError


def load(function):
    return Embedders({}, default=function).load("default")


def test_a_callable_takes_the_place_of_the_default_model():
    embedder = load(lambda text: [len(text), 1])
    assert embedder.dims == 2
    assert [each.vector.tolist() for each in embedder.embed(["a", "abc"])] == [[1, 1], [3, 1]]


def test_a_callable_is_known_by_its_vectors():
    assert load(lambda _: [1, 2]).fingerprint == load(lambda _: (1.0, 2.0)).fingerprint
    assert load(lambda _: [1, 2]).fingerprint != load(lambda _: [2, 1]).fingerprint


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([1.0], "returned 1 numbers, where it returned 2"),
        ([[1.0, 2.0]], "one flat list"),
        (["a", "b"], "other than a list of numbers"),
        ([1.0, float("nan")], "not finite"),
        ([1.0, 1e300], "not finite"),
    ],
)
def test_a_bad_vector_is_explained(result, message):
    with pytest.raises(HotKVError, match=message):
        load(lambda text: result if text == "bad" else [1.0, 2.0]).embed(["bad"])


def test_an_exception_does_not_repeat_the_prompt():
    embedder = load(lambda text: {}[text] if text == "my secret" else [1.0])
    with pytest.raises(HotKVError, match="raised KeyError") as raised:
        embedder.embed(["my secret"])
    assert "secret" not in str(raised.value)
