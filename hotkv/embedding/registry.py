"""The embedders that the operator has named, each loaded once."""

import threading
from collections.abc import Callable, Mapping, Sequence

from hotkv.cache.embedder import Embedder
from hotkv.embedding.failure import EmbedderError
from hotkv.embedding.function import FunctionEmbedder
from hotkv.errors import HotKVError, quoted
from hotkv.settings import EmbedderSettings

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_FILE = "onnx/model_quantized.onnx"
# Pinned, since a new upload would change every vector and strand the namespaces that hold the old ones.
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"


class Embedders:
    def __init__(
        self, configs: Mapping[str, EmbedderSettings], default: Callable[[str], Sequence[float]] | None = None
    ) -> None:
        built_in = EmbedderSettings(model=DEFAULT_MODEL, file=DEFAULT_FILE, revision=DEFAULT_REVISION)
        self._configs = {"default": built_in, **configs}
        self._function = default
        self._locks = {name: threading.Lock() for name in self._configs}
        self._loaded: dict[str, Embedder] = {}

    def loaded(self, name: str) -> Embedder | None:
        """Never blocks."""
        return self._loaded.get(name)

    def load(self, name: str) -> Embedder:
        """Blocks, perhaps on a download, but holds up only callers of the same name. A failure is tried again."""
        if name not in self._configs:
            raise HotKVError(f"unknown embedder {quoted(name)}: name it under [embedders] in the server's config file")
        with self._locks[name]:
            if name not in self._loaded:
                self._loaded[name] = self._build(name)
            return self._loaded[name]

    def _build(self, name: str) -> Embedder:
        config = self._configs[name]
        if name == "default" and self._function is not None:
            return FunctionEmbedder(self._function)
        if config.url is not None:
            from hotkv.embedding.endpoint import EndpointEmbedder

            return EndpointEmbedder(name, config)
        try:
            from hotkv.embedding.local import LocalEmbedder
        except ImportError as error:
            raise EmbedderError(name, f"needs the package {error.name}: reinstall hotkv") from error
        return LocalEmbedder(name, config)
