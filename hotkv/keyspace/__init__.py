"""Plain Redis keys."""

from hotkv.keyspace.keys import Keyspace

__all__ = ["Keyspace"]
