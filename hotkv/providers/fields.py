"""Reading JSON in which a field has several spellings and may be missing or null."""

from collections.abc import Mapping
from typing import Any

Fields = Mapping[str, Any]


def first(fields: Fields, *keys: str) -> Any:
    """The value of the first key that has one, or None."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def object_in(value: object) -> Fields:
    """The value if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}
