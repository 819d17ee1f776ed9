"""The workload of an expert layer: exact cases on hard routings, and random ones to time."""

from collections.abc import Callable, Mapping
from functools import partial
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray

from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.array_workload import NamedArrays
from tiletune.evaluator.bench.inputs.experts.reference import Noise
from tiletune.evaluator.bench.inputs.experts.routed_workload import Arrays, RoutedWorkload
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.workload import Expected
from tiletune.evaluator.factors import FACTORS
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import as_experts
from tiletune.model.problems.problem import Problem

# The standard deviation of random gates. Far from zero, every activation is ReLU.
_GATE_SPREAD = 2
# The root mean square of scales that are ±1 or ±2.
_SCALE_SIZE = sqrt(2.5)
# A rounding of the activation that goes the other way moves a whole row of the down GEMM.
_RANDOM_NOISE = {"bf16": Noise(2.0**-5, 1), "f16": Noise(2.0**-8, 1), "e4m3": Noise(0.4, 1)}

# In the exact cases x is ±448/512, which FP8 quantises without loss. Gates are multiples of 32 of
# that, where every activation is exact, and each sum has only a few terms. What noise remains is
# from the FP8 MMA, which keeps about 14 bits.
_EXACT_X, _EXACT_GATE = 0.875, 32
_EXACT_TERMS = {"w13": 8, "w2": 64}
_EXACT_NOISE = {"bf16": Noise(2.0**-16, 1), "f16": Noise(2.0**-16, 1), "e4m3": Noise(2.0**-8, 1)}


class ExpertsWorkload(RoutedWorkload):
    def __init__(
        self, harness: Harness, problem: Problem, l2_bytes: int, seed: int, contract: None = None
    ) -> None:
        super().__init__(harness, problem, operation := as_experts(problem.operation), seed)
        self._rotate(self._random_values(), l2_bytes, lambda v: self._routed(v, self._usual_ids()))
        exact = self._exact_values()
        uneven = self._routed(
            exact, self._with_strays(self._uneven_ids()), "i64", operation.out_dtype
        )
        last_expert = np.full((problem.m, operation.top_k), operation.experts - 1)
        self.cases = [
            self._case("exact, unevenly routed", uneven),
            self._case("exact, one-expert", self._routed(exact, last_expert)),
            self.random_case,
        ]

    def baseline_calls(self) -> list[Call]:
        """What `moe` falls back to."""
        if not self._has_baseline():
            return []
        from tiletune.cuda.baselines.torch_experts import LayerTensors, expert_layer

        options = self._operation.activation, FACTORS["limit"]
        return self._pytorch_calls(lambda tensors: expert_layer(LayerTensors(**tensors), *options))

    def _expected(self, inputs: Mapping[str, Matrix], is_exact: bool) -> Expected:
        noise = _EXACT_NOISE if is_exact else _RANDOM_NOISE
        return self._reference.expected(inputs, noise[self._operation.dtype])

    def _routed(
        self, values: Arrays, ids: NDArray[np.int64], id_type: str = "i32", weight_type: str = "f32"
    ) -> NamedArrays:
        new, (m, _, k) = self._harness.matrix, self.problem.extents
        topk_ids, topk_weights = (new(m, ids.shape[1], each) for each in (id_type, weight_type))
        topk_ids.write(ids)
        topk_weights.write(self._rng.uniform(0.25, 1, ids.shape) / ids.shape[1])
        read = values | {"topk_ids": topk_ids, "topk_weights": topk_weights}
        return NamedArrays(read, {"out": new(m, k, self._operation.out_dtype)}, {})

    def _with_strays(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Replaces some of them by ids that name no expert."""
        experts, shape = self._operation.experts, ids.shape
        strays = self._rng.choice([-1, -2, experts, 2**31 - 1, 2**32, -(2**63)], shape)
        is_stray = self._rng.random(shape) < 0.2
        is_stray[0, 0] = False
        return np.where(is_stray, strays, ids)

    def _random_values(self) -> Arrays:
        fill, (_, n, k) = self._harness.fill_normal, self.problem.extents
        values = self._values(fill, lambda _: fill)
        for name, factor in (("w13", _GATE_SPREAD / sqrt(k)), ("w2", 1 / sqrt(n))):
            # e4m3 has too little range, so there the scales take the factor.
            scale = values.get(f"{name}_scale")
            self._scale(scale or values[name], factor / (_SCALE_SIZE if scale else 1))
        return values

    def _exact_values(self) -> Arrays:
        signs = partial(self._harness.fill_integers, limit=1, density=1.0)

        def sparse(name: str) -> Callable[[Matrix, int], None]:
            depth = self.problem.operands[name].shape[-1]
            return partial(signs, density=min(1.0, _EXACT_TERMS[name] / depth))

        values, (_, n, k) = self._values(signs, sparse), self.problem.extents
        self._scale(values["x"], _EXACT_X)
        gate = 1 if self._operation.activation.startswith("relu") else _EXACT_GATE
        for name, row, unit in (("w13", k, 1.0), ("w13_bias", 1, _EXACT_X)):
            if name in values:
                period = values["w13"].rows * row
                self._reference.scale_parts(values[name], period, n * row, unit * gate, unit / gate)
        return values

    def _values(
        self,
        fill: Callable[[Matrix, int], None],
        fill_weights: Callable[[str], Callable[[Matrix, int], None]],
    ) -> Arrays:
        operation, new = self._operation, self._harness.matrix
        values = {"x": new(self.problem.m, self.problem.k, operation.out_dtype)}
        fill(values["x"], self._seed())
        for name in ("w13", "w2"):
            experts, rows, columns = self.problem.operands[name].shape
            values[name] = new(rows, columns, operation.dtype, experts)
            fill_weights(name)(values[name], self._seed())
            if operation.has("bias"):
                values[f"{name}_bias"] = bias = new(experts, rows, operation.out_dtype)
                fill(bias, self._seed())
            if operation.scales:
                blocks = ceil(rows / SCALE_BLOCK), ceil(columns / SCALE_BLOCK)
                shape = blocks if operation.scales == "block" else (rows, 1)
                values[f"{name}_scale"] = scale = new(*shape, "f32", experts)
                self._harness.fill_integers(scale, self._seed(), limit=2, density=1)
        return values

    def _scale(self, matrix: Matrix, factor: float) -> None:
        self._harness.apply_epilogue(matrix, factor, 0, None, None)
