"""`Arrays`, for CuPy."""

import os
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import cupy
import ml_dtypes
import numpy as np

from tiletune.runtime.arrays.interface import DTYPE_NAMES, DTYPES, Array, View

KNOWS_GRAPHS = False
TYPE: type = cupy.ndarray

_ACTIVATIONS = {
    "swiglu": "x / (1 + exp(-x))",
    "geglu": "x / 2 * erfc(x * Real(-0.7071067811865476))",
    "geglu_tanh": "x / (1 + exp(Real(-1.5957691216057308) * x * (1 + Real(0.044715) * x * x)))",
}

# CuPy's memory pool does not know about CUDA graphs, and would reuse memory that a graph holds.
_used_by_graphs: list[Array] = []


def signature(array: Array) -> Hashable:
    return array.shape, array.strides, array.dtype, array.data.device_id


def view(array: Array) -> View:
    strides, name = tuple(step // array.itemsize for step in array.strides), array.dtype.name
    return View(array.shape, strides, DTYPES.get(name, name), array.data.device_id)


def address(array: Array) -> int:
    return array.data.ptr  # type: ignore[no-any-return]


def stream(device: int) -> int:
    return cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]


def dtype(name: str) -> Any:
    theirs = DTYPE_NAMES.get(name, name)
    return np.dtype(getattr(ml_dtypes, theirs, theirs))


def empty(like: Array, shape: Sequence[int], dtype: Any) -> Array:
    with like.device:
        return cupy.empty(shape, dtype)


def scratch(like: Array, shape: Sequence[int], dtype: Any) -> Array:
    array = empty(like, shape, dtype)
    if cupy.cuda.get_current_stream(like.data.device_id).is_capturing():
        _used_by_graphs.append(array)
    return array


def multiply(x: Array, w: Array, bias: Array, out: Array) -> Array:
    product = cupy.matmul(x, w.T, out=out)
    return product if bias is None else cupy.add(product, bias, out=product)


def apply_gate(product: Array, gate: str, out: Array) -> None:
    width, real = out.shape[-1], "double" if out.dtype == np.float64 else "float"
    with out.device:
        _gate_kernel(gate, real)(product[..., :width], product[..., width:], out)


@cache
def _gate_kernel(gate: str, real: str) -> Any:
    """One kernel, since the temporaries of several would not be safe in a graph."""
    code = f"using Real = {real}; const Real x = Real(gate); d = T({_ACTIVATIONS[gate]} * Real(up))"
    return cupy.ElementwiseKernel("T gate, T up", "T d", code, f"tiletune_{gate}")


def allows_tf32() -> bool:
    return os.environ.get("CUPY_TF32", "0") not in ("", "0")


def note_change(out: Array) -> None:
    pass


def reserved_bytes(like: Array) -> int:
    return int(cupy.get_default_memory_pool().total_bytes())


def wants_gradient(*given: Array) -> bool:
    return False


def is_traced(x: Array, w: Array, out: Array, *others: Array) -> bool:
    return False
