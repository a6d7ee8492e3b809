"""Items by name, which can also be walked with a cursor."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar


class Placed(Protocol):
    name: bytes
    place: int


T = TypeVar("T", bound=Placed)


class Table(Generic[T]):
    """A dict cannot be walked while it changes, so each item also has a place in a list.

    An item never moves, and a freed place goes to a later item. A walk from the last place to the first therefore ends
    however fast items arrive, and meets exactly once each item that was there throughout.
    """

    __slots__ = ("_free", "by_name", "places")

    def __init__(self) -> None:
        self.by_name: dict[bytes, T] = {}
        self.places: list[T | None] = []
        self._free: list[int] = []

    def add(self, item: T) -> None:
        self.by_name[item.name] = item
        if self._free:
            item.place = self._free.pop()
            self.places[item.place] = item
        else:
            item.place = len(self.places)
            self.places.append(item)

    def remove(self, item: T) -> None:
        del self.by_name[item.name]
        self.places[item.place] = None
        self._free.append(item.place)

    def walk(self, cursor: int) -> Iterator[tuple[int, T | None]]:
        """What each place holds, with the cursor that resumes after it. Cursor 0 is the start, and the end."""
        places = self.places
        for place in reversed(range(min(cursor or len(places), len(places)))):
            yield place, places[place]

    def drain(self) -> Iterator[T]:
        """Empties a table that is out of use, an item at a time, so that no one step frees a million objects."""
        while self.by_name:
            item = self.by_name.popitem()[1]
            self.places[item.place] = None
            yield item
