"""The classes that `patch` gives to the blocks whose layers it fuses.

A block may be changed afterwards, by a hook or an adapter. So each call checks it again, and runs
the block's own code wherever there is doubt.
"""

from collections.abc import Sequence
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as torch_module

from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.torch_arrays import wants_gradient
from tiletune.runtime.integrations.fusion.op import fused_linear
from tiletune.runtime.integrations.fusion.storage import are_adjacent
from tiletune.runtime.integrations.layers import FusableLayer

# The names of the layers that are one GEMM, and its gate.
Fusion = tuple[Sequence[str], str | None]


class SharedInput:
    """Layers that a block calls with one input. The first call computes the outputs of all."""

    def __init__(self, names: Sequence[str], first: int) -> None:
        self.names, self.first = tuple(names), first
        # These two are set only while the block's `forward` runs.
        self.layers: Sequence[Any] | None = None
        self.waiting: tuple[Array, int, list[Array]] | None = None

    def layers_in(self, block: Any) -> list[Any] | None:
        layers = _fusable_layers(block, self.names)
        if layers is None or any(layer.tiletune_index != i for i, layer in enumerate(layers)):
            return None
        return layers

    def output(self, index: int, x: Array) -> Array:
        """None if the layer must compute its own."""
        layers, waiting = self.layers, self.waiting
        if layers is None:
            return None
        # Another thread's outputs may be on another stream.
        thread = 0 if torch.compiler.is_compiling() else get_ident()
        if index == self.first:
            if not _take(layers, x):
                self.waiting = None
                return None
            widths = [layer.output_width() for layer in layers]
            outputs = list(fused_linear(x, layers, None).split(widths, -1))
            waiting = self.waiting = x, thread, outputs
        if waiting is None or waiting[0] is not x or waiting[1] != thread:
            return None
        output, waiting[2][index] = waiting[2][index], None
        # The block's code may rely on these strides. Inductor folds the copy into its reader.
        return None if output is None else output.contiguous()


class SharedInputBlock(torch.nn.Module):  # type: ignore[misc]
    tiletune_groups: Sequence[SharedInput]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # Compiled activation checkpointing allows no change of state, so training makes none.
        if torch.is_grad_enabled() and wants_gradient(*args, *kwargs.values(), *self.parameters()):
            return super().forward(*args, **kwargs)
        for group in self.tiletune_groups:
            group.layers, group.waiting = group.layers_in(self), None
        try:
            return super().forward(*args, **kwargs)
        finally:
            for group in self.tiletune_groups:
                group.layers, group.waiting = None, None

    def tiletune_fusions(self) -> list[Fusion]:
        groups = self.tiletune_groups
        return [(group.names, None) for group in groups if _are_joined(group.layers_in(self))]


class GatedMlp(NamedTuple):
    """A `forward` that is `after(activation(gate(x)) * up(x))`, and nothing else."""

    input_name: str
    # Gate then up, or the one layer that holds both.
    names: tuple[str, ...]
    gate: str
    # The attribute that holds the activation, and its class. None where a function is called.
    activation: tuple[str, type] | None
    # The modules that follow, in order.
    after: tuple[str, ...]


class GatedBlock(torch.nn.Module):  # type: ignore[misc]
    tiletune_mlp: GatedMlp

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        mlp, layers = self.tiletune_mlp, self._gate_and_up()
        x = args[0] if args else kwargs.get(mlp.input_name)
        if layers is None or len(args) + len(kwargs) != 1 or not _take(layers, x):
            return super().forward(*args, **kwargs)
        x = fused_linear(x, layers, mlp.gate)
        for name in mlp.after:
            x = getattr(self, name)(x)
        return x

    def tiletune_fusions(self) -> list[Fusion]:
        mlp = self.tiletune_mlp
        return [(mlp.names, mlp.gate)] if _are_joined(self._gate_and_up()) else []

    def _gate_and_up(self) -> list[Any] | None:
        mlp = self.tiletune_mlp
        if mlp.activation is not None:
            activation = getattr(self, mlp.activation[0])
            if type(activation) is not mlp.activation[1] or is_hooked(activation):
                return None
        return _fusable_layers(self, mlp.names)


def is_hooked(module: Any) -> bool:
    """Whether a call of it runs anything but its class's `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or "forward" in module.__dict__
    )


def _fusable_layers(block: Any, names: Sequence[str]) -> list[Any] | None:
    layers = [getattr(block, name) for name in names]
    for layer in layers:
        # A subclass, as a parametrization or FSDP makes, may have code of its own.
        is_ours = isinstance(layer, FusableLayer) and "STANDS_FOR" in type(layer).__dict__
        if not is_ours or is_hooked(layer):
            return None
        if _form(layer) != _form(layers[0]):
            return None
    return layers


def _form(layer: Any) -> tuple[object, ...]:
    return layer.bias is None, layer.tiletune_fp8, layer.tiletune_packing


def _take(layers: Sequence[Any], x: object) -> bool:
    return isinstance(x, torch.Tensor) and all(
        layer.takes(x) and not wants_gradient(x, layer.stored_weight(), layer.bias)
        for layer in layers
    )


def _are_joined(layers: Sequence[Any] | None) -> bool:
    if layers is None:
        return False
    weights = [layer.stored_weight() for layer in layers]
    return len(weights) == 1 or weights[0].is_meta or are_adjacent(weights)
