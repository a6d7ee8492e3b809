"""The named things of one family: namespaces, budgets or buckets."""

from collections import Counter
from typing import Protocol, TypeVar

from hotkv import limits
from hotkv.errors import HotKVError, NotFoundError
from hotkv.names import check_name, slot_of
from hotkv.rows import Changes, Memory, Row


class Named(Row, Protocol):
    name: bytes
    creator: str


T = TypeVar("T", bound=Named)


class Registry(dict[bytes, T]):
    """A dict by name, in which a missing name is an error for the caller. It bounds how many each user makes."""

    def __init__(self, noun: str, item_bytes: int, changes: Changes, memory: Memory) -> None:
        self._noun = noun
        self._item_bytes = item_bytes
        self._changes = changes
        self._memory = memory
        self._per_user: Counter[str] = Counter()

    def __missing__(self, name: bytes) -> T:
        raise NotFoundError(self._noun)

    def new_id(self, name: bytes, creator: str, bounded: bool = True) -> int:
        check_name(name)
        if bounded:
            self._memory.check_room(self._item_bytes)
            if self._per_user[creator] >= limits.NAMES_PER_USER:
                raise HotKVError(f"this user has made {limits.NAMES_PER_USER:,} {self._noun}s: drop one first")
        return self._changes.new_id(slot_of(name))

    def add(self, item: T) -> T:
        self._changes.save(item)
        return self.restore(item)

    def restore(self, item: T) -> T:
        self[item.name] = item
        self._per_user[item.creator] += 1
        self._memory.kept += self._item_bytes + len(item.name)
        return item

    def remove(self, item: T) -> None:
        del self[item.name]
        self._per_user[item.creator] -= 1
        self._memory.kept -= self._item_bytes + len(item.name)
        self._changes.delete(item)
