"""Changed copies of frozen values."""

from typing import Any, TypeVar

Value = TypeVar("Value")


def changed(value: Value, changes: dict[str, Any]) -> Value:
    """As dataclasses.replace, in a tenth of the time. It keeps cached properties, and runs no __init__."""
    fields = vars(value) | changes
    if len(fields) != len(vars(value)):
        raise TypeError(f"{type(value).__name__} has no {', '.join(changes.keys() - vars(value).keys())}")
    copy = object.__new__(type(value))
    object.__setattr__(copy, "__dict__", fields)
    return copy
