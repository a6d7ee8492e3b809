"""Keys and hash fields. Each is a row of its own, so a change to one field never rewrites its hash."""

from dataclasses import dataclass
from typing import ClassVar

from hotkv.expiry import NEVER
from hotkv.keyspace.table import Table
from hotkv.rows import SLOT_MASK, Fields, Kind

# What CPython spends beside the bytes of a name and its value, with tables as sparse as constant turnover leaves them.
KEY_OVERHEAD_BYTES = 480
FIELD_OVERHEAD_BYTES = 300
_HASH_OVERHEAD_BYTES = 400
_FREED_PLACE_BYTES = 90


class Field:
    __slots__ = ("key_id", "name", "place", "row_id", "value")
    kind: ClassVar[Kind] = Kind.HASH_FIELD
    place: int

    def __init__(self, row_id: int, key_id: int, name: bytes, value: bytes) -> None:
        self.row_id = row_id
        self.key_id = key_id
        self.name = name
        self.value = value

    def fields(self) -> Fields:
        return self.key_id, self.name, self.value


class Hash(Table[Field]):
    __slots__ = ("size",)

    def __init__(self) -> None:
        super().__init__()
        self.size = _HASH_OVERHEAD_BYTES

    def add(self, item: Field) -> None:
        self.size += FIELD_OVERHEAD_BYTES + len(item.name) + len(item.value) - bool(self._free) * _FREED_PLACE_BYTES
        super().add(item)

    def remove(self, item: Field) -> None:
        self.size -= FIELD_OVERHEAD_BYTES + len(item.name) + len(item.value) - _FREED_PLACE_BYTES
        super().remove(item)


class Key:
    __slots__ = ("expires_ms", "name", "place", "row_id", "value")
    kind: ClassVar[Kind] = Kind.KEY
    place: int

    def __init__(self, row_id: int, name: bytes, value: bytes | bytearray | Hash, expires_ms: int) -> None:
        self.row_id = row_id
        self.name = name
        self.value = value
        """A string is a bytearray from an edit until it is next read whole, so a run of appends takes linear time."""
        self.expires_ms = expires_ms

    def size(self) -> int:
        value = self.value
        return KEY_OVERHEAD_BYTES + len(self.name) + (value.size if isinstance(value, Hash) else len(value))

    def fields(self) -> Fields:
        value = None if isinstance(self.value, Hash) else self.value
        return self.name, value, None if self.expires_ms == NEVER else self.expires_ms


@dataclass(slots=True)
class Flush:
    """Stands for the deletion of every older key in these slots, until their own rows have all been deleted.

    Its id is negative, so whichever shard has those slots after a restart reads it first. One that a restart finds
    stays for good, since no shard can tell that the others have finished with it.
    """

    kind: ClassVar[Kind] = Kind.KEY
    row_id: int
    first_slot: int
    last_slot: int

    def covers(self, key_id: int) -> bool:
        return key_id < -self.row_id and self.first_slot <= key_id & SLOT_MASK <= self.last_slot

    def fields(self) -> Fields:
        return self.first_slot, self.last_slot
