"""WATCH: who wants to know that a key has changed."""

from collections.abc import Iterable

from hotkv import limits
from hotkv.errors import HotKVError


class Watch:
    """One client's watched names."""

    __slots__ = ("broken", "names")

    def __init__(self) -> None:
        self.names: set[bytes] = set()
        self.broken = False


class Watches(dict[bytes, set[Watch]]):
    def start(self, watch: Watch, names: Iterable[bytes]) -> None:
        added = set(names) - watch.names
        if len(watch.names) + len(added) > limits.WATCHED_KEYS:
            raise HotKVError(f"a connection watches at most {limits.WATCHED_KEYS:,} keys: send UNWATCH first")
        watch.names |= added
        for name in added:
            self.setdefault(name, set()).add(watch)

    def end(self, watch: Watch) -> None:
        for name in watch.names:
            self[name].remove(watch)
            if not self[name]:
                del self[name]
        watch.names.clear()
        watch.broken = False

    def touch(self, name: bytes) -> None:
        for watch in self.get(name, ()):
            watch.broken = True
