"""Launches gate.cu, which follows a plain product in the baseline and in `matmul`'s fallback."""

import ctypes
from importlib.resources import files

from cuda.bindings import driver

from tiletune.cuda.launching.driver_calls import LoadedBinary, checked
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem

_THREADS = 256
_VECTOR_BYTES, _VECTOR_ELEMENTS = 16, 8


def gate_source() -> str:
    """The gate's kernels, and with them the fallback's other one."""
    folder = files(__package__)
    return "".join((folder / name).read_text("utf-8") for name in ("gate.cu", "dequantize.cu"))


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("product", ctypes.c_uint64),
        ("out", ctypes.c_uint64),
        ("rows", ctypes.c_uint64),
        ("width", ctypes.c_uint32),
        ("is_vectorised", ctypes.c_uint32),
    )


class GateKernels(LoadedBinary):
    """The binary of gate.cu. Its kernels launch in any context."""

    def function(self, entry: str) -> driver.CUfunction:
        return driver.CUfunction(int(self.load_kernel(entry)))


class GateLauncher:
    """The gate of one problem. It is not thread-safe."""

    def __init__(self, kernels: GateKernels, problem: Problem) -> None:
        operation = as_dense(problem.operation)
        self._kernels = kernels
        self._function = kernels.function(f"{operation.gate}_{operation.out_dtype}")
        rows, width = problem.batch * problem.m, problem.n // 2
        self._count, self._has_whole_vectors = rows * width, width % _VECTOR_ELEMENTS == 0
        self._arguments = _Arguments(rows=rows, width=width)
        start = ctypes.addressof(self._arguments)
        offsets = [getattr(_Arguments, field[0]).offset for field in _Arguments._fields_]
        self._table = (ctypes.c_uint64 * len(offsets))(*(start + each for each in offsets))

    def launch(self, product: int, out: int, stream: int) -> None:
        """`product` and `out` are the addresses of contiguous matrices."""
        arguments = self._arguments
        is_vectorised = self._has_whole_vectors and (product | out) % _VECTOR_BYTES == 0
        arguments.product, arguments.out, arguments.is_vectorised = product, out, is_vectorised
        threads = self._count // _VECTOR_ELEMENTS if is_vectorised else self._count
        checked(
            driver.cuLaunchKernel(
                self._function,
                *(-(-threads // _THREADS), 1, 1, _THREADS, 1, 1),
                *(0, driver.CUstream(stream), ctypes.addressof(self._table), 0),
            )
        )
