"""What a CuTe DSL launcher did, as plain values that a GPU worker can repeat."""

from typing import NamedTuple

# The prefix of every symbol in a compiled function's library.
PREFIX = "tiletune"
# Recordings are cached, so raise this with any change to the classes below.
FORMAT = "1"


class Address(NamedTuple):
    # An operand, or "workspace".
    array: str
    offset: int


class Argument(NamedTuple):
    data: bytes
    # What its first eight bytes must hold, if it is a pointer or a tensor.
    address: Address | None = None


class HostCall(NamedTuple):
    """A call of a compiled `@cute.jit` function, which launches its kernels."""

    # A shared library that needs only the CUDA runtime.
    library: bytes
    function: str
    arguments: tuple[Argument, ...]


class Clearing(NamedTuple):
    address: Address
    bytes: int


class RecordedCalls(NamedTuple):
    steps: tuple[HostCall | Clearing, ...]
    # The kernel file's own workspace, and after it the launcher's temporary tensors.
    workspace_bytes: int
