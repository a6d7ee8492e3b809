"""MULTI and EXEC."""

from contextlib import suppress

from hotkv.errors import HotKVError
from hotkv.handlers.command import command
from hotkv.handlers.replies import OK, Reply
from hotkv.handlers.session import Wait
from hotkv.server.client import Client, Transaction


@command("MULTI", queued=False)
def multi(c: Client) -> Reply:
    """Starts a transaction."""
    if c.transaction is not None:
        raise HotKVError("MULTI calls can not be nested")
    c.transaction = Transaction()
    c.server.gate.refresh(c)
    return OK


@command("DISCARD", queued=False)
def discard(c: Client) -> Reply:
    """Abandons a transaction."""
    if c.transaction is None:
        raise HotKVError("DISCARD without MULTI")
    end_transaction(c)
    return OK


@command("EXEC", queued=False)
def execute(c: Client) -> Reply:
    """Runs the queued commands, with nothing in between."""
    transaction = c.transaction
    if transaction is None:
        raise HotKVError("EXEC without MULTI")
    if not transaction.refused:
        _prepare(c, transaction)
    end_transaction(c)
    if transaction.refused:
        raise HotKVError("Transaction discarded because of previous errors.", "EXECABORT")
    c.executing = True
    try:
        return [_run(c, request) for _, request in transaction.queue]
    finally:
        c.executing, c.interrupted = False, True


def end_transaction(c: Client) -> None:
    c.transaction = None
    c.server.gate.refresh(c)


def _prepare(c: Client, transaction: Transaction) -> None:
    """Does all the waiting first. An error here comes up again, in its place, when the command runs."""
    while transaction.prepared < len(transaction.queue):
        queued, request = transaction.queue[transaction.prepared]
        if queued.prepare:
            with suppress(HotKVError):
                queued.run(c, request, queued.prepare)  # type: ignore[arg-type]
        transaction.prepared += 1
    if c.store.crowded:
        raise Wait(c.store.next_commit())


def _run(c: Client, request: list[bytes]) -> Reply:
    try:
        return c.server.gate.run(c, request)
    except HotKVError as error:
        return error
    except Wait:
        return HotKVError("the namespace changed while the transaction was being prepared: send it again")
