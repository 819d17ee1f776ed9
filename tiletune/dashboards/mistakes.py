"""Mistakes in a request, each with the field that holds it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tiletune.db.engine.database import UnusableDatabaseError
from tiletune.model.errors import InputError
from tiletune.model.problems.kinds import all_options

_FIELDS = {
    "shape",
    "kernel",
    "gpu",
    "tokens",
    "tensor_parallel",
    "expert_parallel",
    "unfused",
    "fuse_gate",
    *all_options(),
}


class FieldError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def without_flags(message: str) -> str:
    """The library names the command line's flags. A request has fields of the same names."""

    def as_field(match: re.Match[str]) -> str:
        name = (match[1] or "").replace("-", "_")
        return name if name in _FIELDS else match[0]

    # Flags stay in a quoted command, and before FILE, where they are those of `tiletune serve`.
    return re.sub(r"`[^`]*`|(?<!\S)--([a-z-]++)(?! FILE)", as_field, message)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Lays bad input to this field, unless it has been laid to another."""
    try:
        yield
    except (FieldError, UnusableDatabaseError):
        raise
    except InputError as error:
        raise FieldError(field, str(error)) from None


def message_of(error: Mapping[str, Any]) -> str:
    """One of Pydantic's errors, without its preamble."""
    if error["type"] == "int_parsing":
        return f"give a whole number, not {error['input']!r:.60}"
    return str(error["msg"]).removeprefix("Value error, ")
