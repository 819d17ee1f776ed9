"""Runs a gated call that no fused kernel serves: the plain product, then the gate."""

from threading import Lock

from tiletune.cuda.baselines.gate import GateLauncher
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.device import Device
from tiletune.runtime.products.operands import Views
from tiletune.runtime.products.plans import CallPlan


class UnfusedPlan:
    """The array library applies the gate."""

    def __init__(self, arrays: Arrays, views: Views, problem: Problem, product: CallPlan) -> None:
        operation = as_dense(problem.operation)
        self._arrays, self._product, self._gate = arrays, product, str(operation.gate)
        self._dtype, self._shape = arrays.dtype(operation.out_dtype), views.out_shape(problem)
        self._product_shape = *self._shape[:-1], problem.n

    def run(
        self, x: Array, w: Array, bias: Array, x_scale: Array, w_scale: Array, out: Array
    ) -> Array:
        product = self._arrays.scratch(x, self._product_shape, self._dtype)
        self._product.run(x, w, bias, x_scale, w_scale, product)
        d = self._arrays.empty(x, self._shape, self._dtype) if out is None else out
        self._apply_gate(product, d)
        return d

    def _apply_gate(self, product: Array, d: Array) -> None:
        self._arrays.apply_gate(product, self._gate, d)


class GateKernelPlan(UnfusedPlan):
    """The gate is the kernel that a final times after cuBLAS."""

    def __init__(
        self,
        arrays: Arrays,
        views: Views,
        problem: Problem,
        product: CallPlan,
        device: Device,
        cubin: bytes,
    ) -> None:
        super().__init__(arrays, views, problem, product)
        self._device, self._lock = device, Lock()
        with device.entered(primary=True):
            self._launcher = GateLauncher(device.gate_kernels(cubin), problem)

    def _apply_gate(self, product: Array, d: Array) -> None:
        if self._device.is_current():
            self._launch(product, d)
        else:
            with self._device.entered():
                self._launch(product, d)

    def _launch(self, product: Array, d: Array) -> None:
        arrays = self._arrays
        stream = arrays.stream(self._device.index)
        with self._lock:
            self._launcher.launch(arrays.address(product), arrays.address(d), stream)
