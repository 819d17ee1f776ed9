"""What a call on packed weights runs around another plan."""

from threading import Lock

from tiletune.cuda.baselines.dequantize import DequantizeLauncher, can_dequantize
from tiletune.model.errors import NotFoundError
from tiletune.model.problems.kinds.mixed_input import as_mixed_input
from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.device import Device
from tiletune.runtime.packing.weights import PackedWeights
from tiletune.runtime.products.plans import ALIGNMENT, CallPlan
from tiletune.runtime.products.staging import copied
from tiletune.runtime.workspaces import capture_of


class Dequantizer:
    """Gives the matrix, or the experts' matrices, that a layer's data stands for.

    With a binary that has it, the kernel that a final times does that, and otherwise the library.
    """

    def __init__(
        self,
        arrays: Arrays,
        layer: Layer,
        view: View,
        device: Device | None = None,
        cubin: bytes | None = None,
    ) -> None:
        """`view` is that of the dequantised weights."""
        self._arrays, self._layer, self._view, self._lock = arrays, layer, view, Lock()
        self._kernel: tuple[Device, DequantizeLauncher] | None = None
        if device and cubin and can_dequantize(cubin):
            with device.entered(primary=True):
                kernels, operation = device.gate_kernels(cubin), as_mixed_input(layer.operation)
                self._kernel = device, DequantizeLauncher(kernels, operation, view.shape)

    def __call__(self, data: Array) -> Array:
        arrays, view = self._arrays, self._view
        if not self._kernel:
            self._refuse_capture()
            return PackedWeights(data, *self._layer).dequantize()
        device, launcher = self._kernel
        with device.entered(), self._lock:
            if arrays.address(data) % ALIGNMENT:
                data = copied(arrays, data)
            weights = arrays.scratch(data, view.shape, arrays.dtype(view.dtype))
            launcher.launch(
                arrays.address(data), arrays.address(weights), arrays.stream(device.index)
            )
        return weights

    def _refuse_capture(self) -> None:
        """The library's indices come from the host, and CuPy's temporary arrays would not last."""
        device = self._view.device
        if device is not None and capture_of(self._arrays.stream(device)) is not None:
            raise NotFoundError(
                f"{self._layer} cannot be captured in a CUDA graph, as no kernel is loaded for it: "
                "call it once before the capture. A bundle must be from this version of tiletune"
            )


class DequantizingPlan:
    """A plain product, on the dequantised weights."""

    def __init__(self, dequantize: Dequantizer, product: CallPlan) -> None:
        self._dequantize, self._product = dequantize, product

    def run(self, x: Array, w: Array, bias: Array, _: Array, __: Array, out: Array) -> Array:
        return self._product.run(x, self._dequantize(w), bias, None, None, out)


def in_packed_order(arrays: Arrays, x: Array, order: Array) -> Array:
    """With activation order, gathers the columns of x. Any other x is left for the planner."""
    if order is None or x.shape[-1:] != order.shape or x.device != order.device:
        return x
    if arrays.KNOWS_GRAPHS:
        return x.index_select(-1, order)
    return x.take(order, axis=-1, out=arrays.scratch(x, x.shape, x.dtype))
