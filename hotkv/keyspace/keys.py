"""Plain keys."""

from hotkv.rows import Changes, Fields, Kind, Memory


class Keyspace:
    def __init__(self, changes: Changes, memory: Memory) -> None:
        self._changes = changes
        self._memory = memory

    def evict(self, now: int) -> bool:
        """Removes one key that has a TTL. False if there is none."""
        return False

    def tick(self, now: int, most: int) -> bool:
        """True while more is due."""
        return False

    def restore(self, kind: Kind, row_id: int, fields: Fields) -> None:
        raise NotImplementedError
