"""cuBLASLt: the baseline for FP8, C and a bias, and the source of NVIDIA's other candidates."""

import ctypes
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import partial
from typing import Any

import cupy

from tiletune.evaluator.gpu.cublas import (
    DATA_TYPES,
    CublasError,
    Library,
    compute_type,
    factors,
    transposes,
)
from tiletune.evaluator.gpu.footprint import CUBLAS_WORKSPACE_BYTES
from tiletune.evaluator.gpu.launcher import Call
from tiletune.evaluator.gpu.matrix import Matrix, Operands
from tiletune.model.problem import Problem

# Attributes, from cublasLt.h. Fast FP8 accumulation is off unless it is asked for.
_TRANSPOSE_FIRST, _TRANSPOSE_SECOND, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_FIRST_SCALE_POINTER, _SECOND_SCALE_POINTER = 17, 18
_FIRST_SCALE_MODE, _SECOND_SCALE_MODE = 31, 32
# Of B, then A.
_SCALE_MODES = {"tensor": (0, 0), "row": (3, 3), "block": (5, 4)}
# It wants each row of block scales to start on 16 bytes.
BLOCK_SCALES_IN_A_LOAD = 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE_BYTES = 1
_EPILOGUE_BIAS = 4

# A cublasLtMatmulHeuristicResult_t, which starts with the algorithm.
Candidate = c_uint64 * 12


class _Descriptor:
    def __init__(self, library: Library, kind: str, *arguments: object) -> None:
        self._set = partial(library.call, f"cublasLt{kind}SetAttribute")
        self._as_parameter_ = handle = library.create(f"cublasLt{kind}Create", *arguments)
        weakref.finalize(self, library.call, f"cublasLt{kind}Destroy", handle)

    def set(self, attribute: int, value: Any) -> None:
        self._set(self, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


class CublasLt:
    def __init__(self, stream: cupy.cuda.Stream) -> None:
        self._library = Library("cublasLt")
        self._handle = self._library.create("cublasLtCreate")
        self._workspace = cupy.cuda.Memory(CUBLAS_WORKSPACE_BYTES)
        self._stream = c_void_p(stream.ptr)

    def candidates(self, problem: Problem, operands: Operands, most: int) -> list[Any]:
        """Its heuristic's choices, best first. None, if it cannot do the problem."""
        if problem.operation.scales == "block" and any(
            columns % BLOCK_SCALES_IN_A_LOAD for _, columns in problem.scale_shapes
        ):
            return []
        preference = _Descriptor(self._library, "MatmulPreference")
        preference.set(_MAX_WORKSPACE_BYTES, c_uint64(self._workspace.size))
        found, count = (Candidate * most)(), c_int()
        try:
            self._library.call(
                "cublasLtMatmulAlgoGetHeuristic",
                *(self._handle, self._matmul(problem, operands)),
                *map(self._layout, (operands.b, operands.a, operands.d, operands.d)),
                *(preference, most, found, byref(count)),
            )
        except CublasError:
            return []
        return list(found[: count.value])

    def bind(self, problem: Problem, operands: Operands, candidate: Any) -> Call:
        b, a, c, d = (
            (c_void_p(matrix.address), self._layout(matrix))
            for matrix in (operands.b, operands.a, operands.c or operands.d, operands.d)
        )
        alpha, beta = factors(problem.operation)
        return partial(
            self._library.call,
            "cublasLtMatmul",
            *(
                self._handle,
                self._matmul(problem, operands),
                alpha,
                *b,
                *a,
                beta,
                *c,
                *d,
                candidate,
            ),
            *(c_void_p(self._workspace.ptr), c_size_t(self._workspace.size), self._stream),
        )

    def _matmul(self, problem: Problem, operands: Operands) -> _Descriptor:
        operation = problem.operation
        matmul = _Descriptor(
            self._library, "MatmulDesc", compute_type(operation), DATA_TYPES["f32"]
        )
        first, second = transposes(operation)
        matmul.set(_TRANSPOSE_FIRST, c_int(first))
        matmul.set(_TRANSPOSE_SECOND, c_int(second))
        if operands.bias:
            matmul.set(_EPILOGUE, c_int(_EPILOGUE_BIAS))
            matmul.set(_BIAS_POINTER, c_void_p(operands.bias.address))
        if operation.scales and operands.a_scale and operands.b_scale:
            matmul.set(_FIRST_SCALE_MODE, c_int(_SCALE_MODES[operation.scales][0]))
            matmul.set(_SECOND_SCALE_MODE, c_int(_SCALE_MODES[operation.scales][1]))
            matmul.set(_FIRST_SCALE_POINTER, c_void_p(operands.b_scale.address))
            matmul.set(_SECOND_SCALE_POINTER, c_void_p(operands.a_scale.address))
        return matmul

    def _layout(self, matrix: Matrix) -> _Descriptor:
        extents = c_uint64(matrix.columns), c_uint64(matrix.rows), c_int64(matrix.columns)
        layout = _Descriptor(self._library, "MatrixLayout", DATA_TYPES[matrix.dtype], *extents)
        layout.set(_BATCH_COUNT, c_int(matrix.batch))
        layout.set(_BATCH_STRIDE, c_int64(matrix.rows * matrix.columns))
        return layout
