"""cuBLAS, the baseline. It is called directly, because CuPy refuses it during graph capture.

cuBLAS is column-major, so it is asked for Dᵀ = B · Aᵀ: its first operand is our B.
"""

import ctypes
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import partial

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from tiletune.evaluator.gpu.footprint import CUBLAS_WORKSPACE_BYTES
from tiletune.evaluator.gpu.launcher import Call
from tiletune.evaluator.gpu.matrix import FACTORS, Operands
from tiletune.model.operation import Operation
from tiletune.model.problem import Problem

DATA_TYPES = {"f32": 0, "tf32": 0, "f16": 2, "bf16": 14, "e4m3": 28}
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 68, 77
_DEFAULT_ALGORITHM = -1


class CublasError(RuntimeError):
    pass


class Library:
    def __init__(self, name: str) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise CublasError(f"{function} failed with cuBLAS status {status}")

    def create(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle


def compute_type(operation: Operation) -> int:
    return _COMPUTE_32F_FAST_TF32 if operation.dtype == "tf32" else _COMPUTE_32F


def transposes(operation: Operation) -> tuple[int, int]:
    """cublasOperation_t for B, then A."""
    return int(operation.b_major == "k"), int(operation.a_major != "k")


def factors(operation: Operation) -> tuple[object, object]:
    alpha = FACTORS["alpha"] if operation.has("alpha") else 1
    beta = FACTORS["beta"] if operation.has("beta") else 0
    return byref(c_float(alpha)), byref(c_float(beta))


class Cublas:
    def __init__(self, stream: cupy.cuda.Stream) -> None:
        self._library = library = Library("cublas")
        self._handle = library.create("cublasCreate_v2")
        self._workspace = cupy.cuda.Memory(CUBLAS_WORKSPACE_BYTES)
        # In this order: setting the stream forgets the workspace.
        library.call("cublasSetStream_v2", self._handle, c_void_p(stream.ptr))
        workspace = c_void_p(self._workspace.ptr), c_size_t(self._workspace.size)
        library.call("cublasSetWorkspace_v2", self._handle, *workspace)

    @staticmethod
    def can_do(operation: Operation) -> bool:
        """The others take cuBLASLt."""
        return not (operation.scales or operation.has("beta") or operation.has("bias"))

    def bind(self, problem: Problem, operands: Operands) -> Call:
        operation, is_batch = problem.operation, problem.batch > 1
        b, a, d = (
            [c_void_p(x.address), DATA_TYPES[x.dtype], x.columns]
            + [c_int64(x.rows * x.columns)] * is_batch
            for x in (operands.b, operands.a, operands.d)
        )
        alpha, beta = factors(operation)
        return partial(
            self._library.call,
            "cublasGemmStridedBatchedEx" if is_batch else "cublasGemmEx",
            *(self._handle, *transposes(operation), problem.n, problem.m, problem.k),
            *(alpha, *b, *a, beta, *d, *[problem.batch] * is_batch),
            *(compute_type(operation), _DEFAULT_ALGORITHM),
        )
