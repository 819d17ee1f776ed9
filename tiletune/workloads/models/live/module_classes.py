"""Tells a module's class, which `patch` may have replaced with a subclass."""

from typing import Any


def original_class(module: Any) -> type:
    """Its class before `patch`, which marks its own. A subclass of one of those is not marked."""
    return vars(type(module)).get("STANDS_FOR", type(module))  # type: ignore[no-any-return]


def class_path(module: Any) -> str:
    kind = original_class(module)
    return f"{kind.__module__}.{kind.__name__}"
