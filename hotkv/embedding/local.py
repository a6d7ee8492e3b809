"""A sentence-embedding model in an ONNX file, run in this process."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from hotkv.cache.embedder import PROBE, UNKNOWN_MODEL_THRESHOLD, Embedded, fingerprint_of
from hotkv.cache.guard.notes import FITTED_MODEL, PARTLY_READ
from hotkv.embedding.failure import EmbedderError, checked_vector
from hotkv.embedding.files import model_file
from hotkv.settings import EmbedderSettings

log = logging.getLogger(__name__)

# The guard's weights were fitted to this file, wherever it is loaded from. Only it earns the lower threshold.
FITTED_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
FITTED_THRESHOLD = 0.70

DEFAULT_WINDOW = 256
# Bounds the tokenizer's work on a long text. Ordinary tokens average four characters.
CHARACTERS_PER_TOKEN = 16


class LocalEmbedder:
    """Runs one text at a time on one thread.

    A quantised model scales its activations by the range of the whole batch, so batching would make a text's vector
    depend on its neighbours. It would also gain little: one short text already fills a core.
    """

    def __init__(self, name: str, config: EmbedderSettings) -> None:
        self._name = name
        self._config = config
        model = model_file(name, config, config.file or "onnx/model.onnx")
        vocabulary = model_file(name, config, "tokenizer.json")
        try:
            self._open(model, vocabulary)
            digests = [_sha256(model), _sha256(vocabulary)]
        except Exception as error:  # onnxruntime and tokenizers raise bare Exception subclasses.
            log.error("Embedder %r could not be loaded: %s", name, error)
            reason = "could not load its ONNX file and tokenizer.json: see the server's log, and fetch them again"
            raise EmbedderError(name, reason) from error
        self._fitted = digests[0] == FITTED_SHA256 and config.pooling == "mean" and not config.prefix
        usual_threshold = FITTED_THRESHOLD if self._fitted else UNKNOWN_MODEL_THRESHOLD
        self.threshold = usual_threshold if config.threshold is None else config.threshold
        self.fingerprint = fingerprint_of(*digests, config.prefix, config.pooling, self._window)
        self.dims = len(self._embed(PROBE).vector)

    def _open(self, model: Path, vocabulary: Path) -> None:
        tokenizer = Tokenizer.from_file(str(vocabulary))
        declared = tokenizer.truncation.max_length if tokenizer.truncation else DEFAULT_WINDOW
        self._window = self._config.max_tokens or declared
        tokenizer.truncation = Truncation(self._window)
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._inputs = [declared_input.name for declared_input in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def embed(self, texts: Sequence[str]) -> list[Embedded]:
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> Embedded:
        head = text[: self._window * CHARACTERS_PER_TOKEN]
        readable = (self._config.prefix + head).encode(errors="replace").decode()
        ids = self._tokenizer.encode(readable, encode_special_tokens=True).ids
        vector = checked_vector(self._name, self._pool(self._run(ids)))
        vector /= np.sqrt(vector @ vector) or 1.0
        if len(ids) >= self._window or len(head) < len(text):
            return Embedded(vector, PARTLY_READ)
        return Embedded(vector, FITTED_MODEL if self._fitted else b"")

    def _run(self, ids: list[int]) -> NDArray[np.float32]:
        columns = {"input_ids": ids, "attention_mask": [1] * len(ids), "position_ids": list(range(len(ids)))}
        feed = {name: np.array([columns.get(name, [0] * len(ids))], dtype=np.int64) for name in self._inputs}
        try:
            states: NDArray[np.float32] = self._session.run([self._output], feed)[0][0]
        except Exception as error:
            reason = f"failed on {len(ids)} tokens: check that it is a text-embedding model, and its max_tokens"
            raise EmbedderError(self._name, reason) from error
        return states

    def _pool(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        if states.ndim == 1:
            return states
        pooled: NDArray[np.float32] = states[0] if self._config.pooling == "cls" else states.mean(axis=0)
        return pooled


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
