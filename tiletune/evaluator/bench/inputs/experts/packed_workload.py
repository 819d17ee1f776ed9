"""The workload of an expert layer with 4-bit weights. Its references take them dequantised."""

from collections.abc import Mapping
from functools import partial
from math import prod, sqrt

from tiletune.cuda.baselines.dequantize import DequantizeLauncher
from tiletune.evaluator.bench.inputs.experts.layer_workload import ExpertsWorkload
from tiletune.evaluator.bench.inputs.experts.reference import Noise
from tiletune.evaluator.bench.inputs.experts.routed_workload import Arrays
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.mixed_workload import Fill
from tiletune.evaluator.bench.inputs.workload import Expected

# In the exact cases x has a few ±1. Gates are then multiples of 32, where every activation is
# exact, and the other weights are small enough for f16. The down GEMM sums a whole row, so it is
# right only to the MMA's own rounding.
_EXACT_TERMS, _GATE_SHIFT, _OTHER_SHIFT = 8, 6, -8
_EXACT_NOISE = Noise(2.0**-10, 1)


class PackedExpertsWorkload(ExpertsWorkload):
    def _expected(self, inputs: Mapping[str, Matrix], is_exact: bool) -> Expected:
        dense = {**inputs, **{name: self._dequantized(inputs, name) for name in ("w13", "w2")}}
        if is_exact:
            return self._reference.expected(dense, _EXACT_NOISE)
        return super()._expected(dense, is_exact)

    def _has_baseline(self) -> bool:
        """PyTorch would dequantise every expert on each call, and cannot compete."""
        return False

    def _dequantized(self, inputs: Mapping[str, Matrix], name: str) -> Matrix:
        harness, shape = self._harness, self.problem.operands[name].shape
        experts, rows, columns = shape
        dense = harness.matrix(rows, columns, self._operation.dtype, experts)
        launcher = DequantizeLauncher(harness.gate_kernels, self._operation, shape)
        launcher.launch(inputs[name].address, dense.address, harness.stream.ptr)
        harness.stream.synchronize()
        return dense

    def _random_values(self) -> Arrays:
        fill = self._harness.fill_normal
        values = self._packed_values(fill, fill, is_exact=False, gate_shift=0, other_shift=0)
        # The weights are about as large as the gates should be.
        self._scale(values["x"], 1 / sqrt(self.problem.k))
        return values

    def _exact_values(self) -> Arrays:
        signs = partial(self._harness.fill_integers, limit=1, density=1.0)
        sparse = partial(signs, density=min(1.0, _EXACT_TERMS / self.problem.k))
        gate_shift = 0 if self._operation.activation.startswith("relu") else _GATE_SHIFT
        values = self._packed_values(sparse, signs, True, gate_shift, _OTHER_SHIFT)
        if bias := values.get("w13_bias"):
            factors = 2.0**gate_shift, 2.0**_OTHER_SHIFT
            self._reference.scale_parts(bias, bias.columns, self.problem.n, *factors)
        return values

    def _packed_values(
        self, fill_x: Fill, fill_bias: Fill, is_exact: bool, gate_shift: int, other_shift: int
    ) -> Arrays:
        harness, operation = self._harness, self._operation
        values = {"x": harness.matrix(self.problem.m, self.problem.k, operation.dtype)}
        fill_x(values["x"], self._seed())
        up_shift = other_shift if operation.is_gated else gate_shift
        for name, shifts in (("w13", (gate_shift, up_shift)), ("w2", (other_shift, other_shift))):
            experts, rows, columns = self.problem.operands[name].shape
            *blocks, block_bytes = operation.layout.shape(rows, columns)
            values[name] = harness.matrix(experts * prod(blocks), block_bytes, "u8")
            halves = min(2 * experts, values[name].rows)
            harness.fill_packed(values[name], operation, self._seed(), is_exact, halves, shifts)
            if operation.has("bias"):
                values[f"{name}_bias"] = bias = harness.matrix(experts, rows, operation.dtype)
                fill_bias(bias, self._seed())
        return values
