"""The guard's decision."""

import re

from hotkv.cache.embedder import Embedder


class Guard:
    def refusal(
        self,
        asked: str,
        asked_notes: bytes,
        stored: str,
        stored_notes: bytes,
        similarity: float,
        embedder: Embedder | None,
    ) -> str | None:
        """None to serve the stored entry, or else the reason why not."""
        return None if re.findall(r"\w+", asked.casefold()) == re.findall(r"\w+", stored.casefold()) else "wording"
