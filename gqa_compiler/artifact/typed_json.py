"""Turns JSON into dataclasses and checks each type, without the start-up time of pydantic."""

from __future__ import annotations

from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_field_types = cache(get_type_hints)


def restored(kind: Any, value: Any, place: str = "") -> Any:
    """Raises a ValueError that names the place of the first misfit."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        for part in parts:
            try:
                return restored(part, value, place)
            except ValueError:
                continue
    elif origin is list and isinstance(value, list):
        return [restored(parts[0], item, f"{place}[{i}]") for i, item in enumerate(value)]
    elif origin is dict and isinstance(value, dict):
        return {key: restored(parts[1], item, f"{place}[{key!r}]") for key, item in value.items()}
    elif isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return _instance(kind, value, f"{place}." if place else "")
    elif (
        type(value) is kind
        or (kind is float and type(value) is int)
        or (origin is Literal and value in parts)
    ):
        return value
    raise ValueError(f"{place} cannot be {value!r:.60}")


def _instance(kind: type, content: dict[str, Any], prefix: str) -> Any:
    """Unknown fields are passed over: later releases add some."""
    fields = {
        name: restored(field_type, content[name], prefix + name)
        for name, field_type in _field_types(kind).items()
        if name in content
    }
    try:
        return kind(**fields)
    except TypeError as error:  # a missing field
        raise ValueError(str(error)) from error
