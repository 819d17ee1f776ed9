"""The baseline: what cuBLAS, or else cuBLASLt, does with the bench's matrices."""

from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int64, c_size_t, c_void_p
from functools import partial

import cupy

from tiletune.cuda.baselines.cublas_library import (
    CUBLAS_WORKSPACE_BYTES,
    DATA_TYPES,
    CublasError,
    Library,
    alpha_and_beta,
    compute_type,
    transposes,
)
from tiletune.cuda.baselines.cublas_lt import BLOCK_SCALE_MULTIPLE, CublasLt, LtMatmul
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.matrix import Operands
from tiletune.evaluator.factors import FACTORS
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem

_DEFAULT_ALGORITHM = -1


class Cublas:
    def __init__(self, stream: cupy.cuda.Stream) -> None:
        self._stream, self._lt = stream, CublasLt()
        self._library = library = Library("cublas")
        self._handle = library.create("cublasCreate_v2")
        self._workspace = cupy.cuda.Memory(CUBLAS_WORKSPACE_BYTES)
        self._lt_workspace = cupy.cuda.Memory(CUBLAS_WORKSPACE_BYTES)
        # The stream must be set first, because that resets the workspace.
        library.call("cublasSetStream_v2", self._handle, c_void_p(stream.ptr))
        workspace = c_void_p(self._workspace.ptr), c_size_t(self._workspace.size)
        library.call("cublasSetWorkspace_v2", self._handle, *workspace)

    def calls(self, problem: Problem, rotation: Sequence[Operands]) -> list[Call]:
        """A call for each set of operands. Empty if cuBLAS cannot do the problem."""
        operation = as_dense(problem.operation)
        if operation.scales or operation.has("beta") or operation.has("bias"):
            return next(iter(self.lt_candidates(problem, rotation, 1)), [])
        return [self.bind(problem, operands) for operands in rotation]

    def lt_candidates(
        self, problem: Problem, rotation: Sequence[Operands], most: int
    ) -> list[list[Call]]:
        if as_dense(problem.operation).scales == "block" and any(
            columns % BLOCK_SCALE_MULTIPLE for _, columns in problem.scale_shapes
        ):
            return []
        matmuls = [
            LtMatmul(self._lt, problem, operands.addresses(self._lt_workspace.ptr), FACTORS)
            for operands in rotation
        ]
        candidates = []
        for candidate in matmuls[0].candidates(most):
            calls: list[Call] = [partial(m.launch, candidate, self._stream.ptr) for m in matmuls]
            # The heuristic can return an algorithm that the call then refuses.
            with suppress(CublasError):
                calls[0]()
                candidates.append(calls)
        return candidates

    def bind(self, problem: Problem, operands: Operands) -> Call:
        operation, is_batch = as_dense(problem.operation), problem.batch > 1
        b, a, d = (
            [c_void_p(x.address), DATA_TYPES[x.dtype], x.columns]
            + ([c_int64(x.rows * x.columns)] if is_batch else [])
            for x in (operands.b, operands.a, operands.d)
        )
        alpha, beta = alpha_and_beta(operation, FACTORS)
        return partial(
            self._library.call,
            "cublasGemmStridedBatchedEx" if is_batch else "cublasGemmEx",
            *(self._handle, *transposes(operation), problem.n, problem.m, problem.k),
            *(alpha, *b, *a, beta, *d, *([problem.batch] if is_batch else [])),
            *(compute_type(operation), _DEFAULT_ALGORITHM),
        )
