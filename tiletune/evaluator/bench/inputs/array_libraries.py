"""Passes matrices to and from a user's functions, as arrays of NumPy, CuPy or PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.model.kernels.array_types import ARRAY_TYPES


@contextmanager
def running_on(library: str, stream: cupy.cuda.Stream) -> Iterator[None]:
    if library == "torch":
        from tiletune.cuda.baselines import torch_tensors

        with torch_tensors.on_stream(stream.ptr):
            yield
    elif library == "cupy":
        with stream:
            yield
    else:
        yield


def to_array(matrix: Matrix, shape: tuple[int, ...], library: str, stream: cupy.cuda.Stream) -> Any:
    """A copy. Floating-point values are widened: to f64 for NumPy, and to f32 on the GPU."""
    is_integer = ARRAY_TYPES[matrix.dtype].is_integer
    if library == "torch":
        from tiletune.cuda.baselines import torch_tensors

        tensor = torch_tensors.tensor_at(matrix.address, matrix.dtype, shape)
        return tensor.clone() if is_integer or matrix.element_bytes == 4 else tensor.float()
    stream.synchronize()
    values = matrix.read().reshape(shape)
    if library == "cupy":
        return cupy.asarray(values if is_integer else values.astype(np.float32))
    return values if is_integer else values.astype(np.float64)


def store(array: Any, matrix: Matrix) -> None:
    """Writes an array of any of the three libraries into a matrix of as many elements."""
    if _is_tensor(array) and array.is_cuda:
        from tiletune.cuda.baselines import torch_tensors

        torch_tensors.tensor_at(matrix.address, matrix.dtype, array.shape).copy_(array.detach())
    elif _is_tensor(array):
        matrix.write((array.float() if array.is_floating_point() else array).detach().numpy())
    else:
        matrix.write(array.get() if isinstance(array, cupy.ndarray) else array)


def mean_magnitude(array: Any) -> float:
    return float(abs(array.float() if _is_tensor(array) else array).mean())


def _is_tensor(array: Any) -> bool:
    return hasattr(array, "is_cuda")
