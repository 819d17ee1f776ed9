"""Verifies an output that a launcher allocates and returns, with no copy among what is timed.

The launcher's own allocation is served from the bench's array, guard bands and all. An output that
comes from any other operation is copied there after the launch.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from tiletune.cuda.baselines.torch_tensors import bytes_at, tensor_at, torch_type
from tiletune.kernels.user.python.torch_tracing import ALLOCATIONS, ZEROED_ALLOCATIONS
from tiletune.model.errors import InputError
from tiletune.model.kernels.array_types import ARRAY_TYPES


class Output(NamedTuple):
    address: int
    dtype: str
    elements: int

    @property
    def bytes(self) -> int:
        return self.elements * ARRAY_TYPES[self.dtype].bytes


class Allocations(TorchFunctionMode):  # type: ignore[misc]
    """Numbers the allocations of one call. `served` has the outputs, by those numbers."""

    def __init__(self, served: Mapping[int, Output] | None = None, poisons: bool = False) -> None:
        super().__init__()
        self._served, self._poisons = served, poisons
        self._count = 0
        # Held while a first call is watched, so that no two of them have one address.
        self.made: list[Any] = []

    def __torch_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.__name__, keywords or {}
        if name not in ALLOCATIONS and name not in ZEROED_ALLOCATIONS:
            return function(*arguments, **keywords)
        output, self._count = (self._served or {}).get(self._count), self._count + 1
        if output:
            like = function(*arguments, **{**keywords, "device": "meta"})
            if like.untyped_storage().nbytes() == output.bytes:
                elements = bytes_at(output.address, output.bytes).view(like.dtype)
                tensor = elements.as_strided(like.shape, like.stride())
                return tensor if name in ALLOCATIONS else tensor.zero_()
        tensor = function(*arguments, **keywords)
        if self._served is None:
            self.made.append(tensor)
        elif self._poisons and name in ALLOCATIONS:
            _poison(tensor)
        return tensor


class ReturnedOutputs:
    def __init__(self, first_call: Allocations, returned: Mapping[str, Any]) -> None:
        numbers = {each.data_ptr(): number for number, each in enumerate(first_call.made)}
        self._numbers = {
            name: numbers[tensor.data_ptr()]
            for name, tensor in returned.items()
            if tensor.data_ptr() in numbers and tensor.is_contiguous()
        }
        # A launcher that allocates once returns these again.
        self._first = list(returned.values())
        # What the last call returned for an output, where that is not the output itself.
        self._elsewhere: dict[Output, Any] = {}

    @property
    def are_in_one_place(self) -> bool:
        return len({each.data_ptr() for each in self._elsewhere.values()}) < len(self._elsewhere)

    def allocations(self, targets: Mapping[str, Output], poisons: bool) -> Allocations:
        return Allocations({number: targets[n] for n, number in self._numbers.items()}, poisons)

    def keep(self, targets: Mapping[str, Output], returned: Mapping[str, Any]) -> None:
        for name, tensor in returned.items():
            output = targets[name]
            if (tensor.dtype, tensor.numel()) != (torch_type(output.dtype), output.elements):
                raise InputError(
                    f"it returns {tensor.numel():,} elements of {tensor.dtype} for {name}, which "
                    f"has {output.elements:,} of {output.dtype}"
                )
            self._elsewhere.pop(output, None)
            if tensor.data_ptr() != output.address or not tensor.is_contiguous():
                self._elsewhere[output] = tensor

    def poison(self, targets: Mapping[str, Output]) -> None:
        held = (self._elsewhere[output] for output in self._elsewhere.keys() & targets.values())
        for tensor in (*self._first, *held):
            _poison(tensor)

    def collect(self, targets: Mapping[str, Output]) -> None:
        for output in self._elsewhere.keys() & targets.values():
            tensor = self._elsewhere[output].detach()
            tensor_at(output.address, output.dtype, tensor.shape).copy_(tensor.clone())


def _poison(tensor: Any) -> None:
    """Sets all bits, as the bench does. It may be a view, so only its own elements are touched."""
    same_width = getattr(torch, f"int{8 * tensor.element_size()}", None)
    if same_width and tensor.numel() and 0 not in tensor.stride():
        tensor.detach().view(same_width).fill_(-1)
