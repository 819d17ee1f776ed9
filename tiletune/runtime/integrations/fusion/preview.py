"""Shows how `patch` would fuse a model, on a copy that has no weights."""

from typing import Any

import torch

from tiletune.runtime.integrations.fusion.fusing import fuse_model
from tiletune.runtime.integrations.layers import tune_layer
from tiletune.workloads.models.torch_module import weights_of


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
            for registry in "_modules", "_parameters":
                vars(copy)[registry] = {n: copy_of(v) for n, v in vars(original)[registry].items()}
        elif type(original) is torch.nn.Parameter and original.layout == torch.strided:
            copies[id(original)] = torch.nn.Parameter(
                torch.empty_like(original, device="meta"), requires_grad=False
            )
        return copies.get(id(original), original)

    copy = copy_of(model)
    for layer in list(filter(weights_of, copy.modules())):
        # A float32 layer has no gate, but it will not be float32 when it is patched.
        if will_be_converted and layer.weight.dtype != torch.float8_e4m3fn:
            for parameter in layer.parameters(recurse=False):
                parameter.data = parameter.bfloat16()
        tune_layer(layer)
    return copy, [_note(*each) for each in fuse_model(copy, with_gates=True).items()]


def _note(reason: str, names: list[str]) -> str:
    others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"Not fused, in {names[0]}{others}: {reason}."
