"""Finds the layers of a patched model that can be one GEMM, and makes them so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.packed_layout import BLOCK_ROWS
from tiletune.runtime.integrations.classes import mix_in, restore
from tiletune.runtime.integrations.four_bit import are_same_order
from tiletune.runtime.integrations.fusion import storage
from tiletune.runtime.integrations.fusion.blocks import (
    GatedBlock,
    SharedInput,
    SharedInputBlock,
    is_hooked,
)
from tiletune.runtime.integrations.fusion.forward_source import NotFusedError
from tiletune.runtime.integrations.fusion.gated_mlp import gated_mlp
from tiletune.runtime.integrations.fusion.shared_input import first_called
from tiletune.runtime.integrations.layers import FusableLayer, TunedConv1D
from tiletune.workloads.models.live.module_classes import original_class
from tiletune.workloads.models.live.torch_module import weights_of
from tiletune.workloads.models.roles import FUSIONS, GATE_UP_ROLES, roles_of
from tiletune.workloads.models.weight import Weight

_GATED_TYPES = (torch.bfloat16, torch.float16, torch.float8_e4m3fn)
_FUSED_ROLES = set(GATE_UP_ROLES).union(*FUSIONS)


def fuse_model(model: Any, with_gates: bool) -> dict[str, list[str]]:
    """Returns the names of the layers that could not be fused as asked, by the reason."""
    tied, refused = storage.tied_in(model), defaultdict[str, list[str]](list)
    for path, block in model.named_modules():
        if isinstance(block, TunedConv1D) and id(block.weight) not in tied and not is_hooked(block):
            # An engine makes such a weight K-major as it loads it, so a config lists it so.
            storage.transpose_in_memory(block.weight)
            block.tiletune_is_moved = True
        for names, reason in _fuse_block(path, block, tied, with_gates):
            refused[reason] += [f"{path}.{name}".removeprefix(".") for name in names]
    return dict(refused)


def separate_weights(layer: Any) -> None:
    if getattr(layer, "tiletune_is_moved", False):
        for held in *layer.parameters(recurse=False), *layer.buffers(recurse=False):
            storage.separate(held)


def _fuse_block(
    path: str, block: Any, tied: set[int], with_gates: bool
) -> list[tuple[list[str], str]]:
    if isinstance(block, GatedBlock | SharedInputBlock):
        restore(block)
    groups, refused = [], []
    for role, names in _candidates(path, block):
        wants_gate = with_gates and role in GATE_UP_ROLES
        if len(names) == 1 and not wants_gate:
            continue
        try:
            layers = _checked_layers(block, names, tied)
            if wants_gate and (reason := _fuse_gate(block, names, layers)):
                refused.append((names, f"the activation runs apart, because {reason}"))
            if len(names) > 1 and not isinstance(block, GatedBlock):
                groups.append(_share_input(block, names, layers))
        except NotFusedError as error:
            refused.append((names, str(error)))
    if groups:
        mix_in(block, SharedInputBlock)
        block.tiletune_groups = tuple(groups)
    return refused


def _candidates(path: str, block: Any) -> Iterator[tuple[str, list[str]]]:
    """What a config's listing fuses, by role. Names only nominate layers, and prove nothing."""
    children = [name for name, child in block._modules.items() if child is not None]
    # Where the block's path says nothing, as when it is the whole model, its class may.
    for place in (path, type(block).__name__.lower()):
        roles = roles_of([Weight(f"{place}.{name}", 1, 1, False) for name in children])
        if _FUSED_ROLES.intersection(roles):
            break
    by_role = dict(zip(roles, children, strict=True))
    for parts, role in FUSIONS.items():
        if by_role.keys() >= set(parts) and not (role == "qk" and "v" in roles):
            yield role, [by_role.pop(part) for part in parts]
    yield from ((role, [by_role[role]]) for role in GATE_UP_ROLES if role in by_role)


def _checked_layers(block: Any, names: Sequence[str], tied: set[int]) -> list[Any]:
    layers = [getattr(block, name) for name in names]
    if not all(map(_is_taken, layers)):
        raise NotFusedError("one of them is wrapped, as by an adapter, or is left alone")
    if "forward" in vars(block) or any(map(is_hooked, layers)):
        raise NotFusedError("there is a hook on them, or a replaced forward, as for offloading")
    if len(layers) == 1:
        return layers
    if any(id(each) in tied for layer in layers for each in (layer, *layer.parameters())):
        raise NotFusedError("one of them shares its weights with another layer")
    if len({layer.bias is None for layer in layers}) > 1:
        raise NotFusedError("only some of them have a bias")
    weights = [layer.stored_weight() for layer in layers]
    forms = {(layer.tiletune_fp8, layer.tiletune_packing) for layer in layers}
    if len(forms) > 1 or len({(weight.dtype, weight.device) for weight in weights}) > 1:
        raise NotFusedError("their types or devices differ")
    if len({weight.shape[1] for weight in weights}) > 1:
        raise NotFusedError("they may read different inputs")
    if not all(weight.is_contiguous() for weight in weights):
        raise NotFusedError("a weight is not contiguous")
    _check_quantization(layers)
    return layers


def _is_taken(layer: Any) -> bool:
    return isinstance(layer, FusableLayer) and bool(layer.tiletune_packing or weights_of(layer))


def _check_quantization(layers: Sequence[Any]) -> None:
    first, widths = layers[0], [layer.output_width() for layer in layers]
    if first.tiletune_packing:
        if any(width % BLOCK_ROWS for width in widths):
            raise NotFusedError("a block of 4-bit weights would lie across two of them")
        if not all(are_same_order(first.tiletune_order, each.tiletune_order) for each in layers):
            raise NotFusedError("their activation orders differ")
    elif fp8 := first.tiletune_fp8:
        if fp8.scales == "block_scales":
            if any(width % SCALE_BLOCK for width in widths):
                raise NotFusedError("a block of FP8 scales would lie across two of them")
        elif any(getattr(layer, fp8.scale_name).numel() == 1 for layer in layers):
            raise NotFusedError("each has a per-tensor FP8 scale of its own")


def _fuse_gate(block: Any, names: Sequence[str], layers: Sequence[Any]) -> str | None:
    """Returns why not, if it cannot."""
    widths = [layer.output_width() for layer in layers]
    if layers[0].stored_weight().dtype not in _GATED_TYPES:
        return "only bf16, f16 and FP8 kernels have one"
    if len(set(widths)) > 1 or sum(widths) % 2:
        return "gate and up differ in width"
    try:
        mlp = gated_mlp(block, names)
    except NotFusedError as error:
        return str(error)
    _join(layers)
    mix_in(block, GatedBlock)
    block.tiletune_mlp = mlp
    return None


def _share_input(block: Any, names: Sequence[str], layers: Sequence[Any]) -> SharedInput:
    forward = original_class(block).forward  # type: ignore[attr-defined]
    group = SharedInput(names, first_called(forward, names))
    _join(layers)
    for index, layer in enumerate(layers):
        layer.tiletune_group, layer.tiletune_index = group, index
    return group


def _join(layers: Sequence[Any]) -> None:
    if len(layers) == 1 or layers[0].stored_weight().is_meta:
        return
    storage.join([layer.stored_weight() for layer in layers])
    fp8 = layers[0].tiletune_fp8
    for name in ("bias", fp8.scale_name) if fp8 else ("bias",):
        if getattr(layers[0], name) is not None:
            storage.join([getattr(layer, name) for layer in layers])
    for layer in layers:
        layer.tiletune_is_moved = True
