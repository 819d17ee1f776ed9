"""What a call on packed weights runs around another plan."""

from threading import Lock

from tiletune.cuda.dequantize import DequantizeLauncher
from tiletune.model.errors import NotFoundError
from tiletune.model.layer import Layer
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.device import Device
from tiletune.runtime.packing.weights import dequantized
from tiletune.runtime.plans import ALIGNMENT, CallPlan
from tiletune.runtime.staging import copied
from tiletune.runtime.workspaces import capture_of


class DequantizingPlan:
    """The array library dequantises the weights, for a plain product."""

    def __init__(self, arrays: Arrays, layer: Layer, product: CallPlan) -> None:
        self._arrays, self._layer, self._product = arrays, layer, product

    def run(self, x: Array, w: Array, bias: Array, _: Array, __: Array, out: Array) -> Array:
        return self._product.run(x, self._dequantized(w), bias, None, None, out)

    def _dequantized(self, data: Array) -> Array:
        arrays = self._arrays
        device = arrays.view(data).device
        # Its indices come from the host, and CuPy's temporary arrays would not last.
        if device is not None and capture_of(arrays.stream(device)) is not None:
            raise NotFoundError(
                f"{self._layer} cannot be captured in a CUDA graph, as no kernel is loaded for it: "
                "call it once before the capture. A bundle must be from this version of tiletune"
            )
        return dequantized(arrays, data, self._layer)


class DequantizeKernelPlan(DequantizingPlan):
    """The weights are dequantised by the kernel that a final times before cuBLAS."""

    def __init__(
        self, arrays: Arrays, layer: Layer, product: CallPlan, device: Device, cubin: bytes
    ) -> None:
        super().__init__(arrays, layer, product)
        self._device, self._lock = device, Lock()
        self._dtype = arrays.dtype(layer.operation.dtype)
        with device.entered(primary=True):
            self._launcher = DequantizeLauncher(device.gate_kernels(cubin), layer)

    def _dequantized(self, data: Array) -> Array:
        arrays, device = self._arrays, self._device
        with device.entered(), self._lock:
            if arrays.address(data) % ALIGNMENT:
                data = copied(arrays, data)
            weights = arrays.scratch(data, self._layer[:2], self._dtype)
            stream = arrays.stream(device.index)
            self._launcher.launch(arrays.address(data), arrays.address(weights), stream)
        return weights


def in_packed_order(arrays: Arrays, x: Array, order: Array) -> Array:
    """With activation order, gathers the columns of x. Any other x is left for the planner."""
    if order is None or x.shape[-1:] != order.shape or x.device != order.device:
        return x
    if arrays.KNOWS_GRAPHS:
        return x.index_select(-1, order)
    return x.take(order, axis=-1, out=arrays.scratch(x, x.shape, x.dtype))
