"""The exact key, and the part of a request that the semantic cache compares.

The recipe is in docs/python-client.md, and stored entries depend on it. MessagePack stands in for canonical JSON since
it has one spelling for each number and string in every language, and copies long texts without escaping them.
"""

import hashlib
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from types import GenericAlias
from typing import Any

import msgpack

_DEEPEST = 400
_LEFT_OUT = ("NotGiven", "Omit")
_TEXT_BLOCKS = (None, "text", "input_text")
_SUBCLASSED: tuple[tuple[Any, Any], ...] = (Mapping, dict), (list | tuple, list), (str, str.__str__), (float, float)


class NotCanonicalError(Exception):
    """A value has no form that tells it from every other, so its request is not cached."""


def canonical(value: object) -> Any:
    """As plain values, with maps sorted."""
    try:
        return _plain(value, True)
    except RecursionError:
        raise NotCanonicalError("it is nested too deeply") from None


def as_sent(value: object) -> Any:
    """As plain values in their own order, for estimates. What cannot be read is None."""
    try:
        return _plain(value, False)
    except RecursionError:
        return None


def digest(document: Any) -> bytes:
    """Of a canonical document."""
    try:
        return hashlib.sha256(msgpack.packb(document)).hexdigest().encode()
    except (ValueError, OverflowError) as error:
        raise NotCanonicalError(type(error).__name__) from None


def is_given(value: object) -> bool:
    """False for the SDKs' markers of an argument that was left out."""
    return type(value).__name__ not in _LEFT_OUT


def split_question(conversation: Any) -> tuple[str, Any] | None:
    """The text that ends a conversation, if the user wrote it, and the conversation with None in its place."""
    if isinstance(conversation, str):
        return conversation, None
    if isinstance(conversation, list) and conversation:
        inner = split_question(conversation[-1])
        return inner and (inner[0], [*conversation[:-1], inner[1]])
    if not isinstance(conversation, dict) or conversation.get("role") not in (None, "user"):
        return None
    kind = conversation.get("type")
    for field in ("content", "parts", "text"):
        if field in conversation and kind in (_TEXT_BLOCKS if field == "text" else (None, "message")):
            inner = split_question(conversation[field])
            return inner and (inner[0], {**conversation, field: inner[1]})
    return None


def _plain(value: Any, strict: bool, depth: int = 0, ordered: bool = False) -> Any:
    """A schema's `properties` keep their order, since a model writes its answer in that order."""
    if depth > _DEEPEST:
        raise RecursionError  # Python 3.13.0 can miss its own limit here, and run out of memory.
    kind = type(value)
    if kind is dict:
        members = {}
        for key in _keys(value, strict and not ordered):
            inner = value[key]
            if type(key) is not str:
                key = _name(key, strict)
            if type(inner) is str:
                members[key] = inner
            elif is_given(inner):
                members[key] = _plain(inner, strict, depth + 1, key == "properties")
        return members
    if kind is list or kind is tuple:
        return [_plain(item, strict, depth + 1) for item in value]
    if value is None or kind is str or kind is int or kind is bool or kind is bytes:
        return value
    if kind is float:
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    try:
        return _plain(_simpler(value), strict, depth + 1, ordered)
    except NotCanonicalError:
        if strict:
            raise
        return None


def _keys(members: dict[Any, Any], sort: bool) -> Any:
    if not sort:
        return members
    try:
        keys = sorted(members)
        if not keys or type(keys[0]) is str:
            return keys
    except TypeError:
        pass
    if len({_name(key, True) for key in members}) < len(members):
        raise NotCanonicalError("two keys of a map read the same")
    return sorted(members, key=lambda key: _name(key, True))


def _name(key: object, strict: bool) -> str:
    if isinstance(key, str):
        return str.__str__(key)
    if strict and type(key) is not int:
        raise NotCanonicalError(f"a map has a key of type {type(key).__name__}")
    return str(key)


def _simpler(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, type | GenericAlias):
        return _schema(value)
    if hasattr(type(value), "model_fields"):
        return {field: inner for field, inner in value if inner is not None}
    for base, convert in _SUBCLASSED:
        if isinstance(value, base):
            return convert(value)
    raise NotCanonicalError(f"it holds a value of type {type(value).__name__}")


@lru_cache(256)
def _schema(annotation: Any) -> Any:
    """A class in a request stands for its JSON schema."""
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(annotation).json_schema()
    except Exception:
        raise NotCanonicalError(f"{annotation} has no JSON schema") from None
