"""What cuBLAS and cuBLASLt calls share. CuPy has no cuBLASLt, and will not capture cuBLAS.

Both are column-major, so they compute Dᵀ = B · Aᵀ: their first operand is our B.
"""

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_float, c_void_p

from cuda.pathfinder import load_nvidia_dynamic_lib

from tiletune.model.errors import TiletuneError
from tiletune.model.problems.kinds.dense import Dense

CUBLAS_WORKSPACE_BYTES = 32 * 1024**2
DATA_TYPES = {"f32": 0, "tf32": 0, "f16": 2, "bf16": 14, "e4m3": 28}
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 68, 77


class CublasError(TiletuneError):
    pass


class Library:
    def __init__(self, name: str) -> None:
        try:
            self._library = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
        except (OSError, RuntimeError) as error:
            raise CublasError(f"lib{name} cannot be loaded: install nvidia-cublas 13") from error

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise CublasError(f"{function} failed with cuBLAS status {status}")

    def create(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle


def compute_type(operation: Dense) -> int:
    return _COMPUTE_32F_FAST_TF32 if operation.dtype == "tf32" else _COMPUTE_32F


def transposes(operation: Dense) -> tuple[int, int]:
    """cublasOperation_t for B, then A."""
    return int(operation.b_major == "k"), int(operation.a_major != "k")


def alpha_and_beta(operation: Dense, factors: Mapping[str, float]) -> tuple[object, object]:
    alpha = factors["alpha"] if operation.has("alpha") else 1
    beta = factors["beta"] if operation.has("beta") else 0
    return byref(c_float(alpha)), byref(c_float(beta))
