"""Loads a binary through CuPy, and binds it to matrices."""

from collections.abc import Callable
from typing import Any, Protocol

import cupy
from cuda.bindings import driver

from tiletune.evaluator.bench import Runnable
from tiletune.evaluator.gpu.driver_calls import Function, Launcher
from tiletune.evaluator.gpu.matrix import FACTORS, Matrix, Operands
from tiletune.model.kernel import Launch
from tiletune.model.problem import Problem

# Queues one GEMM on the stream.
Call = Callable[[], None]


class Loaded(Protocol):
    grid: int
    workspace: Matrix | None

    def bind(self, operands: Any) -> Call: ...


class LoadedKernel:
    def __init__(
        self, runnable: Runnable, problem: Problem, sm_count: int, stream: cupy.cuda.Stream
    ) -> None:
        launch = runnable.launch
        assert isinstance(launch, Launch)
        self._problem, self._stream = problem, stream
        self._module = cupy.cuda.Module()
        self._module.load(runnable.cubin)
        handle = driver.CUfunction(self._module.get_function(launch.entry).ptr)
        self._function = Function(handle, launch, sm_count)
        self.grid = self._function.grid(problem)
        words = launch.workspace_bytes_per_cta // 4
        self.workspace = Matrix(self.grid, words, "f32", stream) if words else None
        if self.workspace:
            self.workspace.clear()

    def bind(self, operands: Operands) -> Call:
        addresses = operands.addresses(self.workspace.address if self.workspace else 0)
        launcher = Launcher(self._function, self._problem, addresses, FACTORS)
        # Through `self`, the call keeps the module loaded.
        return lambda: launcher.launch(self._stream.ptr)
