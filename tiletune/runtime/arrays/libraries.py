"""Finds an array's library, and imports no other."""

from tiletune.model.errors import InputError
from tiletune.runtime.arrays.interface import Array, Arrays


def arrays_of(array: Array, name: str = "x") -> Arrays:
    for kind in type(array).__mro__:
        library = kind.__module__.partition(".")[0]
        if library == "torch":
            from tiletune.runtime.arrays import torch_arrays

            return torch_arrays
        if library == "cupy":
            from tiletune.runtime.arrays import cupy_arrays

            return cupy_arrays
    raise InputError(f"{name} must be a CuPy array or a PyTorch tensor, not {type(array).__name__}")
