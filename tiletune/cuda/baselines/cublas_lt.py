"""cuBLASLt: the baseline for FP8, C and a bias, and what `matmul` falls back on."""

import ctypes
import weakref
from collections.abc import Mapping
from ctypes import byref, c_int, c_int8, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from typing import Any

from tiletune.cuda.baselines.cublas_library import (
    CUBLAS_WORKSPACE_BYTES,
    DATA_TYPES,
    CublasError,
    Library,
    alpha_and_beta,
    compute_type,
    transposes,
)
from tiletune.cuda.launching.driver_calls import Addresses
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem

# Each row of block scales must start on 16 bytes.
BLOCK_SCALE_MULTIPLE = 4

# Attributes, from cublasLt.h. Fast FP8 accumulation is off unless it is asked for.
_TRANSPOSE_FIRST, _TRANSPOSE_SECOND, _EPILOGUE, _FAST_ACCUM = 3, 4, 7, 25
_POINTERS = {"bias": 8, "b_scale": 17, "a_scale": 18}
_FIRST_SCALE_MODE, _SECOND_SCALE_MODE = 31, 32
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE_BYTES = 1
_ALIGNMENTS = (5, 6, 7, 8)
_EPILOGUE_BIAS = 4
# The scale modes of B and of A.
_SCALE_MODES = {"tensor": (0, 0), "row": (3, 3), "block": (5, 4)}

# A cublasLtMatmulHeuristicResult_t, which starts with the algorithm.
Candidate = c_uint64 * 12


class CublasLt:
    """A handle, for the current device."""

    def __init__(self) -> None:
        self.library = Library("cublasLt")
        self._as_parameter_ = self.library.create("cublasLtCreate")


class _Descriptor:
    def __init__(self, library: Library, kind: str, *arguments: object) -> None:
        self._set = partial(library.call, f"cublasLt{kind}SetAttribute")
        self._as_parameter_ = handle = library.create(f"cublasLt{kind}Create", *arguments)
        weakref.finalize(self, library.call, f"cublasLt{kind}Destroy", handle)

    def set(self, attribute: int, value: Any) -> None:
        self._set(self, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


class LtMatmul:
    """The cuBLASLt descriptors of one problem. It is not thread-safe."""

    def __init__(
        self, handle: CublasLt, problem: Problem, addresses: Addresses, factors: Mapping[str, float]
    ) -> None:
        self._handle, self._library, operation = handle, handle.library, as_dense(problem.operation)
        self._factors = alpha_and_beta(operation, factors)
        self._layouts = [self._layout(problem, operand) for operand in "bad"]
        self._matmul = matmul = _Descriptor(
            self._library, "MatmulDesc", compute_type(operation), DATA_TYPES["f32"]
        )
        first, second = transposes(operation)
        matmul.set(_TRANSPOSE_FIRST, c_int(first))
        matmul.set(_TRANSPOSE_SECOND, c_int(second))
        if operation.has("bias"):
            matmul.set(_EPILOGUE, c_int(_EPILOGUE_BIAS))
        if operation.has("fast_accum"):
            matmul.set(_FAST_ACCUM, c_int8(1))
        if operation.scales:
            matmul.set(_FIRST_SCALE_MODE, c_int(_SCALE_MODES[operation.scales][0]))
            matmul.set(_SECOND_SCALE_MODE, c_int(_SCALE_MODES[operation.scales][1]))
        self.set_addresses(addresses)

    def set_addresses(self, addresses: tuple[int, ...]) -> None:
        self._addresses = Addresses(*addresses)
        for name, attribute in _POINTERS.items():
            if address := getattr(self._addresses, name):
                self._matmul.set(attribute, c_void_p(address))

    def candidates(self, most: int, alignment: int = 256) -> list[Any]:
        """The heuristic's algorithms, best first. Empty if cuBLASLt cannot do the problem."""
        preference = _Descriptor(self._library, "MatmulPreference")
        preference.set(_MAX_WORKSPACE_BYTES, c_uint64(CUBLAS_WORKSPACE_BYTES))
        for attribute in _ALIGNMENTS:
            preference.set(attribute, c_uint32(alignment))
        found, count, (b, a, d) = (Candidate * most)(), c_int(), self._layouts
        try:
            self._library.call(
                "cublasLtMatmulAlgoGetHeuristic",
                *(self._handle, self._matmul, b, a, d, d),
                *(preference, most, found, byref(count)),
            )
        except CublasError:
            return []
        return list(found[: count.value])

    def launch(self, candidate: Any, stream: int) -> None:
        at, (alpha, beta), (b, a, d) = self._addresses, self._factors, self._layouts
        self._library.call(
            "cublasLtMatmul",
            *(self._handle, self._matmul, alpha, c_void_p(at.b), b, c_void_p(at.a), a),
            *(beta, c_void_p(at.c or at.d), d, c_void_p(at.d), d, candidate),
            *(c_void_p(at.workspace), c_size_t(CUBLAS_WORKSPACE_BYTES), c_void_p(stream)),
        )

    def _layout(self, problem: Problem, operand: str) -> _Descriptor:
        rows, columns, dtype = problem.stored(operand)
        extents = c_uint64(columns), c_uint64(rows), c_int64(columns)
        layout = _Descriptor(self._library, "MatrixLayout", DATA_TYPES[dtype], *extents)
        layout.set(_BATCH_COUNT, c_int(problem.batch))
        layout.set(_BATCH_STRIDE, c_int64(rows * columns))
        return layout
