"""The options of a call, checked before anything is spent."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypedDict

from hotkv import limits
from hotkv.client.results import Usage
from hotkv.errors import InvalidArgumentError

DAY_SECONDS = 86_400
_TAGS = limits.TAGS - 1  # One is the client's own.


class Options(TypedDict, total=False):
    """docs/python-client.md describes each."""

    budget: str | None
    scope: str | None
    tags: str | Iterable[str]
    version: str | int | None
    ttl: float | timedelta | None
    semantic: bool
    threshold: float | None
    refresh: bool
    cache: bool
    reserve: float | Decimal | Usage | None
    fail_open: bool


OPTION_NAMES = frozenset(Options.__annotations__)


class Policy:
    """A name and its options, in the form that commands take."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - OPTION_NAMES:
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(sorted(OPTION_NAMES))}")
        budget, scope, version = options.get("budget"), options.get("scope"), options.get("version")
        if not isinstance(version, str | int | None):
            raise InvalidArgumentError("version must be text or a whole number")
        self.name = label("name", name, least=1)
        self.budget = None if budget is None else label("budget", budget, least=1)
        self.scope = (self.budget or b"") if scope is None else label("scope", scope)
        self.version = "" if version is None else str(version)
        tags = _listed(options.get("tags", ()))
        self.tags = tuple(label("a tag", tag) for tag in tags)
        if len(tags) > _TAGS:
            raise InvalidArgumentError(f"a call has at most {_TAGS} tags")
        self.ttl = _seconds(options.get("ttl", DAY_SECONDS))
        self.semantic = bool(options.get("semantic"))
        self.threshold = _threshold(options.get("threshold"))
        self.refresh = bool(options.get("refresh"))
        self.cache = bool(options.get("cache", True))
        self.reserve = _reservation(options.get("reserve"))
        self.fail_open = bool(options.get("fail_open"))
        self._given = {**options, "tags": tags}

    def amended(self, options: Mapping[str, Any]) -> "Policy":
        """Tags add up, so that a call's own do not hide it from an invalidation of the common ones."""
        tags = [*self._given["tags"], *_listed(options.get("tags", ()))]
        return Policy(self.name.decode(), {**self._given, **options, "tags": tags})


def label(what: str, text: object, least: int = 0) -> bytes:
    if isinstance(text, str) and least <= len(encoded := text.encode(errors="backslashreplace")) <= limits.LABEL_BYTES:
        return encoded
    raise InvalidArgumentError(f"{what} must be text of {least} to {limits.LABEL_BYTES} bytes")


def check_usage(usage: Usage) -> Usage:
    model, *counts = usage
    label("a usage's model", model)
    if not all(type(count) is int and 0 <= count <= limits.TOKENS_PER_CALL for count in counts):
        raise InvalidArgumentError(f"token counts must be whole numbers from 0 to {limits.TOKENS_PER_CALL:,}")
    return usage


def _listed(tags: Any) -> list[Any]:
    return [] if tags is None else list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]


def _within(number: object, most: float) -> bool:
    return isinstance(number, int | float | Decimal) and not isinstance(number, bool) and 0 <= float(number) <= most


def _seconds(ttl: Any) -> int | None:
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if seconds is not None and not _within(seconds, limits.DURATION_SECONDS):
        raise InvalidArgumentError("ttl must be seconds or a timedelta, up to 100 years; 0 never expires")
    return None if seconds is None else math.ceil(seconds)


def _threshold(threshold: Any) -> float | None:
    if threshold is not None and not _within(threshold, 1):
        raise InvalidArgumentError("threshold must be a number from 0 to 1")
    return None if threshold is None else float(threshold)


def _reservation(reserve: Any) -> Usage | str | None:
    if isinstance(reserve, Usage):
        return check_usage(reserve)
    if reserve is not None and not _within(reserve, limits.USD_PER_CALL):
        raise InvalidArgumentError("reserve must be a number of dollars, or a hotkv.Usage")
    return None if reserve is None else str(reserve)
