"""The `hotkv_server` fixture. Every pytest run loads this module, so the server is imported only when it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hotkv.testing import EmbeddedServer


@pytest.fixture
def hotkv_server() -> Iterator["EmbeddedServer"]:
    """A fresh, empty HotKV server on a free port."""
    from hotkv.testing import EmbeddedServer

    with EmbeddedServer() as server:
        yield server
