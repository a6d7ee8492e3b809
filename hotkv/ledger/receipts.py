"""Remembered ids, by which a retried command takes effect once."""

from collections import Counter
from enum import IntEnum
from typing import ClassVar
from zlib import crc32

from hotkv import limits
from hotkv.errors import HotKVError, quoted
from hotkv.expiry import Schedule
from hotkv.ledger.prices import Usage
from hotkv.rows import Changes, Fields, Kind, Memory

REMEMBER_MS = 3_600_000
_RECEIPT_BYTES = 420


class Action(IntEnum):
    """Stored: never renumber."""

    CONSUME = 1
    RESERVE = 2
    SETTLE = 3
    RECORD = 4
    INGEST = 5


Ticket = tuple[Action, bytes, bytes]
"""A command, a name, and the caller's id."""


def digest(tokens: int, usd: int, usage: Usage | None) -> int:
    """Tells a retry from another call under the same id. A price change in between does not alter it."""
    if usage is None:
        return crc32(b"%d %d" % (tokens, usd))
    return crc32(b"%b %d %d %d %d %d %d %d" % (usage.model.encode(), *usage.tokens, usage.rate, usage.extra))


def reused_error(call_id: bytes) -> HotKVError:
    return HotKVError(f"id {quoted(call_id)} was already used with other amounts: give each call an id of its own")


class Receipt:
    __slots__ = ("cost", "digest", "expires_ms", "row_id", "ticket", "user")
    kind: ClassVar[Kind] = Kind.RECEIPT

    def __init__(self, row_id: int, ticket: Ticket, digest: int, cost: int | None, user: str, expires_ms: int) -> None:
        self.row_id = row_id
        self.ticket = ticket
        self.digest = digest
        self.cost = cost
        self.user = user
        self.expires_ms = expires_ms

    def fields(self) -> Fields:
        return *self.ticket, self.digest, self.cost, self.user, self.expires_ms

    @property
    def size(self) -> int:
        return _RECEIPT_BYTES + len(self.ticket[1]) + len(self.ticket[2])


class Receipts:
    """Times here are on the steady clock, so that a jump of the wall clock forgets no id early."""

    def __init__(self, changes: Changes, memory: Memory) -> None:
        self._changes = changes
        self._memory = memory
        self._by_ticket: dict[Ticket, Receipt] = {}
        self._per_user: Counter[str] = Counter()
        self._schedule: Schedule[Receipt] = Schedule(grain_ms=1000)
        self.steady_ms = 0

    def get(self, ticket: Ticket) -> Receipt | None:
        return self._by_ticket.get(ticket)

    def retried(self, ticket: Ticket, amounts: int) -> Receipt | None:
        """The receipt of the first attempt, if there was one."""
        receipt = self._by_ticket.get(ticket)
        if receipt is not None:
            if receipt.digest != amounts:
                raise reused_error(ticket[2])
            self._schedule.cancel(receipt)
            receipt.expires_ms = self._deadline()
            self._schedule.add(receipt)
            self._changes.save(receipt)
        return receipt

    def count(self, user: str) -> int:
        return self._per_user[user]

    def check_room(self, user: str) -> None:
        self._memory.check_room(_RECEIPT_BYTES)
        if self._per_user[user] >= limits.IDS_PER_USER:
            raise HotKVError(f"this user has {limits.IDS_PER_USER:,} remembered ids: retry as they expire")

    def remember(self, ticket: Ticket, slot: int, amounts: int, cost: int | None, user: str) -> None:
        receipt = Receipt(self._changes.new_id(slot), ticket, amounts, cost, user, self._deadline())
        self._keep(receipt)
        self._changes.rows[receipt.row_id] = receipt

    def forget(self, ticket: Ticket) -> None:
        if receipt := self._by_ticket.pop(ticket, None):
            self._schedule.cancel(receipt)
            self._per_user[receipt.user] -= 1
            self._memory.kept -= receipt.size
            self._changes.delete(receipt)

    def tick(self, most: int) -> bool:
        due = self._schedule.take_due(self.steady_ms, most)
        for receipt in due:
            self.forget(receipt.ticket)
        return len(due) == most

    def restore(self, row_id: int, fields: Fields) -> None:
        action, name, call_id, amounts, cost, user, expires_ms = fields
        ticket = Action(action), name, call_id
        self._keep(Receipt(row_id, ticket, amounts, cost, user, min(expires_ms, self._deadline())))

    def _deadline(self) -> int:
        # The steady clock moves once a tick, so it may be a little behind.
        return self.steady_ms + REMEMBER_MS + 500

    def _keep(self, receipt: Receipt) -> None:
        self._by_ticket[receipt.ticket] = receipt
        self._per_user[receipt.user] += 1
        self._memory.kept += receipt.size
        self._schedule.add(receipt)
