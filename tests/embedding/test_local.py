import shutil
import subprocess
import sys
import threading

import huggingface_hub
import numpy as np
import pytest

from hotkv.cache.guard.notes import FITTED_MODEL, PARTLY_READ
from hotkv.embedding import Embedders
from hotkv.embedding.registry import DEFAULT_FILE, DEFAULT_MODEL, DEFAULT_REVISION
from hotkv.errors import HotKVError
from hotkv.settings import EmbedderSettings


@pytest.fixture(scope="module")
def default():
    return Embedders({}).load("default")


@pytest.fixture(scope="module")
def folder(default, tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    for file, name in ((DEFAULT_FILE, "model.onnx"), ("tokenizer.json", "tokenizer.json")):
        shutil.copy(huggingface_hub.hf_hub_download(DEFAULT_MODEL, file, revision=DEFAULT_REVISION), path / name)
    return path


def from_folder(folder, **settings):
    return Embedders({"mine": EmbedderSettings(model=str(folder), file="model.onnx", **settings)}).load("mine")


def test_importing_loads_no_model_library():
    code = "import sys, hotkv.embedding; print({'onnxruntime', 'tokenizers', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_default_model_puts_a_paraphrase_nearer_than_another_question(default):
    asked, same, other = default.embed(["Where is my order?", "Where can I see my order?", "How do I bake bread?"])
    assert default.dims == len(asked.vector) == 384
    assert asked.vector @ same.vector > default.threshold > asked.vector @ other.vector
    assert asked.notes == FITTED_MODEL


def test_a_vector_does_not_depend_on_its_batch(default):
    alone, batched = default.embed(["Hello"])[0], default.embed(["A much longer neighbour " * 9, "Hello"])[1]
    assert np.array_equal(alone.vector, batched.vector)


@pytest.mark.parametrize("text", ["word " * 500, "x" * 2**20, " " * 5_000 + "end"], ids=["words", "one word", "spaces"])
def test_a_text_past_the_window_is_noted(default, text):
    assert default.embed([text])[0].notes == PARTLY_READ


@pytest.mark.parametrize("text", ["", "\x00", "\ud800", "[SEP]"], ids=ascii)
def test_odd_texts_get_a_unit_vector(default, text):
    assert np.linalg.norm(default.embed([text])[0].vector) == pytest.approx(1)


def test_a_cached_model_loads_without_the_network(default, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    assert Embedders({}).load("default").fingerprint == default.fingerprint


def test_a_copy_in_a_folder_is_the_same_model(default, folder):
    copy = from_folder(folder)
    assert (copy.fingerprint, copy.threshold) == (default.fingerprint, default.threshold)


@pytest.mark.parametrize("settings", [{"prefix": "query: "}, {"pooling": "cls"}])
def test_settings_that_change_the_vectors_make_it_another_model(default, folder, settings):
    other = from_folder(folder, **settings)
    assert other.fingerprint != default.fingerprint
    assert other.threshold == 0.90
    assert other.embed(["Hello"])[0].notes == b""
    assert not np.allclose(other.embed(["Hello"])[0].vector, default.embed(["Hello"])[0].vector)


def test_the_threshold_and_window_can_be_set(folder):
    narrow = from_folder(folder, threshold=0, max_tokens=8)
    assert narrow.threshold == 0
    assert narrow.embed(["one two three four five six seven"])[0].notes == PARTLY_READ


def test_a_missing_or_damaged_model_is_explained(tmp_path):
    with pytest.raises(HotKVError, match="folder that does not exist"):
        from_folder(tmp_path / "gone")
    with pytest.raises(HotKVError, match=r"has no 'model\.onnx'"):
        from_folder(tmp_path)
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("damaged")
    with pytest.raises(HotKVError, match="could not load"):
        from_folder(tmp_path)


def test_a_slow_download_holds_up_no_other_embedder_and_its_failure_is_explained(monkeypatch):
    started, release, errors = threading.Event(), threading.Event(), []

    def download(*_, **__):
        started.set()
        release.wait()
        raise OSError("404 not found for token hf_secret")

    def load():
        with pytest.raises(HotKVError) as raised:
            embedders.load("slow")
        errors.append(str(raised.value))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    embedders = Embedders({"slow": EmbedderSettings(model="example/absent")}, default=lambda _: [1.0])
    thread = threading.Thread(target=load)
    thread.start()
    started.wait()
    try:
        assert embedders.loaded("slow") is None
        assert embedders.load("default") is embedders.loaded("default")
    finally:
        release.set()
        thread.join()
    assert "could not download" in errors[0]
    assert "not found" not in errors[0] and "hf_secret" not in errors[0]


def test_an_unknown_name_is_explained():
    with pytest.raises(HotKVError, match=r"unknown embedder 'other'.*config file"):
        Embedders({}).load("other")
