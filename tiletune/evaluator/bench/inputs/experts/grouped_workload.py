"""The workload of a grouped GEMM: exact cases on uneven groups, and random ones to time."""

from collections.abc import Callable, Mapping
from functools import partial
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.array_workload import NamedArrays
from tiletune.evaluator.bench.inputs.experts.routed_workload import Arrays, RoutedWorkload
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.workload import Expected
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.problem import Problem

# Sums of this many terms of ±1 stay within ±256, where bf16 holds every integer.
_SPARSE_TERMS = 1024


class GroupedWorkload(RoutedWorkload):
    def __init__(
        self, harness: Harness, problem: Problem, l2_bytes: int, seed: int, contract: None = None
    ) -> None:
        assert isinstance(problem.operation, Grouped)
        super().__init__(harness, problem, problem.operation.as_layer, seed)
        values = self._values(harness.fill_normal, harness.fill_normal)
        self._rotate(values, l2_bytes, lambda each: self._grouped(each, self._usual_ids()))
        signs = partial(harness.fill_integers, limit=1, density=1.0)
        exact = self._values(signs, partial(signs, density=min(1.0, _SPARSE_TERMS / problem.k)))
        last_group = np.full(problem.m, self._operation.experts - 1)
        self.cases = [
            self._case("exact, unevenly grouped", self._grouped(exact, self._uneven_ids())),
            self._case("exact, one-group", self._grouped(exact, last_group)),
            self.random_case,
        ]

    def baseline_calls(self) -> list[Call]:
        if not self._has_baseline():
            return []
        from tiletune.cuda.baselines.torch_experts import grouped_gemm

        return self._pytorch_calls(lambda t: grouped_gemm(t["x"], t["w"], t["offs"].view(-1)))

    def _expected(self, inputs: Mapping[str, Matrix], is_exact: bool) -> Expected:
        self._harness.stream.synchronize()
        groups = np.searchsorted(inputs["offs"].read(), np.arange(self.problem.m), side="right")
        products = self._reference.grouped(inputs["x"], inputs["w"], groups)
        if is_exact:
            return Expected(products)
        # Both sums are in fp32, and reach about 8 sqrt(K).
        sum_error = (self.problem.k / 8 + 16) * 2.0**-23 * 8 * sqrt(self.problem.k)
        return Expected(products, ARRAY_TYPES[self.problem.dtype].tolerance / 2, sum_error)

    def _values(self, *fills: Callable[[Matrix, int], None]) -> Arrays:
        (m, n, k), new, dtype = self.problem.extents, self._harness.matrix, self.problem.dtype
        values = {"x": new(m, k, dtype), "w": new(n, k, dtype, self._operation.experts)}
        for matrix, fill in zip(values.values(), fills, strict=True):
            fill(matrix, self._seed())
        return values

    def _grouped(self, values: Arrays, ids: NDArray[np.int64]) -> NamedArrays:
        groups, new = self._operation.experts, self._harness.matrix
        offs, out = new(groups, 1, "i32"), new(self.problem.m, self.problem.n, self.problem.dtype)
        offs.write(np.bincount(ids.ravel(), minlength=groups).cumsum())
        return NamedArrays(values | {"offs": offs}, {"out": out}, {})
