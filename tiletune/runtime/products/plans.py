"""Runs calls whose arrays have one set of shapes, strides and types.

Everything that does not depend on an address is computed once, to keep a call as cheap as
`torch.mm`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from threading import Lock
from typing import Any, Protocol

from tiletune.cuda.baselines.cublas_library import CUBLAS_WORKSPACE_BYTES
from tiletune.cuda.baselines.cublas_lt import BLOCK_SCALE_MULTIPLE, LtMatmul
from tiletune.cuda.launching.driver_calls import Addresses, Function, Launcher
from tiletune.model.errors import NotFoundError
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.device import Device
from tiletune.runtime.products.operands import Views
from tiletune.runtime.products.staging import realigned, stages_for

ALIGNMENT = 16


class LibraryPlan:
    """Leaves the call to the array library."""

    def __init__(self, arrays: Arrays) -> None:
        self._multiply = arrays.multiply

    def run(self, x: Array, w: Array, bias: Array, _: Array, __: Array, out: Array) -> Array:
        return self._multiply(x, w, bias, out)


class EmptyPlan:
    """M, N or K is 0."""

    def __init__(self, arrays: Arrays, views: Views, problem: Problem) -> None:
        self._arrays, self._shape = arrays, views.out_shape(problem)
        self._dtype = arrays.dtype(as_dense(problem.operation).out_dtype)

    def run(self, x: Array, w: Array, bias: Array, _: Array, __: Array, out: Array) -> Array:
        d = self._arrays.empty(x, self._shape, self._dtype) if out is None else out
        d[...] = 0 if bias is None else bias
        return d


class DevicePlan(ABC):
    def __init__(
        self,
        arrays: Arrays,
        device: Device,
        views: Views,
        problem: Problem,
        scale_shapes: tuple[tuple[int, int], ...],
        workspace_bytes: int,
    ) -> None:
        self._arrays, self._device, self._problem = arrays, device, problem
        self._shape = views.out_shape(problem)
        self._dtype = arrays.dtype(as_dense(problem.operation).out_dtype)
        self._stages = stages_for(arrays, views, problem, scale_shapes)
        self._is_staged = any(self._stages)
        self._workspace_bytes = workspace_bytes
        self._lock = Lock()

    @abstractmethod
    def _launch(self, addresses: tuple[int, ...], stream: int) -> None: ...

    def run(
        self, x: Array, w: Array, bias: Array, x_scale: Array, w_scale: Array, out: Array
    ) -> Array:
        if not self._device.is_current():
            with self._device.entered():
                return DevicePlan.run(self, x, w, bias, x_scale, w_scale, out)
        if self._is_staged:
            given = zip(self._stages, (x, w, bias, x_scale, w_scale), strict=True)
            x, w, bias, x_scale, w_scale = (stage(each) if stage else each for stage, each in given)
        d = self._arrays.empty(x, self._shape, self._dtype) if out is None else out
        self._queue(x, w, d, bias, x_scale, w_scale)
        return d

    def _queue(
        self, x: Array, w: Array, d: Array, bias: Array, x_scale: Array, w_scale: Array
    ) -> None:
        arrays, address = self._arrays, self._arrays.address
        a_at, b_at, d_at = address(x), address(w), address(d)
        bias_at = 0 if bias is None else address(bias)
        a_scale_at, b_scale_at = (0, 0) if x_scale is None else (address(x_scale), address(w_scale))
        if (a_at | b_at | d_at | bias_at | a_scale_at | b_scale_at) % ALIGNMENT:
            self._queue_realigned(x, w, d, bias, x_scale, w_scale)
            return
        addresses = a_at, b_at, d_at, bias_at, a_scale_at, b_scale_at
        stream = arrays.stream(self._device.index)
        with self._lock:
            if size := self._workspace_bytes:
                self._device.workspaces.lend(
                    lambda at: self._launch((*addresses, at), stream), size, arrays, x, stream
                )
            else:
                self._launch(addresses, stream)

    def _queue_realigned(self, *given: Array) -> None:
        arrays = self._arrays
        aligned = [
            each
            if each is None or arrays.address(each) % ALIGNMENT == 0
            else realigned(arrays, each)
            for each in given
        ]
        self._queue(*aligned)
        if aligned[2] is not given[2]:
            given[2][...] = aligned[2]


class KernelPlan(DevicePlan):
    def __init__(
        self,
        arrays: Arrays,
        device: Device,
        views: Views,
        problem: Problem,
        function: Function,
        launched: Problem | None = None,
    ) -> None:
        """With packed weights, `problem` has the dequantised ones, and `launched` the packed."""
        workspace_bytes = function.launch.workspace_bytes(problem)
        super().__init__(arrays, device, views, problem, problem.scale_shapes, workspace_bytes)
        self._function, self._launched = function, launched or problem
        self._launcher: Launcher | None = None

    def _launch(self, addresses: tuple[int, ...], stream: int) -> None:
        if self._launcher:
            self._launcher.set_addresses(addresses)
        else:
            self._launcher = Launcher(self._function, self._launched, Addresses(*addresses), {})
        self._launcher.launch(stream)


class CublasLtPlan(DevicePlan):
    def __init__(self, arrays: Arrays, device: Device, views: Views, problem: Problem) -> None:
        self._asked = problem
        shapes = problem.scale_shapes
        if as_dense(problem.operation).scales == "block":
            problem = replace(problem, m=problem.m + -problem.m % BLOCK_SCALE_MULTIPLE)
            shapes = tuple((rows, n + -n % BLOCK_SCALE_MULTIPLE) for rows, n in shapes)
        super().__init__(arrays, device, views, problem, shapes, CUBLAS_WORKSPACE_BYTES)
        self._matmul: LtMatmul | None = None
        self._algorithm: Any = None

    def run(
        self, x: Array, w: Array, bias: Array, x_scale: Array, w_scale: Array, out: Array
    ) -> Array:
        if self._problem == self._asked:
            return super().run(x, w, bias, x_scale, w_scale, out)
        padded = self._arrays.scratch(x, (self._problem.m, self._problem.n), self._dtype)
        super().run(x, w, bias, x_scale, w_scale, padded)
        d = self._arrays.empty(x, self._shape, self._dtype) if out is None else out
        d[...] = padded[: self._asked.m].reshape(self._shape)
        return d

    def _launch(self, addresses: tuple[int, ...], stream: int) -> None:
        if self._matmul is None:
            # The handle and the algorithm outlive any green context that this call is in.
            with self._device.entered(primary=True):
                matmul = LtMatmul(self._device.cublas_lt, self._problem, Addresses(*addresses), {})
                self._algorithm = next(iter(matmul.candidates(1, ALIGNMENT)), None)
            if self._algorithm is None:
                raise NotFoundError(
                    f"cuBLAS cannot do {self._asked}, and no kernel has been measured for it: "
                    "run `tiletune tune` on that size"
                )
            self._matmul = matmul
        self._matmul.set_addresses(addresses)
        self._matmul.launch(self._algorithm, stream)


class CallPlan(Protocol):
    def run(
        self, x: Array, w: Array, bias: Array, x_scale: Array, w_scale: Array, out: Array, /
    ) -> Array: ...
