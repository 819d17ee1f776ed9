"""The version of an outcome names the source that was compiled, and the binary that came of it.

It reads "FINGERPRINT:BINARY_HASH". A compile error has only the fingerprint, and so has every
outcome that release 0.1.0 stored. The binary's hash covers its launch. Where configs may share a
cubin, "FINGERPRINT:CUBIN_HASH:BINARY_HASH" names that too.
"""

from dataclasses import fields
from functools import lru_cache
from typing import Any


def version_of(fingerprint: str, cubin_hash: str, binary_hash: str) -> str:
    """`cubin_hash` is empty where no other config shares the cubin."""
    return ":".join(filter(None, (fingerprint, cubin_hash, binary_hash)))


def source_of(version: str) -> str:
    return version.partition(":")[0]


def binary_of(version: str) -> str:
    """The binary's hash, or the fingerprint for a version that names no binary."""
    return version.rpartition(":")[2]


def hashes_of(version: str) -> list[str]:
    """Those of the cubin and the binary, where it names them. A wrong result sticks to each."""
    return version.split(":")[1:]


def names_binary(version: str) -> bool:
    return ":" in version


def names_cubin(version: str) -> bool:
    return len(hashes_of(version)) > 1


def versions_replaced(version: str) -> list[str]:
    """A new outcome replaces its config's last in the scope, if `binary_of` that is among these."""
    return version.split(":")


def is_of_binary(version: str, todays: str) -> bool:
    """Whether a stored version is of the same binary as one that was just compiled."""
    return binary_of(version) in versions_replaced(todays)


def without_defaults(value: object) -> str:
    """A repr that leaves out the fields at their defaults, so that a new field changes nothing."""
    if isinstance(value, tuple):
        return f"({', '.join(map(without_defaults, value))})"
    return _fields_given(value) if hasattr(value, "__dataclass_fields__") else repr(value)


# Launches share most of their arguments.
@lru_cache(maxsize=1024)
def _fields_given(value: Any) -> str:
    given = (
        f"{field.name}={without_defaults(getattr(value, field.name))}"
        for field in fields(value)
        if getattr(value, field.name) != field.default
    )
    return f"{type(value).__name__}({', '.join(given)})"
