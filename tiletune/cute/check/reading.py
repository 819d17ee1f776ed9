"""Reads a field for one operand or for both, and joins what several fields say of one thing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tiletune.cute.rules.rule import OPERANDS, of_operand
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.description import PerOperand

Reader = Callable[[object], Any]

PER_OPERAND_FIELDS = (
    "swizzle",
    "smem_atom",
    "copy_bits",
    "copy_threads",
    "copy_values",
    "smem_copy_atom",
)


def by_known_name(what: str, given: Mapping[str, object], known: Iterable[str]) -> dict[str, Any]:
    named: dict[str, object] = {}
    for spelling, value in given.items():
        name = one_of(what, str(spelling)[:60].replace("-", "_"), known)
        if name in named:
            raise InputError(f"{name} is given twice")
        named[name] = value
    return {name: value for name, value in named.items() if value is not None}


def read_field(field: str, value: object, reader: Reader) -> Any:
    if field in PER_OPERAND_FIELDS and isinstance(value, Mapping):
        sides = by_known_name(f"operand of {field}", value, PerOperand._fields)
        return PerOperand(
            **{x: read_field(f"{field}.{x}", own, reader) for x, own in sides.items()}
        )
    try:
        return reader(value)
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def for_operands(a: Any, b: Any) -> Any:
    return a if a == b else PerOperand(a, b)


def each_operand(function: Callable[..., Any], *fields: Any) -> Any:
    """Applies the function to A's values of the fields, and to B's."""
    return for_operands(*(function(*(of_operand(x, field) for field in fields)) for x in OPERANDS))


def plain(value: object) -> object:
    """The value as TOML and JSON hold it."""
    if isinstance(value, PerOperand):
        return {side: plain(own) for side, own in value._asdict().items() if own is not None}
    return list(value) if isinstance(value, tuple) else value


def add_implied(read: dict[str, Any], field: str, implied: Any, source: str) -> None:
    """Adds what another field's pasted text says of this one. The two must agree."""

    def agreed(given: Any, pasted: Any) -> Any:
        if given is not None and pasted is not None and given != pasted:
            raise InputError(f"{field}: {plain(given)} is not the {plain(pasted)} in {source}")
        return pasted if given is None else given

    read[field] = each_operand(agreed, read.get(field), implied)
