"""What the client raises, what it only logs, and which of a provider's failures cost money."""

import logging
from time import monotonic

from hotkv.errors import HotKVError

log = logging.getLogger("hotkv.client")

_QUIET_SECONDS = 60
_CAUSES = 8
# By name, since the HTTP libraries are not ours to import.
_NEVER_SENT = ("ConnectTimeout", "ConnectionTimeout", "PoolTimeout", "ConnectError", "ClientConnector")
_REPLY_LOST = ("Timeout", "ReadError", "RemoteProtocolError", "Disconnected", "ConnectionReset", "PayloadError")


class BudgetExceeded(HotKVError):
    """The call does not fit its budget, so the model was not called."""

    budget: str


class Unavailable(HotKVError):
    """HotKV is down or slow. The same request may work later."""

    in_doubt = False
    """The command was sent, and may have taken effect."""


class Warnings:
    """Logs each kind of trouble once a minute, since an outage touches every call."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, consequence: str, cause: object) -> None:
        if monotonic() >= self._quiet_until.get(consequence, 0):
            self._quiet_until[consequence] = monotonic() + _QUIET_SECONDS
            log.warning("%s: %s", consequence, cause)


def may_be_billed(error: BaseException) -> bool:
    """Whether the model may have run: the caller gave up, or the request left and no reply came back."""
    if not isinstance(error, Exception):
        return True
    if any(type(getattr(error, field, None)) is int for field in ("status_code", "code")):
        return False
    names = ""
    cause: BaseException | None = error
    for _ in range(_CAUSES):
        if cause is not None:
            names += f" {type(cause).__name__}"
            cause = cause.__cause__
    return any(name in names for name in _REPLY_LOST) and not any(name in names for name in _NEVER_SENT)
