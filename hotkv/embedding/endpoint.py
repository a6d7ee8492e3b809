"""An OpenAI-compatible embeddings endpoint."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any

from hotkv.cache.embedder import PROBE, UNKNOWN_MODEL_THRESHOLD, Embedded, fingerprint_of
from hotkv.cache.guard.notes import PARTLY_READ
from hotkv.embedding.failure import EmbedderError, checked_vector
from hotkv.settings import EmbedderSettings

TIMEOUT_SECONDS = 20
TEXTS_PER_REQUEST = 32
REPLY_BYTES = 32 * 1024 * 1024
DEFAULT_WINDOW = 2_000


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the API key to another host."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


class EndpointEmbedder:
    def __init__(self, name: str, config: EmbedderSettings) -> None:
        self._name = name
        self._config = config
        self._url = f"{config.url}".rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "hotkv"}
        if config.api_key is not None:
            self._headers["Authorization"] = f"Bearer {config.api_key.get_secret_value().strip()}"
        # The endpoint's tokenizer is unknown. No token is shorter than a byte, so this many bytes always fit.
        self._window_bytes = config.max_tokens or DEFAULT_WINDOW
        self.threshold = UNKNOWN_MODEL_THRESHOLD if config.threshold is None else config.threshold
        self.dims = len(checked_vector(name, self._request([PROBE])[0]))
        self.fingerprint = fingerprint_of(self._url, config.model, config.prefix, self._window_bytes, self.dims)

    def embed(self, texts: Sequence[str]) -> list[Embedded]:
        embedded = []
        for start in range(0, len(texts), TEXTS_PER_REQUEST):
            wholes = [self._config.prefix + text for text in texts[start : start + TEXTS_PER_REQUEST]]
            heads = [whole.encode(errors="replace")[: self._window_bytes].decode(errors="ignore") for whole in wholes]
            for whole, head, values in zip(wholes, heads, self._request(heads), strict=True):
                vector = checked_vector(self._name, values, self.dims)
                embedded.append(Embedded(vector, b"" if head == whole else PARTLY_READ))
        return embedded

    def _request(self, texts: list[str]) -> list[Any]:
        # Endpoints refuse an empty input.
        reply = self._post(json.dumps({"model": self._config.model, "input": [text or " " for text in texts]}).encode())
        try:
            by_index = {item.get("index", n): item["embedding"] for n, item in enumerate(json.loads(reply)["data"])}
            return [by_index[index] for index in range(len(texts))]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EmbedderError(self._name, "did not reply with one embedding for each text: check its url") from None

    def _post(self, body: bytes) -> bytes:
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return bytes(response.read(REPLY_BYTES))
        except urllib.error.HTTPError as error:
            error.close()
            raise EmbedderError(self._name, f"replied with HTTP {error.code}: {_advice(error.code)}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise EmbedderError(self._name, f"could not be reached ({cause}): check its url and the network") from None


def _advice(status: int) -> str:
    if status in (401, 403):
        return "check its api_key"
    return "try again later" if status == 429 or status >= 500 else "check its url, model and max_tokens"
