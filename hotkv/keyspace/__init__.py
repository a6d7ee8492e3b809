"""Plain Redis keys."""

from hotkv.keyspace.keys import Keyspace, check_key
from hotkv.keyspace.values import FIELD_OVERHEAD_BYTES, KEY_OVERHEAD_BYTES, Field, Hash, Key

__all__ = ["FIELD_OVERHEAD_BYTES", "KEY_OVERHEAD_BYTES", "Field", "Hash", "Key", "Keyspace", "check_key"]
