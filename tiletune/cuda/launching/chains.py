"""Launches a chain of kernels through the CUDA driver. The bench and `moe` both use this."""

import ctypes
from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import Any

from tiletune.cuda.launching.driver_calls import (
    LaunchSequence,
    LoadedBinary,
    launch_config,
    resident_clusters,
)
from tiletune.model.kernels.chain import Chain, Computed, ElementBytes, Step, StepArgument, evaluate
from tiletune.model.kernels.kernel import Pointer
from tiletune.model.problems.problem import Problem


class ChainFunction(LoadedBinary):
    """The kernels of one chain."""

    def __init__(self, cubin: bytes, launch: Chain, sm_count: int) -> None:
        super().__init__(cubin)
        self.launch = launch
        self.kernels = {
            step.entry: self.load_kernel(step.entry, step.shared_bytes) for step in launch.steps
        }
        # If no cluster fits, launch one anyway so that the driver reports the error.
        self._most_clusters = {
            step.entry: max(1, resident_clusters(self.kernels[step.entry], step, sm_count))
            for step in launch.steps
            if step.persistent
        }

    def ctas(self, step: Step, problem: Problem) -> int:
        clusters = min(evaluate(step.clusters, problem), self._most_clusters.get(step.entry, inf))
        return int(clusters) * step.cluster_size


class ChainLauncher(LaunchSequence):
    """The launches of one problem. `set_addresses` takes the order of `addresses`.

    `addresses` has the workspace and each operand that the problem has. The others are null.
    """

    def __init__(
        self,
        function: ChainFunction,
        problem: Problem,
        addresses: Mapping[str, int],
        element_bytes: Mapping[str, int],
        factors: Mapping[str, float],
    ) -> None:
        chain = function.launch
        super().__init__(chain.dependent, vars(problem), factors)
        self._function, self._problem, self._element_bytes = function, problem, element_bytes
        self._names, self._scratch = list(addresses), chain.placed_scratch(problem)
        for step in chain.steps:
            if ctas := function.ctas(step, problem):
                config = launch_config((ctas, 1), step.threads, step.shared_bytes)
                kernel = function.kernels[step.entry]
                self._add_launch(config, kernel, step.arguments, list(addresses.values()))

    def _value(self, argument: StepArgument, addresses: Sequence[int]) -> Any:
        match argument:
            case Computed(formula):
                return ctypes.c_int32(evaluate(formula, self._problem))
            case ElementBytes(operand):
                return ctypes.c_int32(self._element_bytes[operand])
            case Pointer(name) if name not in (*self._names, *self._scratch):
                return ctypes.c_uint64(0)
        return super()._value(argument, addresses)

    def _place(self, name: str) -> tuple[int, int]:
        if scratch := self._scratch.get(name):
            return self._names.index("workspace"), scratch.offset
        return self._names.index(name), 0

    def _stored(self, name: str) -> tuple[int, int, int, str]:
        if scratch := self._scratch.get(name):
            return 1, scratch.rows, scratch.columns, scratch.dtype
        return prod(self._problem.operands[name].shape[:-2]), *self._problem.stored(name)
