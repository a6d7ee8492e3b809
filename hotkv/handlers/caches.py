"""Arguments and replies that PCACHE and SCACHE share."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any, NamedTuple

from hotkv.cache.namespace import Namespace
from hotkv.errors import InvalidArgumentError
from hotkv.expiry import NEVER
from hotkv.handlers.arguments import Label, Options, Seconds, one_of, whole
from hotkv.handlers.replies import OK, Record, Reply
from hotkv.handlers.session import Reason, Session, Wait
from hotkv.ledger.money import format_usd
from hotkv.providers.tokens import Tokens

_SLICES_AT_ONCE = 3


class Expiry(NamedTuple):
    ttl: int | None = None
    pxat: int | None = None

    def at_ms(self, now: int) -> int | None:
        """None leaves it to the namespace."""
        if self.ttl is None:
            return self.pxat
        return now + self.ttl * 1000 if self.ttl else NEVER


def _expiry(*, ttl: Seconds | None = None, pxat: Annotated[int, whole(2**63 - 1)] | None = None) -> Expiry:
    if ttl is not None and pxat is not None:
        raise InvalidArgumentError("give TTL or PXAT, not both")
    return Expiry(ttl, pxat and min(pxat, NEVER))


ExpiryOptions = Annotated[Expiry, Options(_expiry)]
LabelKind = Annotated[str, one_of("TAG", "SCOPE", "MODEL")]
ConfigAction = Annotated[str, one_of("GET", "SET")]
Tags = tuple[Label, ...]
DEFAULT_EXPIRY = Expiry()


def invalidate(s: Session, namespace: Namespace[Any], kind: str, value: bytes) -> Reply:
    return _in_slices(s, namespace.invalidate((kind, value), s.now), int)


def configure(s: Session, namespace: Namespace[Any], **settings: object) -> Reply:
    """Settings that are None were not given."""
    changed = {name: value for name, value in settings.items() if value is not None}
    if not changed:
        raise InvalidArgumentError(f"CONFIG SET takes one of {', '.join(settings).upper()} and its value")
    return _in_slices(s, namespace.configure(changed, s.now), lambda _: OK)


def check_no_settings(*settings: object) -> None:
    if settings.count(None) < len(settings):
        raise InvalidArgumentError("CONFIG GET takes no options")


def _in_slices(s: Session, slices: Iterator[int], reply: Callable[[int], Reply]) -> Reply:
    """Replies from their sum. A large job lets other clients in between its slices, except inside EXEC."""

    async def finish(total: int) -> Reply:
        for count in slices:
            total += count
            s.store.check_backlog()
            await (s.store.next_commit() if s.store.crowded else asyncio.sleep(0))
        return reply(total)

    first = list(islice(slices, None if s.executing else _SLICES_AT_ONCE))
    if s.executing or len(first) < _SLICES_AT_ONCE:
        return reply(sum(first))
    raise Wait(asyncio.ensure_future(finish(sum(first))), Reason.COMPLETION)


def savings(namespace: Namespace[Any]) -> Record:
    saved, tokens = namespace.saved, Tokens(*namespace.saved.tokens)
    return {
        "usage_saved_requests": saved.requests,
        "usage_saved_input_tokens": tokens.input,
        "usage_saved_output_tokens": tokens.output,
        "usage_saved_cache_read_tokens": tokens.cache_read,
        "usage_saved_cache_write_tokens": tokens.cache_write_5m + tokens.cache_write_1h,
        "usage_saved_cost_usd": format_usd(saved.cost),
        "usage_unpriced_requests": saved.unpriced,
        "hits_without_usage": namespace.counts["hits_without_usage"],
    }
