"""What `matmul` needs of an array library."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

Array = Any

# Our name for each type name that PyTorch and NumPy share.
DTYPES = {"bfloat16": "bf16", "float16": "f16", "float8_e4m3fn": "e4m3", "float32": "f32"}
DTYPE_NAMES = {ours: theirs for theirs, ours in DTYPES.items()}


class View(NamedTuple):
    shape: tuple[int, ...]
    # In elements.
    strides: tuple[int, ...]
    # One of ours, or else the library's own name for it.
    dtype: str
    # None for memory that is not a GPU's.
    device: int | None

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major and contiguous."""
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != expected:
                return False
            expected *= extent
        return True

    @property
    def is_transposed(self) -> bool:
        flipped = self._replace(shape=self.shape[::-1], strides=self.strides[::-1])
        return len(self.shape) == 2 and flipped.is_dense


class Arrays(Protocol):
    """What a library's module provides. New arrays are made on the GPU of `like`."""

    # Whether a CUDA graph can capture its `multiply`, and its allocator knows about graphs.
    KNOWS_GRAPHS: bool
    TYPE: type

    def signature(self, array: Array) -> Hashable:
        """A cache key for everything that `view` depends on. It is much quicker to compute."""

    def view(self, array: Array) -> View: ...

    def address(self, array: Array) -> int: ...

    def stream(self, device: int) -> int: ...

    def dtype(self, name: str) -> Any: ...

    def empty(self, like: Array, shape: Sequence[int], dtype: Any) -> Array:
        """Allocates an array that is returned to the caller."""

    def scratch(self, like: Array, shape: Sequence[int], dtype: Any) -> Array:
        """Allocates a temporary array that stays valid for a graph that is being captured."""

    def multiply(self, x: Array, w: Array, bias: Array, out: Array) -> Array: ...

    def apply_gate(self, product: Array, gate: str, out: Array) -> None:
        """Writes act(gate) * up, from the two halves of the product's last axis."""

    def allows_tf32(self) -> bool: ...

    def note_change(self, out: Array) -> None:
        """Tells autograd that the array was written in place."""

    def reserved_bytes(self, like: Array) -> int:
        """The bytes that the library's allocator holds, in use or not."""

    def wants_gradient(self, *given: Array) -> bool: ...

    def is_traced(self, x: Array, w: Array, out: Array, *others: Array) -> bool:
        """Whether a compiler, autograd, autocast or a tensor subclass must see the call."""
