"""The workload of a GEMM with 4-bit weights. Its reference multiplies the dequantised ones."""

import random
from collections.abc import Callable
from functools import partial
from math import prod, sqrt

from tiletune.cuda.baselines.dequantize import DequantizeLauncher
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.dense_workload import UNIT_ROUNDOFF
from tiletune.evaluator.bench.inputs.footprint import sets_to_outgrow_l2
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.inputs.workload import BenchWorkload, Case, Expected
from tiletune.model.problems.kinds.mixed_input import as_mixed_input
from tiletune.model.problems.problem import Problem

# Sums of this many weights, of up to 30 each, nearly all stay within ±256, where bf16 holds every
# integer.
_SPARSE_TERMS = 64
# No format's random weights have a larger root mean square.
_WEIGHT_SPREAD = 2.5
_WGMMA_K = 16

Fill = Callable[[Matrix, int], None]


class MixedWorkload(BenchWorkload):
    rotation: list[Operands]

    def __init__(
        self, harness: Harness, problem: Problem, l2_bytes: int, seed: int, contract: None = None
    ) -> None:
        self.problem, self.bytes, self._harness = problem, problem.bytes, harness
        self._operation = operation = as_mixed_input(problem.operation)
        self._dense = problem.doing(operation.dequantized)
        self._dequantize = DequantizeLauncher(
            harness.gate_kernels, operation, (problem.n, problem.k)
        )
        # One serves every case and every call of the baseline, as a caching allocator's would.
        self._weights = harness.matrix(problem.n, problem.k, operation.dtype)

        # Every set holds the same values, so one reference serves them all.
        self.rotation = [
            self._operands(f"random {seed}", harness.fill_normal, is_exact=False)
            for _ in range(sets_to_outgrow_l2(self.bytes, l2_bytes))
        ]
        # The MMA truncates after each instruction, and the sums reach about 8 times their spread.
        largest_sum = 8 * _WEIGHT_SPREAD * sqrt(problem.k)
        sum_error = (problem.k / _WGMMA_K + 16) * 2.0**-23 * largest_sum
        tolerance = UNIT_ROUNDOFF[operation.dtype], sum_error
        self.random_case = self._case("random", self.rotation[0], "f64", tolerance)

        # With scales that are powers of two, f32 sums these exactly.
        dense = partial(harness.fill_integers, limit=3, density=6 / 7)
        sparse = partial(harness.fill_integers, limit=1, density=min(1, _SPARSE_TERMS / problem.k))
        self.cases = [
            self._case("integer", self._operands(f"dense {seed}", dense), "f32"),
            self._case("sparse integer", self._operands(f"sparse {seed}", sparse), "f32"),
            self.random_case,
        ]

    def baseline_calls(self) -> list[Call]:
        dense = [each._replace(b=self._weights) for each in self.rotation]
        gemms = self._harness.cublas.calls(self._dense, dense)

        def both(packed: Matrix, gemm: Call) -> None:
            self._write_weights(packed)
            gemm()

        pairs = zip(self.rotation, gemms, strict=False)
        return [partial(both, operands.b, gemm) for operands, gemm in pairs]

    def _write_weights(self, packed: Matrix) -> None:
        self._dequantize.launch(packed.address, self._weights.address, self._harness.stream.ptr)

    def _operands(self, seed: str, fill: Fill, is_exact: bool = True) -> Operands:
        harness, (m, n, k), operation = self._harness, self.problem.extents, self._operation
        seeds, (*blocks, block_bytes) = random.Random(seed), operation.layout.shape(n, k)
        operands = Operands(
            a=harness.matrix(m, k, operation.dtype),
            b=harness.matrix(prod(blocks), block_bytes, "u8"),
            d=harness.matrix(m, n, operation.dtype),
            bias=harness.matrix(1, n, operation.dtype) if operation.has("bias") else None,
        )
        harness.fill_packed(operands.b, operation, seeds.getrandbits(64), is_exact)
        for matrix in filter(None, (operands.a, operands.bias)):
            fill(matrix, seeds.getrandbits(64))
        return operands

    def _case(
        self, name: str, operands: Operands, sum_dtype: str, tolerance: tuple[float, float] = (0, 0)
    ) -> Case:
        harness = self._harness
        self._write_weights(operands.b)
        reference = harness.multiply(self._dense, operands._replace(b=self._weights), sum_dtype)
        harness.apply_epilogue(reference, 1, 0, None, operands.bias)
        checksums = {name: harness.checksum(matrix) for name, matrix in operands.inputs().items()}
        return Case(name, operands, {"D": Expected(reference, *tolerance)}, checksums)
