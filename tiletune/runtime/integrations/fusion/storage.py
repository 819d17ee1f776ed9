"""Lays parameters out one after another in memory, and finds them so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array


def are_adjacent(parts: Sequence[Array]) -> bool:
    first = parts[0]
    end = first.data_ptr()
    for part in parts:
        if part.data_ptr() != end or part.dtype != first.dtype or not part.is_contiguous():
            return False
        end += part.nbytes
    # An allocator can put separate tensors side by side too.
    storage = first.untyped_storage()
    return bool(end <= storage.data_ptr() + storage.nbytes())


def stacked(parts: Sequence[Array]) -> Array:
    """Adjacent parts as one tensor, with no copy."""
    first = parts[0]
    if len(parts) == 1:
        return first
    rows = sum(part.shape[0] for part in parts)
    # An axis of one element may have any stride, so the first part's own do not serve.
    strides = [first.shape[axis:].numel() for axis in range(1, first.ndim + 1)]
    return first.as_strided((rows, *first.shape[1:]), strides)


def join(parameters: Sequence[Array]) -> None:
    """Makes them views of one tensor. Each stays the same object, as an optimizer needs."""
    first = parameters[0]
    if are_adjacent(parameters):
        return
    sizes = [parameter.numel() for parameter in parameters]
    with _moving(first):
        whole = first.new_empty(sum(sizes))
        for parameter, piece in zip(parameters, whole.split(sizes), strict=True):
            parameter.data = piece.view(parameter.shape).copy_(parameter)


def transpose_in_memory(parameter: Array) -> None:
    with _moving(parameter):
        parameter.data = parameter.T.contiguous().T


def separate(parameter: Array) -> None:
    """Gives it contiguous memory of its own again."""
    if not torch_arrays.is_plain(parameter):
        return
    if not parameter.is_contiguous() or parameter.untyped_storage().nbytes() > parameter.nbytes:
        with _moving(parameter):
            parameter.data = parameter.clone(memory_format=torch.contiguous_format)


def tied_in(model: Any) -> set[int]:
    """The ids of the layers and tensors that the model reaches in more than one way."""
    seen: set[int] = set()
    tied: set[int] = set()
    extents = defaultdict(list)
    for module in model.modules():
        for held in chain(*(each.values() for each in _registries(module))):
            (tied if id(held) in seen else seen).add(id(held))
            if torch_arrays.is_plain(held) and not held.is_meta:
                extents[held.device].append((held.data_ptr(), held.nbytes, id(held)))
    for on_device in extents.values():
        end = last = 0
        for start, size, identity in sorted(on_device):
            if start < end:
                tied |= {identity, last}
            end, last = max((end, last), (start + size, identity))
    return tied


def _registries(module: Any) -> tuple[dict[str, Any], ...]:
    """The public iterators would hide a second name for the same object."""
    return module._modules, module._parameters, module._buffers


@contextmanager
def _moving(parameter: Array) -> Iterator[None]:
    """A copy must be an inference tensor only if the parameter is one."""
    with torch.inference_mode(parameter.is_inference()), torch.no_grad():
        yield
