"""Runs calls of `moe` or `grouped_mm` whose arrays have one set of shapes, strides and types."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from threading import Lock

from tiletune.cuda.launching.chains import ChainFunction, ChainLauncher
from tiletune.model.errors import NotFoundError
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.device import Device
from tiletune.runtime.products.staging import copied

_ALIGNMENT = 16
# The names that PyTorch and NumPy give the types of topk_ids, and of packed weights.
_OUR_NAMES = {"int32": "i32", "int64": "i64", "uint8": "u8"}


class ChainPlan:
    """Everything that does not depend on an address is computed once."""

    def __init__(
        self,
        arrays: Arrays,
        device: Device,
        views: Mapping[str, View | None],
        problem: Problem,
        function: ChainFunction,
        limit: float,
    ) -> None:
        self._arrays, self._device, self._problem = arrays, device, problem
        self._function, self._limit = function, limit
        given = {name: view for name, view in views.items() if view is not None}
        self._shape = (*given["x"].shape[:-1], problem.operands["out"].shape[-1])
        self._names = [*given, "out", "workspace"]
        self._has_gaps = not all(view.is_dense for view in given.values())
        self._element_bytes = {name: _type_of(view)[1] for name, view in given.items()}
        self._workspace = (function.launch.workspace_bytes(problem),), arrays.dtype("uint8")
        self._launcher: ChainLauncher | None = None
        self._lock = Lock()

    def run(self, given: Sequence[Array]) -> Array:
        if not self._device.is_current():
            with self._device.entered():
                return self.run(given)
        arrays, x = self._arrays, given[0]
        inputs = [each for each in given if each is not None]
        addresses = list(map(arrays.address, inputs))
        if self._has_gaps or any(address % _ALIGNMENT for address in addresses):
            inputs = list(map(self._dense_and_aligned, inputs))
            addresses = list(map(arrays.address, inputs))
        out, workspace = arrays.empty(x, self._shape, x.dtype), arrays.scratch(x, *self._workspace)
        addresses += arrays.address(out), arrays.address(workspace)
        with self._lock:
            if self._launcher:
                self._launcher.set_addresses(tuple(addresses))
            else:
                self._launcher = ChainLauncher(
                    self._function,
                    self._problem,
                    dict(zip(self._names, addresses, strict=True)),
                    self._element_bytes,
                    {"limit": self._limit},
                )
            self._launcher.launch(arrays.stream(self._device.index))
        return out

    def _dense_and_aligned(self, array: Array) -> Array:
        arrays = self._arrays
        is_fit = arrays.view(array).is_dense and arrays.address(array) % _ALIGNMENT == 0
        return array if is_fit else copied(arrays, array)


class PytorchPlan:
    def __init__(self, activation: str, limit: float, for_autograd: bool = False) -> None:
        self._options = activation, limit, for_autograd

    def run(self, given: Sequence[Array]) -> Array:
        from tiletune.cuda.baselines.torch_experts import LayerTensors, expert_layer

        x, w13, w2, ids, weights, w13_bias, w2_bias, *scales = given
        if not x.numel():
            return x.clone()
        rows, ids, weights = (each.reshape(-1, each.shape[-1]) for each in (x, ids, weights))
        scales = [None if s is None else s.reshape(*s.shape, 1, 1).flatten(2) for s in scales]
        tensors = LayerTensors(rows, w13, w2, ids, weights, w13_bias, w2_bias, *scales)
        return expert_layer(tensors, *self._options).view(x.shape)


class PytorchOnCupyPlan:
    """Lends CuPy's arrays to PyTorch, on CuPy's stream."""

    def __init__(self, arrays: Arrays, plan: PytorchPlan, reason: str) -> None:
        self._arrays, self._plan, self._reason = arrays, plan, reason

    def run(self, given: Sequence[Array]) -> Array:
        if not find_spec("torch"):
            raise NotFoundError(f"moe needs PyTorch here, because {self._reason}: install torch")
        from tiletune.cuda.baselines import torch_tensors

        arrays, x = self._arrays, given[0]
        out = arrays.empty(x, x.shape, x.dtype)
        if not x.size:
            return out
        dense = [a if a is None or arrays.view(a).is_dense else copied(arrays, a) for a in given]
        *tensors, result = (
            None
            if each is None
            else torch_tensors.tensor_at(
                arrays.address(each), _type_of(arrays.view(each))[0], each.shape
            )
            for each in (*dense, out)
        )
        with x.device, torch_tensors.on_stream(arrays.stream(x.device.id)):
            assert result is not None
            result.copy_(self._plan.run(tensors))
        return out


def _type_of(view: View) -> tuple[str, int]:
    """Its name among ARRAY_TYPES, and its bytes."""
    name = _OUR_NAMES.get(view.dtype, view.dtype)
    return name, ARRAY_TYPES[name].bytes
