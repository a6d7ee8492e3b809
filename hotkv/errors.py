"""Errors that are meant for a person. Any other exception is a fault of ours."""


class HotKVError(Exception):
    """Says what was wrong and what to do next. Nothing has changed when one is raised."""

    def __init__(self, message: str, code: str = "ERR") -> None:
        super().__init__(message)
        self.code = code


class InvalidArgumentError(HotKVError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"invalid argument: {reason}")


class NotFoundError(HotKVError):
    """Client SDKs match on the words "not found", so no other error may contain them."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"{kind} not found")


class ProtocolError(HotKVError):
    """The peer's bytes cannot be framed, so its connection ends."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Protocol error: {reason}")


def quoted(text: bytes | str) -> str:
    """A caller's text as an error may repeat it: short, on one line, and never reading as a missing name."""
    shown = text[:64].decode(errors="replace") if isinstance(text, bytes) else text[:64]
    return repr(shown.replace("not found", "not-found") + ("…" if len(text) > 64 else ""))
