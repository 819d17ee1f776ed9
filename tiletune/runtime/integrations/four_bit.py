"""Gives a 4-bit layer packed weights in place of its codes, and takes them back."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.model.problems.kinds.mixed_input import as_mixed_input
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.decisions import current_source
from tiletune.runtime.device import device_at
from tiletune.runtime.integrations.classes import mix_in, restore, take_over_forward
from tiletune.runtime.integrations.layers import FusableLayer, Packing
from tiletune.runtime.integrations.packed_op import packed_linear
from tiletune.runtime.packing.checkpoints import stored_codes
from tiletune.runtime.packing.conversions import zeros
from tiletune.runtime.packing.pack import pack
from tiletune.runtime.packing.plans import in_packed_order
from tiletune.runtime.packing.weights import PackedWeights, form_of, layer_of
from tiletune.workloads.models.live.four_bit_modules import FourBitForm

# compressed-tensors' hook, which decompresses a whole model at its first call.
_HOOK = "ct_decompress_hook"
_OF_FUSION = ("tiletune_group", "tiletune_index", "tiletune_is_moved")


class TunedFourBit(FusableLayer):
    """Its scales and zero points stay as they were. Only the codes are not kept twice."""

    tiletune_four_bit: FourBitForm
    tiletune_packing: Packing
    tiletune_data: Array
    tiletune_order: Array

    def forward(self, input: Array) -> Array:
        output = self.fused_output(input)
        if output is not None:
            return output
        n, k, operation = self.tiletune_layer
        weights = PackedWeights(self.tiletune_data, n, k, operation, self.tiletune_order)
        dtype, bias = self.tiletune_dtype, self.bias
        bias = None if bias is None else bias.to(dtype)
        return packed_linear(input.to(dtype), weights, bias, None).to(input.dtype)

    def stored_weight(self) -> Array:
        return self.tiletune_data

    def output_width(self) -> int:
        return int(self.tiletune_layer.n)

    def takes(self, x: Array) -> bool:
        return bool(
            x.dtype == self.tiletune_dtype
            and (self.bias is None or self.bias.dtype == x.dtype)
            and x.shape[-1:] == (self.tiletune_layer.k,)
            and x.device == self.tiletune_data.device
            and torch_arrays.is_plain(x)
            and not torch_arrays.is_transformed()
            and not torch.is_autocast_enabled(x.device.type)
        )

    def quantized(self, x: Array) -> tuple[Array, Array]:
        return in_packed_order(torch_arrays, x, self.tiletune_order), None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + self.tiletune_four_bit.names[0]] = _codes(self)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        """The packed weights keep their memory if they can, as fused layers and graphs need."""
        data, order = self.tiletune_data, self.tiletune_order
        own = {name: value for name, value in vars(self).items() if name in _OF_FUSION}
        form, packing = self.tiletune_four_bit, self.tiletune_packing
        unpack_layer(self)
        self._load_from_state_dict(*arguments, **keywords)
        pack_layer(self, form)
        is_alike = (self.tiletune_packing, self.tiletune_data.device) == (packing, data.device)
        if is_alike and are_same_order(order, self.tiletune_order):
            with torch.inference_mode(data.is_inference()):
                self.tiletune_data, self.tiletune_order = data.copy_(self.tiletune_data), order
            self.__dict__.update(own)


def are_same_order(first: Array, second: Array) -> bool:
    if first is None or second is None:
        return first is second
    return bool(first.is_meta or torch.equal(first, second))


def pack_layer(module: Any, form: FourBitForm) -> None:
    """Raises InputError, and changes nothing, if `pack` refuses its tensors."""
    if isinstance(module, TunedFourBit):
        return
    weights = _packed(module, form)
    name, packed = form.names[0], weights.operation
    was_parameter = isinstance(getattr(module, name), torch.nn.Parameter)
    delattr(module, name)
    mix_in(module, TunedFourBit)
    module.register_buffer("tiletune_data", weights.data, persistent=False)
    module.register_buffer("tiletune_order", weights.order, persistent=False)
    # The tensors may have zero points that the config denies.
    operation = replace(packed, epilogue=form.layer.operation.epilogue)
    module.tiletune_four_bit = form._replace(layer=form.layer._replace(operation=operation))
    module.tiletune_layer, module.tiletune_was_parameter = layer_of(weights), was_parameter
    module.tiletune_packing = weights.k, *form_of(weights)
    module.tiletune_dtype = torch_arrays.dtype(packed.dtype)
    module.tiletune_hidden = _hide_from_compressed_tensors(module)


def _packed(module: Any, form: FourBitForm) -> PackedWeights:
    """On `meta` there is nothing to read, and only the shape is made."""
    codes, (n, k, operation) = getattr(module, form.names[0]), form.layer
    if not codes.is_meta:
        return pack({name: getattr(module, name, None) for name in form.names}, form.settings)
    data = codes.new_empty(as_mixed_input(operation).layout.shape(n, k), dtype=torch.uint8)
    return PackedWeights(data, n, k, replace(operation, epilogue="none"))


def unpack_layer(module: Any) -> None:
    if not isinstance(module, TunedFourBit):
        return
    codes, name, hidden = _codes(module), module.tiletune_four_bit.names[0], module.tiletune_hidden
    was_parameter = module.tiletune_was_parameter
    del module.tiletune_data, module.tiletune_order
    restore(module)
    module.__dict__.update(hidden)
    if was_parameter:
        module.register_parameter(name, torch.nn.Parameter(codes, requires_grad=False))
    else:
        module.register_buffer(name, codes)


def load_dequantizer(index: int) -> None:
    """The fallback's kernel, which a graph capture could not compile."""
    gpu = device_at(index).gpu
    current_source().gate_cubin(gpu, may_compile=gpu.arch in ARCHITECTURES)


def suspend_decompression(model: Any) -> None:
    """Removes the hook if nothing is left for it. Otherwise it passes over the packed layers."""
    handle = vars(model).get(_HOOK)
    if not handle or not any(isinstance(each, TunedFourBit) for each in model.modules()):
        return
    model.tiletune_hook = model._forward_pre_hooks[handle.id]
    if not any(hasattr(each, "quantization_scheme") for each in model.modules()):
        vars(model).pop(_HOOK).remove()


def resume_decompression(model: Any) -> None:
    hook = vars(model).pop("tiletune_hook", None)
    if hook and _HOOK not in vars(model):
        setattr(model, _HOOK, model.register_forward_pre_hook(hook))


def _hide_from_compressed_tensors(module: Any) -> dict[str, Any]:
    """Its scheme marks a layer for decompression, and it gives each a `forward` of its own."""
    own = vars(module)
    if "quantization_scheme" not in own:
        return {}
    scheme = {"quantization_scheme": own.pop("quantization_scheme")}
    return scheme | take_over_forward(module, "quantized_forward")


def _codes(module: Any) -> Array:
    """The tensor that the packed weights took the place of."""
    (n, k, operation), data = module.tiletune_layer, module.tiletune_data
    layout = as_mixed_input(operation).layout
    codes = layout.unpack(data, n, k, partial(zeros, torch_arrays, data)).codes
    if (order := module.tiletune_order) is not None:
        codes = codes[:, order.argsort()]
    return stored_codes(torch_arrays, codes, module.tiletune_four_bit.settings["quant_method"])
