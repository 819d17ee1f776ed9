"""What the workloads of expert layers and grouped GEMMs share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.array_workload import NamedArrays
from tiletune.evaluator.bench.inputs.experts.reference import ExpertsReference
from tiletune.evaluator.bench.inputs.footprint import sets_to_outgrow_l2
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import LaunchArrays, Matrix
from tiletune.evaluator.bench.inputs.workload import BenchWorkload, Case, Expected
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.routing import draw_topk_ids

Arrays = dict[str, Matrix]

# Timing goes through enough routings to hold this many pairs or to move this many bytes. Each costs
# a reference, and a launch in every sample.
_TIMED_PAIRS, _TIMED_BYTES = 8192, 2**31
_FEWEST_ROUTINGS, _MOST_ROUTINGS = 2, 8


class RoutedWorkload(BenchWorkload, ABC):
    """Each set of the rotation has a routing of its own. They share weights that outgrow L2."""

    rotation: list[NamedArrays]

    def __init__(self, harness: Harness, problem: Problem, layer: Experts, seed: int) -> None:
        self.problem, self.bytes, self._operation = problem, problem.bytes, layer
        self._harness, self._rng = harness, np.random.default_rng(seed)
        self._reference = ExpertsReference(harness, layer)
        # By the id of each set of the rotation, a set with the same values and routing.
        self._same_as: dict[int, NamedArrays] = {}
        self._timed_cases: dict[int, Case] = {}

    def case_of(self, operands: LaunchArrays) -> Case:
        first = self._same_as[id(operands)]
        if id(first) not in self._timed_cases:
            self._timed_cases[id(first)] = self._case("random", first, is_exact=False)
        return replace(self._timed_cases[id(first)], operands=operands)

    @abstractmethod
    def _expected(self, inputs: Mapping[str, Matrix], is_exact: bool) -> Expected: ...

    def _rotate(
        self, values: Arrays, l2_bytes: int, route: Callable[[Arrays], NamedArrays]
    ) -> None:
        problem = self.problem
        copies = sets_to_outgrow_l2(sum(each.bytes for each in problem.operands.values()), l2_bytes)
        sets = [values, *({n: a.clone() for n, a in values.items()} for _ in range(1, copies))]
        pairs = problem.m * self._operation.top_k
        wanted = min(_TIMED_PAIRS // pairs, -(-_TIMED_BYTES // problem.bytes))
        routed = [route(values) for _ in range(max(_FEWEST_ROUTINGS, min(wanted, _MOST_ROUTINGS)))]
        self.rotation = []
        for number in range(max(copies, len(routed))):
            first = routed[number % len(routed)]
            written = {name: each.clone() for name, each in first.written.items()}
            self.rotation.append(NamedArrays({**first.read, **sets[number % copies]}, written, {}))
            self._same_as[id(self.rotation[-1])] = first
        self.random_case = self.case_of(self.rotation[0])
        self.timed_together = len(self.rotation)

    def _case(self, name: str, operands: LaunchArrays, is_exact: bool = True) -> Case:
        inputs = operands.inputs()
        checksums = {each: self._harness.checksum(matrix) for each, matrix in inputs.items()}
        return Case(name, operands, {"out": self._expected(inputs, is_exact)}, checksums)

    def _pytorch_calls(self, run: Callable[[dict[str, Any]], object]) -> list[Call]:
        """`run` gets one set's inputs as tensors, by name."""
        from tiletune.cuda.baselines import torch_tensors

        def on_stream(tensors: dict[str, Any]) -> None:
            with torch_tensors.on_stream(self._harness.stream.ptr):
                run(tensors)

        def tensor(name: str, matrix: Matrix) -> Any:
            operand = self.problem.operands.get(name)
            shape = operand.shape if operand else (matrix.rows, matrix.columns)
            return torch_tensors.tensor_at(matrix.address, matrix.dtype, shape)

        every = ({name: tensor(name, a) for name, a in each.read.items()} for each in self.rotation)
        return [partial(on_stream, tensors) for tensors in every]

    def _has_baseline(self) -> bool:
        """Without its grouped GEMM, PyTorch copies the weights on each call, and cannot compete."""
        if self._operation.dtype != "bf16" or not find_spec("torch"):
            return False
        from tiletune.cuda.baselines.torch_experts import has_grouped_gemm_for

        return has_grouped_gemm_for(self._operation.experts, self.problem.n, self.problem.k)

    def _usual_ids(self) -> NDArray[np.int64]:
        operation = self._operation
        ids = draw_topk_ids(operation.loads, operation.top_k, self.problem.m, self._rng)
        return np.where(ids < operation.experts, ids, -1)

    def _uneven_ids(self) -> NDArray[np.int64]:
        """Counts from none to many, and ids that are repeated within a token."""
        experts, shape = self._operation.experts, (self.problem.m, self._operation.top_k)
        loads = self._rng.permutation(np.arange(experts) ** 3) + (experts == 1)
        return self._rng.choice(experts, shape, p=loads / loads.sum())

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))
