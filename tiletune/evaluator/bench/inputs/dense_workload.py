"""The workload of a dense GEMM: exact integer cases, a reference on the GPU, and cuBLAS."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from math import log2, prod, sqrt

from tiletune.cuda.baselines.cublas_library import CublasError
from tiletune.cuda.baselines.gate import GateLauncher
from tiletune.cute.hardware.mma_atoms import WGMMA_K_BYTES
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.footprint import sets_to_outgrow_l2
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.inputs.workload import BenchWorkload, Case, Expected
from tiletune.evaluator.factors import FACTORS, SCALES
from tiletune.model.kernels.user_kernel import GemmContract
from tiletune.model.problems.kinds.dense import GATE_TERMS, as_dense
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import Problem

UNIT_ROUNDOFF = {"bf16": 2.0**-8, "f16": 2.0**-11, "f32": 2.0**-22}
# Sums of this many terms of ±1 stay within ±256, where bf16 holds every integer.
_SPARSE_TERMS = 1024
# A row's or a block's scale is ±1 or ±2, which keeps the integer passes exact.
_LARGEST_SCALE = 2
# The mean square of the dense integer inputs.
_INTEGER_VARIANCE = 4
# Gates are scaled to about this standard deviation. Far from zero every activation is ReLU, half of
# the output is zero whatever the kernel sums, and the other half overflows f16.
_GATE_SPREAD = 2

Fill = Callable[[Matrix, int], None]


class DenseWorkload(BenchWorkload):
    rotation: list[Operands]

    def __init__(
        self,
        harness: Harness,
        problem: Problem,
        l2_bytes: int,
        seed: int,
        contract: GemmContract | None = None,
    ) -> None:
        self.problem = problem
        self.bytes = problem.bytes
        self._contract = contract = contract or GemmContract()
        self._harness = harness
        self._operation = operation = as_dense(problem.operation)
        self._alpha = FACTORS["alpha"] if operation.has("alpha") else 1.0
        scales = {None: (), "tensor": SCALES}.get(operation.scales, (_LARGEST_SCALE,) * 2)
        self._scale = abs(self._alpha) * prod(scales)

        # Every set holds the same values, so one reference serves them all.
        unit = self._unit(problem.k)
        self.rotation = [
            self._operands(f"random {seed}", harness.fill_normal, harness.fill_normal, unit)
            for _ in range(sets_to_outgrow_l2(self.bytes, l2_bytes))
        ]
        derived = UNIT_ROUNDOFF[operation.out_dtype], unit * self._scale * self._sum_error()
        tolerance = contract.tolerance or derived
        self.random_case = self._case("random", self.rotation[0], "f64", tolerance)

        # f32 sums small integers exactly. Rounding to D's type can hide an error of one in a
        # large sum, so the sparse case keeps every sum small.
        dense = partial(harness.fill_integers, limit=3, density=6 / 7)
        signs = partial(harness.fill_integers, limit=1, density=1.0)
        sparse = partial(signs, density=min(1.0, _SPARSE_TERMS / problem.k))
        unit = self._unit(min(problem.k, _SPARSE_TERMS))
        few = self._operands(f"sparse {seed}", signs, sparse, unit)
        self.cases = [
            self._case("sparse integer", few, "f32"),
            self.random_case,
        ]
        # f16 holds integers only up to 2048, and the FP8 MMA's accumulator not many more.
        if contract.accumulator == "f32" and not operation.has("fast_accum"):
            unit = self._unit(problem.k * _INTEGER_VARIANCE**2)
            integers = self._operands(f"dense {seed}", dense, dense, unit)
            self.cases.insert(0, self._case("integer", integers, "f32"))

    def baseline_calls(self) -> list[Call]:
        if self._operation.gate:
            return self._unfused_calls()
        row_major = [self._row_major(operands) for operands in self.rotation]
        calls = self._harness.cublas.calls(row_major[0][0], [each for _, each in row_major])
        if calls and self._operation.kernel:
            try:
                calls[0]()
            except CublasError:
                # A kernel file may name any pair of types, and cuBLAS has only some.
                return []
        return calls

    @cached_property
    def _product(self) -> Matrix:
        """One serves every set of operands, as a caching allocator's block would."""
        problem = self.problem
        return self._harness.matrix(problem.m, problem.n, self._operation.out_dtype, problem.batch)

    def _unfused_calls(self) -> list[Call]:
        """cuBLAS's product, then the gate as a kernel of its own."""
        harness, product = self._harness, self._product
        plain = self.problem.doing(self._operation.without(*GATE_TERMS))
        gemms = harness.cublas.calls(plain, [each._replace(d=product) for each in self.rotation])
        gate = GateLauncher(harness.gate_kernels, self.problem)

        def both(gemm: Call, d: Matrix) -> None:
            gemm()
            gate.launch(product.address, d.address, harness.stream.ptr)

        pairs = zip(gemms, self.rotation, strict=False)
        return [partial(both, gemm, operands.d) for gemm, operands in pairs]

    def _unit(self, variance: int) -> float:
        """The power of two that B is scaled by, given the variance of the unscaled sums."""
        if not self._operation.gate:
            return 1.0
        return 2.0 ** round(log2(_GATE_SPREAD / (self._scale * sqrt(variance))))

    def _row_major(self, operands: Operands) -> tuple[Problem, Operands]:
        """The same product with a row-major D. A column-major one is B · Aᵀ."""
        problem, operation = self.problem, self._operation
        if self._contract.d_major == "n":
            return problem, operands
        swapped = replace(
            operation,
            a_major=operation.b_major.replace("n", "m"),
            b_major=operation.a_major.replace("m", "n"),
        )
        transposed = Problem(problem.n, problem.m, problem.k, problem.batch, swapped)
        return transposed, operands._replace(a=operands.b, b=operands.a)

    def _scales(self, seeds: random.Random) -> Iterator[Matrix]:
        problem, harness = self.problem, self._harness
        for shape, constant in zip(problem.scale_shapes, SCALES, strict=False):
            if self._operation.scales == "tensor":
                harness.fill_constant(scales := harness.matrix(*shape, "f32"), constant)
            else:
                scales = harness.matrix(*shape, "f32", problem.batch)
                harness.fill_integers(scales, seeds.getrandbits(64), _LARGEST_SCALE, density=1)
            yield scales

    def _operands(self, seed: str, fill: Fill, fill_b: Fill, unit: float) -> Operands:
        problem = self.problem
        m, n, batch, operation = problem.m, problem.n, problem.batch, self._operation
        seeds, out_dtype = random.Random(seed), operation.out_dtype

        def filled(how: Fill, rows: int, columns: int, dtype: str, batch: int) -> Matrix:
            matrix = self._harness.matrix(rows, columns, dtype, batch)
            how(matrix, seeds.getrandbits(64))
            return matrix

        d_shape = problem.stored("d")[:2] if self._contract.d_major == "n" else (n, m)
        operands = Operands(
            filled(fill, *problem.stored("a"), batch),
            filled(fill_b, *problem.stored("b"), batch),
            self._harness.matrix(*d_shape, out_dtype, batch),
            filled(fill, m, n, out_dtype, batch) if operation.has("beta") else None,
            filled(fill, 1, n, out_dtype, 1) if operation.has("bias") else None,
            *self._scales(seeds),
        )
        if unit != 1:
            # e4m3 has too little range, so there the scales take the factor.
            self._harness.apply_epilogue(operands.b_scale or operands.b, unit, 0, None, None)
        return operands

    def _case(
        self, name: str, operands: Operands, sum_dtype: str, tolerance: tuple[float, float] = (0, 0)
    ) -> Case:
        harness = self._harness
        problem, factors = self._row_major(operands)
        reference = harness.multiply(problem, factors, sum_dtype)
        harness.apply_epilogue(reference, self._alpha, FACTORS["beta"], operands.c, operands.bias)
        checksums = {name: harness.checksum(matrix) for name, matrix in operands.inputs().items()}
        if gate := self._operation.gate:
            expected = harness.apply_gate(reference, gate, sum_error=tolerance[1])
        else:
            expected = Expected(reference, *tolerance)
        column_major = self._contract.d_major == "m"
        return Case(name, operands, {"D": expected}, checksums, column_major, bool(gate))

    def _sum_error(self) -> float:
        k = self.problem.k
        if self._operation.promotes:
            # The FP8 MMA accumulates in about 14 bits, over up to 128 terms between promotions.
            return (sqrt(k) + 16) * 2.0**-6
        # The MMA truncates after each instruction, and the accumulators reach about 8 sqrt(K).
        instructions = k * ELEMENT_BYTES[self.problem.dtype] / WGMMA_K_BYTES
        if self._operation.has("fast_accum"):
            # Each of the K products is truncated too, to the accumulator's last bit. Their signs
            # differ, so that error grows as sqrt(K) such bits, and is the larger up to K = 16,384.
            return max(instructions, 4 * sqrt(k) + 16) * 2.0**-13 * 8 * sqrt(k)
        if self._contract.accumulator == "f16":
            # A worst-case bound would pass anything. The sparse case is the strict check.
            return (instructions + 16) * 2.0**-10 * sqrt(k)
        return (instructions + 16) * 2.0**-23 * 8 * sqrt(k)
