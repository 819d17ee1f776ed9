"""Binds a loaded kernel to a workload's arrays, whichever backend loaded it."""

from collections.abc import Mapping
from typing import Any

import cupy

from tiletune.evaluator.backends.backend import SIZES_OF, Call, Loaded
from tiletune.evaluator.bench.inputs.matrix import LaunchArrays, Matrix
from tiletune.evaluator.bench.timer import time_call
from tiletune.evaluator.factors import FACTORS


class BenchKernel:
    """With `fixed`, the kernel sees only those arrays, and operands are copied in and out of them.

    That is for host code that keeps the addresses of its first call, as in a cached tensor map.
    """

    def __init__(
        self, loaded: Loaded, stream: cupy.cuda.Stream, fixed: Mapping[str, Matrix] | None = None
    ) -> None:
        self._loaded, self._stream, self._fixed = loaded, stream, fixed or {}
        self.grid, self.has_host_code = loaded.grid, loaded.has_host_code
        self.tile_rows = loaded.tile_rows
        words = -(-loaded.workspace_bytes // 4)
        self.workspace = Matrix(words, 1, "f32", stream) if words else None
        if self.workspace and loaded.clears_workspace:
            self.workspace.clear()
        if fixed:
            loaded.restart()

    @property
    def holds_one_result(self) -> bool:
        """Whether each launch overwrites the result of the one before."""
        return bool(self._fixed) or self._loaded.reuses_output

    def bind(self, operands: LaunchArrays) -> Call:
        self._copy_in(operands)
        call = self._loaded.bind(self._arguments(operands))
        # The default argument keeps the binary loaded and the workspace allocated.
        return lambda _=self: call()  # type: ignore[misc]

    def reset(self, operands: LaunchArrays) -> None:
        """Readies the outputs for a launch that will be checked."""
        operands.reset()
        self._loaded.reset(self._arguments(operands))
        self._copy_in(operands)

    def collect(self, operands: LaunchArrays) -> None:
        """Brings all that the last launch wrote into the operands."""
        self._loaded.collect(self._arguments(operands))
        for name, fixed in self._fixed.items():
            operands.by_argument()[name].copy_from(fixed)

    def run(self, operands: LaunchArrays) -> float:
        """Launches once, ready to be checked. Returns a rough time in microseconds."""
        call = self.bind(operands)
        self.reset(operands)
        rough_us = time_call(self._stream, call)
        self.collect(operands)
        return rough_us

    def _copy_in(self, operands: LaunchArrays) -> None:
        for name, fixed in self._fixed.items():
            fixed.copy_from(operands.by_argument()[name])

    def _arguments(self, operands: LaunchArrays) -> dict[str, Any]:
        arrays = self._fixed or operands.by_argument()
        return {
            **FACTORS,
            "workspace": self.workspace.address if self.workspace else 0,
            **{name: matrix.address for name, matrix in arrays.items()},
            SIZES_OF: {name: (matrix.dtype, matrix.count) for name, matrix in arrays.items()},
        }
