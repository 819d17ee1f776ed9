"""Row-major matrices on the GPU, each between two poisoned guard bands."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import cupy
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tiletune.cuda.launching.driver_calls import Addresses
from tiletune.model.kernels.array_types import ARRAY_TYPES

POISON_BYTE = 0xFF
_ALIGNMENT = 1024
_GUARD_BYTES = 64 * 1024
MAX_GUARD_BYTES = 16 * 1024**2


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Matrix:
    """A read past its end gives NaNs, and a write past its end shows in the guard band."""

    def __init__(
        self, rows: int, columns: int, dtype: str, stream: cupy.cuda.Stream, batch: int = 1
    ) -> None:
        self.rows, self.columns, self.dtype, self.batch = rows, columns, dtype, batch
        self.count = batch * rows * columns
        self.element_bytes = ARRAY_TYPES[dtype].bytes
        self.pitch = columns * self.element_bytes
        guard = min(MAX_GUARD_BYTES, _aligned(_GUARD_BYTES + 2 * self.pitch))
        # This bypasses CuPy's pool, which would hold on to the memory after this problem.
        self.memory = cupy.cuda.Memory(2 * guard + _aligned(batch * rows * self.pitch))
        self.address: int = self.memory.ptr + guard
        self.end = self.address + batch * rows * self.pitch
        self._stream = stream
        self.poison()

    def poison(self) -> None:
        memory = self.memory
        cupy.cuda.runtime.memsetAsync(memory.ptr, POISON_BYTE, memory.size, self._stream.ptr)

    def clear(self) -> None:
        cupy.cuda.runtime.memsetAsync(self.address, 0, self.end - self.address, self._stream.ptr)

    def read(self, start: int = 0, count: int | None = None) -> NDArray[Any]:
        """Copies elements to the host. The stream must be idle."""
        values = np.empty(self.count if count is None else count, numpy_type(self.dtype))
        address = self.address + start * self.element_bytes
        to_host = cupy.cuda.runtime.memcpyDeviceToHost
        cupy.cuda.runtime.memcpy(values.ctypes.data, address, values.nbytes, to_host)
        return values

    def write(self, values: NDArray[Any]) -> None:
        """Copies values from the host, rounded to its type."""
        raw, runtime = np.ascontiguousarray(values, numpy_type(self.dtype)), cupy.cuda.runtime
        to_device = runtime.memcpyHostToDevice
        runtime.memcpyAsync(self.address, raw.ctypes.data, raw.nbytes, to_device, self._stream.ptr)
        self._stream.synchronize()

    def copy_from(self, other: "Matrix") -> None:
        """Copies a matrix of the same shape and type, and its guard bands."""
        runtime, memory = cupy.cuda.runtime, self.memory
        on_device = runtime.memcpyDeviceToDevice
        runtime.memcpyAsync(memory.ptr, other.memory.ptr, memory.size, on_device, self._stream.ptr)

    def clone(self) -> "Matrix":
        copy = Matrix(self.rows, self.columns, self.dtype, self._stream, self.batch)
        copy.copy_from(self)
        return copy


def numpy_type(dtype: str) -> np.dtype[Any]:
    name = ARRAY_TYPES[dtype].name
    return np.dtype(getattr(ml_dtypes, name, name))


class LaunchArrays(Protocol):
    """What one launch reads and writes."""

    def inputs(self) -> Mapping[str, Matrix]:
        """Those that must not change, by the names that messages give them."""

    def outputs(self) -> Mapping[str, Matrix]: ...

    def reset(self) -> None:
        """Poisons the outputs. One that the kernel also reads gets its first values back."""

    def by_argument(self) -> Mapping[str, Matrix]:
        """The matrices, by their names among a launch's arguments."""


class Operands(NamedTuple):
    a: Matrix
    b: Matrix
    d: Matrix
    c: Matrix | None = None
    bias: Matrix | None = None
    a_scale: Matrix | None = None
    b_scale: Matrix | None = None

    def inputs(self) -> dict[str, Matrix]:
        named = {"A": self.a, "B": self.b, "C": self.c, "the bias": self.bias}
        named |= {"A's scales": self.a_scale, "B's scales": self.b_scale}
        return {name: matrix for name, matrix in named.items() if matrix}

    def outputs(self) -> dict[str, Matrix]:
        return {"D": self.d}

    def reset(self) -> None:
        self.d.poison()

    def addresses(self, workspace: int) -> Addresses:
        present = {name: matrix.address for name, matrix in self.by_argument().items()}
        return Addresses(**present, workspace=workspace)

    def by_argument(self) -> dict[str, Matrix]:
        return {name: matrix for name, matrix in self._asdict().items() if matrix}
