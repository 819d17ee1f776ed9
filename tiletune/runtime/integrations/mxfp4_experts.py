"""Gives gpt-oss's MXFP4 experts packed weights in place of triton_kernels', and takes them back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.model.problems.packed_layout import padded_width
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.experts.moe import moe
from tiletune.runtime.integrations.classes import mix_in, restore, take_over_forward
from tiletune.runtime.integrations.experts import halved, load_chains
from tiletune.runtime.integrations.four_bit import load_dequantizer
from tiletune.runtime.packing.checkpoints import MXFP4_GROUP
from tiletune.runtime.packing.pack import pack, stored_mxfp4
from tiletune.runtime.packing.weights import PackedWeights, layer_of
from tiletune.workloads.models.live.mxfp4_experts import (
    BLOCK_FORWARD,
    PROJECTIONS,
    Mxfp4Experts,
    triton_tensors,
)

_GATE_UP, _DOWN = PROJECTIONS
_CONFIG = {"quant_method": "mxfp4"}
_NOT_TUNED = (
    "no kernel is tuned for {}, and without one each call would dequantise it. Tune the sizes that "
    "tiletune.shapes(model) lists"
)
_UNKNOWN_LAYOUT = "its weights are in a layout of triton_kernels that `patch` could not give back"


class TunedMxfp4Experts(torch.nn.Module):  # type: ignore[misc]
    """Its biases stay as they were. The kernels read copies, of the inputs' type and gate first."""

    tiletune_layers: dict[str, Layer]
    tiletune_dtype: Any

    def forward(self, hidden_states: Array, top_k_index: Array, top_k_weights: Array) -> Array:
        dtype = self.tiletune_dtype
        w13, w2 = (
            PackedWeights(getattr(self, f"tiletune_{name}"), *self.tiletune_layers[name])
            for name in PROJECTIONS
        )
        # Transformers' own kernels have no gradient either.
        with torch.no_grad():
            output = moe(
                hidden_states.to(dtype),
                w13,
                w2,
                top_k_index,
                top_k_weights if top_k_weights.dtype == dtype else top_k_weights.float(),
                activation="swiglu_oai",
                limit=float(self.limit),
                w13_bias=self.tiletune_gate_up_bias.to(dtype),
                w2_bias=self.tiletune_down_bias.to(dtype),
            )
        return output.to(hidden_states.dtype)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        """The copies keep their memory, as graphs need."""
        super()._load_from_state_dict(*arguments, **keywords)
        for name, values in _biases(self).items():
            with torch.inference_mode(getattr(self, name).is_inference()):
                getattr(self, name).copy_(values)


class TunedMxfp4Block(torch.nn.Module):  # type: ignore[misc]
    """Transformers' block sorts the tokens for triton_kernels. This passes the router's choice."""

    tiletune_hidden: dict[str, Any]

    def forward(self, hidden_states: Array) -> tuple[Array, Array]:
        tokens = hidden_states.reshape(-1, hidden_states.shape[-1])
        logits, weights, ids = self.router(tokens)
        return self.experts(tokens, ids, weights).reshape(hidden_states.shape), logits


@dataclass(eq=False)
class _PackedStorage:
    """Stands for the storage of a triton_kernels tensor, whose data it works out when asked.

    `save_pretrained` calls `storage.layout.unswizzle_data(storage.data)`. `data` is no array, so
    that no kernel can misread the packed bytes.
    """

    # The module's own, since a reference to the module would delay the freeing of its memory.
    buffers: dict[str, Array]
    projection: str
    layer: Layer
    # The rows of the gate, without padding. None for the down projection.
    pairs: int | None
    # "blocks" or "scales".
    part: str
    # The storage that it replaced, with its data on `meta`.
    original: Any

    @property
    def data(self) -> "_PackedStorage":
        return self

    layout = data

    def unswizzle_data(self, _: object) -> Array:
        return torch.cat([each.mT for each in self._experts()]).mT

    def restored(self) -> Any:
        storage, device = self.original, self._weights().data.device
        data = torch.empty_like(storage.data, device=device)
        for place, expert in enumerate(self._experts()):
            data[place] = storage.layout.swizzle_data(expert)[0]
        storage.data = data
        return storage

    def _weights(self) -> PackedWeights:
        return PackedWeights(self.buffers[f"tiletune_{self.projection}"], *self.layer)

    def _experts(self) -> Iterator[Array]:
        """Each as [1, bytes along K, N], with K contiguous."""
        weights = self._weights()
        for place in range(len(weights.data)):
            stored = stored_mxfp4(weights[place], self.pairs)
            yield stored[self.part].flatten(1)[None].mT


def take_experts(
    experts: Sequence[Mxfp4Experts], refused: dict[str, str]
) -> list[tuple[Layer, list[str], Sequence[KernelRange]]]:
    """Each size of layer, with its modules' names and its kernels. The rest go into `refused`."""
    found: defaultdict[tuple[Layer, int | None], list[Mxfp4Experts]] = defaultdict(list)
    for each in experts:
        bias = each.module.down_proj_bias
        if bias.is_meta or len(triton_tensors(each.module)) < 2 * len(PROJECTIONS):
            refused[each.path] = "its weights are offloaded, or have not been loaded"
        else:
            found[each.layer_in(), torch_arrays.view(bias).device].append(each)
    taken = []
    for (layer, index), same in found.items():
        spans = [] if index is None else load_chains(layer, index)
        for each in (each for each in same if not isinstance(each.module, TunedMxfp4Experts)):
            if index is not None and not any(span.config_id for span in spans):
                refused[each.path] = _NOT_TUNED.format(layer)
                continue
            try:
                _pack_experts(each)
            except InputError as error:
                refused[each.path] = str(error)
        if names := [each.path for each in same if each.path not in refused]:
            taken.append((layer, names, spans))
            if index is not None:
                load_dequantizer(index)
    return taken


def _pack_experts(experts: Mxfp4Experts) -> None:
    """Raises InputError, and changes nothing, if its tensors cannot be packed."""
    _, module, block = experts
    dtype, tensors = experts.layer_in().operation.dtype, triton_tensors(module)
    width, hidden = module.intermediate_size, module.hidden_size

    def packed_as(name: str, n: int, k: int) -> PackedWeights:
        blocks = _unswizzled(tensors[f"{name}_blocks"], n, k // 2)
        scales = _unswizzled(tensors[f"{name}_scales"], n, k // MXFP4_GROUP)
        stored = {"blocks": blocks.unflatten(2, (scales.shape[2], -1)), "scales": scales}
        return pack(stored, _CONFIG, dtype=dtype, interleaved=name == _GATE_UP)

    packed = {_GATE_UP: packed_as(_GATE_UP, 2 * width, hidden)}
    packed[_DOWN] = packed_as(_DOWN, hidden, width)
    mix_in(module, TunedMxfp4Experts)
    module.tiletune_layers = {name: layer_of(weights) for name, weights in packed.items()}
    module.tiletune_dtype = torch_arrays.dtype(dtype)
    buffers = {f"tiletune_{name}": weights.data for name, weights in packed.items()}
    for name, values in (buffers | _biases(module)).items():
        module.register_buffer(name, values, persistent=False)
    for name, tensor in tensors.items():
        (projection, _, part), storage = name.rpartition("_"), tensor.storage
        storage.data = torch.empty_like(storage.data, device="meta")
        layer, pairs = module.tiletune_layers[projection], width if projection == _GATE_UP else None
        tensor.storage = _PackedStorage(module._buffers, projection, layer, pairs, part, storage)
    mix_in(block, TunedMxfp4Block)
    block.tiletune_hidden = take_over_forward(block, BLOCK_FORWARD)


def unpack_experts(module: Any) -> None:
    """It restores the experts and their block, whichever this is."""
    if isinstance(module, TunedMxfp4Block):
        hidden = module.tiletune_hidden
        restore(module)
        module.__dict__.update(hidden)
    elif isinstance(module, TunedMxfp4Experts):
        for tensor in triton_tensors(module).values():
            tensor.storage = tensor.storage.restored()
        for name in [name for name in module._buffers if name.startswith("tiletune_")]:
            delattr(module, name)
        restore(module)


def _unswizzled(tensor: Any, rows: int, row_bytes: int) -> Array:
    """[experts, rows, row_bytes]. One expert at a time, as that takes several times its memory."""
    data, layout = tensor.storage.data, tensor.storage.layout
    if data.dtype != torch.uint8 or data.ndim != 3:
        raise InputError(_UNKNOWN_LAYOUT)
    whole = data.new_empty(len(data), rows, row_bytes)
    for place in range(len(data)):
        stored, matrix = data[place : place + 1], whole[place : place + 1].mT
        plain = layout.unswizzle_data(stored)
        if plain.shape != matrix.shape:
            raise InputError(_UNKNOWN_LAYOUT)
        if not torch.equal(layout.swizzle_data(matrix.copy_(plain)), stored):
            raise InputError(_UNKNOWN_LAYOUT)
    return whole


def _biases(module: Any) -> dict[str, Array]:
    gate_up, down = module.gate_up_proj_bias.detach(), module.down_proj_bias.detach()
    halves = halved(gate_up, 1).unflatten(1, (2, -1))
    padding = padded_width(module.intermediate_size) - module.intermediate_size
    gate_up = torch.nn.functional.pad(halves, (0, padding)).flatten(1)
    biases = {"tiletune_gate_up_bias": gate_up, "tiletune_down_bias": down}
    return {name: each.to(module.tiletune_dtype, copy=True) for name, each in biases.items()}
