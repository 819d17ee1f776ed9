"""Shows how `patch` would fuse a model, on a copy that has no weights."""

from typing import Any

import torch

from tiletune.runtime.integrations.four_bit import pack_layer
from tiletune.runtime.integrations.fusion.fusing import fuse_model
from tiletune.runtime.integrations.layers import tune_layer
from tiletune.workloads.models.live.torch_module import four_bit_layers, weights_of


def fused_on_meta(model: Any, will_be_converted: bool) -> tuple[Any, list[str]]:
    """The copy after `patch(..., fuse_gate=True)`, and a note for each reason not to fuse."""
    copies: dict[int, Any] = {}

    # deepcopy would also copy caches, packed weights and whatever a hook holds.
    def copy_of(original: Any) -> Any:
        if id(original) in copies:
            return copies[id(original)]
        if isinstance(original, torch.nn.Module):
            copy = copies[id(original)] = object.__new__(type(original))
            vars(copy).update(vars(original))
            copy._non_persistent_buffers_set = set(original._non_persistent_buffers_set)
            for registry in "_modules", "_parameters", "_buffers":
                vars(copy)[registry] = {n: copy_of(v) for n, v in vars(original)[registry].items()}
        elif _is_dense_tensor(original):
            empty = torch.empty_like(original, device="meta")
            is_buffer = type(original) is torch.Tensor
            copies[id(original)] = empty if is_buffer else torch.nn.Parameter(empty, False)
        return copies.get(id(original), original)

    copy = copy_of(model)
    # The form is read from the original, since its zero points may have a say in it.
    for _, layer, form in four_bit_layers(model):
        pack_layer(copy_of(layer), form)
    for layer in list(filter(weights_of, copy.modules())):
        # A float32 layer has no gate, but it will not be float32 when it is patched.
        if will_be_converted and layer.weight.dtype != torch.float8_e4m3fn:
            for parameter in layer.parameters(recurse=False):
                parameter.data = parameter.bfloat16()
        tune_layer(layer)
    return copy, [_note(*each) for each in fuse_model(copy, with_gates=True).items()]


def _is_dense_tensor(held: Any) -> bool:
    is_plain = type(held) in (torch.Tensor, torch.nn.Parameter)
    return bool(is_plain and held.layout == torch.strided and not held.is_quantized)


def _note(reason: str, names: list[str]) -> str:
    others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"Not fused, in {names[0]}{others}: {reason}."
