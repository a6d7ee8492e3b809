"""The two cache layers. Lookups and stores step aside when anything goes wrong; deletions raise."""

import hashlib
import math
from collections.abc import Awaitable, Callable
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

from hotkv import limits
from hotkv.client import keys
from hotkv.client.failures import Unavailable, Warnings
from hotkv.client.options import Policy
from hotkv.client.runtime import Command
from hotkv.client.wire import Line, Patience, Wire, fields_of
from hotkv.errors import HotKVError
from hotkv.providers.fields import Fields

_SEMANTIC_PAUSE_SECONDS = 2
_DOWNLOAD_SECONDS = 600
_DELETION_SECONDS = 60
_NO_NAMESPACE = "namespace not found"


class Place:
    """Where a request's answer is kept. Raises NotCanonicalError for a request that has no key."""

    def __init__(self, policy: Policy, document: Fields, conversation: str) -> None:
        self.policy = policy
        self._document = keys.canonical({**document, "version": policy.version})
        self._conversation = conversation
        self.key = keys.digest(self._document)

    @cached_property
    def question(self) -> tuple[bytes, bytes] | None:
        """The text that the semantic layer compares, and the scope made of all the rest."""
        body = self._document["body"]
        split = keys.split_question(body.get(self._conversation)) if self.policy.semantic else None
        if not split or not split[0].strip() or len(text := split[0].encode()) > limits.QUESTION_BYTES:
            return None
        rest = {**self._document, "body": {**body, self._conversation: split[1]}}
        return text, keys.digest([self.policy.scope.decode(), rest])

    def command(self, verb: str, *arguments: Any) -> Command:
        return f"PCACHE.{verb}", self.policy.name, self.key, *arguments, "SCOPE", self.policy.scope


class Hit(NamedTuple):
    entry: bytes
    similarity: float | None = None
    id: int | None = None


class Caches:
    def __init__(self, wire: Wire, warnings: Warnings, lease_seconds: float) -> None:
        self._wire = wire
        self._warnings = warnings
        self._lease_seconds = lease_seconds
        self._semantic_from: dict[bytes, float] = {}
        """By name: when the semantic layer may next be used. A name is absent until its namespace is known to exist."""

    async def exact(self, place: Place) -> Hit | None:
        try:
            entry, line = await self._in_exact_namespace(place, place.command("GET"))
        except HotKVError as error:
            self._warnings.warn("the cache is stepping aside", error)
            return None
        await self._wire.put_back(line)
        return None if entry is None else Hit(entry)

    async def exact_or_lease(self, place: Place, meanwhile: Callable[[], Awaitable[None]]) -> Hit | Line | None:
        """Waits while an identical call is under way. A line holds the lease, until `store` or `release`."""
        command = place.command("GET", "LEASE", math.ceil(self._lease_seconds * 1000))
        patience = Patience(self._lease_seconds + self._wire.timeout, meanwhile)
        try:
            entry, line = await self._in_exact_namespace(place, command, patience)
        except HotKVError as error:
            self._warnings.warn("the cache is stepping aside", error)
            return None
        if entry is None:
            return line
        await self._wire.put_back(line)
        return Hit(entry)

    async def semantic(self, place: Place) -> Hit | None:
        if place.question is None:
            return None
        (text, scope), threshold = place.question, place.policy.threshold
        options = "SCOPE", scope, "WITHID", *(() if threshold is None else ("THRESHOLD", threshold))
        match = await self._try_semantic(place.policy.name, "SCACHE.GET", "TEXT", text, *options)
        return Hit(match[0], float(match[1]), match[2]) if match else None

    async def store(self, place: Place, lease: Line | None, entry: bytes, only_text: bool, usage: Command) -> None:
        """Only the lease knows of an invalidation since the lookup, so both stores ask it. The exact one ends it."""
        policy = place.policy
        options: list[Any] = [*usage, *(word for tag in policy.tags for word in ("TAG", tag))]
        options += () if policy.ttl is None else ("TTL", policy.ttl)
        try:
            if only_text and place.question:
                text, scope = place.question
                labels = "SCOPE", scope, "TAG", _scope_tag(policy.scope)
                leased = ("LEASED", place.key, policy.scope) if lease else ()
                await self._try_semantic(policy.name, "SCACHE.SET", text, entry, *options, *labels, *leased)
        except BaseException:
            if lease:
                await self._wire.hang_up(lease)
            raise
        try:
            if lease:
                await self._wire.finish_on(lease, place.command("SET", entry, *options, "CONFIRM"))
            else:
                await self._wire.ask(policy.name, place.command("SET", entry, *options))
        except HotKVError as error:
            self._warnings.warn("an answer was not stored", error)

    async def release(self, place: Place, lease: Line) -> None:
        """An answer that has already expired ends the lease. DEL would too, but waits for the disk."""
        try:
            await self._wire.finish_on(lease, place.command("SET", b"", "PXAT", 1, "CONFIRM"))
        except HotKVError as error:
            self._warnings.warn("the cache is stepping aside", error)

    async def clear_for_refresh(self, place: Place) -> None:
        """A semantic entry needs no clearing: the next answer to its question replaces it."""
        await self._try(place.policy.name, place.command("DEL"))

    async def reject(self, place: Place, hit: Hit | None) -> bool:
        """A semantic hit is wrong for this question alone. Any other answer is this question's own, and goes."""
        name, changed = place.policy.name, 0
        if hit is None or hit.id is None:
            changed += await self._delete(name, place.command("DEL"))
        if place.question:
            text, scope = place.question
            asked = "TEXT", text, "SCOPE", scope
            if hit and hit.id is not None:
                return bool(await self._delete(name, ("SCACHE.REJECT", name, hit.id, *asked)))
            for record in await self._delete(name, ("SCACHE.SEARCH", name, *asked)) or ():
                fields = fields_of(record)
                if fields[b"query"] == text:
                    changed += await self._delete(name, ("SCACHE.DEL", name, fields[b"id"]))
        return bool(changed)

    async def invalidate(self, name: bytes, by: str, value: bytes) -> int:
        """The exact layer goes first: see `store`."""
        semantic = ("TAG", _scope_tag(value)) if by == "SCOPE" else (by, value)
        removed = await self._delete(name, ("PCACHE.INVALIDATE", name, by, value))
        return int(removed + await self._delete(name, ("SCACHE.INVALIDATE", name, *semantic)))

    async def flush(self, name: bytes) -> None:
        for verb in "PCACHE.FLUSH", "SCACHE.FLUSH":
            await self._delete(name, (verb, name))

    async def _delete(self, name: bytes, command: Command) -> Any:
        """0 if there is no such namespace."""
        try:
            return await self._wire.ask(name, command, Patience(_DELETION_SECONDS), insist=True)
        except HotKVError as error:
            if _NO_NAMESPACE in str(error):
                return 0
            raise

    async def _try(self, name: bytes, command: Command) -> None:
        try:
            await self._wire.ask(name, command)
        except HotKVError as error:
            if _NO_NAMESPACE not in str(error):
                self._warnings.warn("an entry was not deleted", error)

    async def _in_exact_namespace(
        self, place: Place, command: Command, patience: Patience | None = None
    ) -> tuple[Any, Line]:
        name = place.policy.name
        try:
            return await self._wire.ask_and_hold(name, command, patience)
        except HotKVError as error:
            if _NO_NAMESPACE not in str(error):
                raise
        await self._create(name, ("PCACHE.CREATE", name), None)
        return await self._wire.ask_and_hold(name, command, patience)

    async def _create(self, name: bytes, command: Command, patience: Patience | None) -> None:
        """A namespace with settings of somebody's own will do as well."""
        try:
            await self._wire.ask(name, command, patience)
        except HotKVError as error:
            if "already exists" not in str(error):
                raise

    async def _try_semantic(self, name: bytes, verb: str, *arguments: Any) -> Any:
        """None while the layer is stepping aside. A slow embedder does not rest the exact layer."""
        if monotonic() < self._semantic_from.get(name, 0):
            return None
        patience = Patience(self._wire.timeout)
        try:
            if name in self._semantic_from:
                try:
                    return await self._wire.ask(name, (verb, name, *arguments), patience)
                except HotKVError as error:
                    if _NO_NAMESPACE not in str(error):
                        raise
            await self._create(name, ("SCACHE.CREATE", name, "TEXT"), patience)
            self._semantic_from[name] = 0
            return await self._wire.ask(name, (verb, name, *arguments), patience)
        except HotKVError as error:
            self._warnings.warn("the semantic cache is stepping aside", error)
            self._step_aside(name, was_slow=isinstance(error, Unavailable) and error.in_doubt)
            return None

    def _step_aside(self, name: bytes, was_slow: bool) -> None:
        if monotonic() >= self._semantic_from.get(name, 0):
            self._semantic_from[name] = monotonic() + (_DOWNLOAD_SECONDS if was_slow else _SEMANTIC_PAUSE_SECONDS)
            if was_slow:
                self._wire.runtime.spawn(self._await_embedder(name))

    async def _await_embedder(self, name: bytes) -> None:
        """The server may be downloading or loading its model, and answers a lookup once it has."""
        pause, patience = _SEMANTIC_PAUSE_SECONDS, Patience(_DOWNLOAD_SECONDS)
        try:
            await self._create(name, ("SCACHE.CREATE", name, "TEXT"), patience)
            await self._wire.ask(name, ("SCACHE.SEARCH", name, "TEXT", "ready"), patience)
            pause = 0
        except HotKVError as error:
            self._warnings.warn("the semantic cache is stepping aside", error)
        finally:
            self._semantic_from[name] = monotonic() + pause


def _scope_tag(scope: bytes) -> str:
    """A semantic entry's own scope is a digest, so invalidation finds a tenant's entries by this."""
    return f"scope:{hashlib.sha256(scope).hexdigest()[:32]}"
