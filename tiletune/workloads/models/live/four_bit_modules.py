"""The PyTorch layers that hold 4-bit weights as a checkpoint does, so that `patch` can pack them.

Their libraries are optional, so the classes are known by name.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.layer import Layer
from tiletune.workloads.models.live.torch_types import INPUT_TYPES
from tiletune.workloads.models.quantization.schemes import read_scheme

_LINEAR = "torch.nn.modules.linear.Linear"
_GPTQ = "gptqmodel.nn_modules.qlinear.torch.TorchLinear"
_AWQ = "gptqmodel.nn_modules.qlinear.torch_awq.AwqTorchLinear"
# An int32 of eight symmetric zero points.
_ALL_EIGHTS = 0x88888888 - 2**32


class FourBitForm(NamedTuple):
    # A quantization_config for this layer alone.
    settings: Mapping[str, Any]
    # The attributes that hold its codes, its scales, and then any others.
    names: tuple[str, ...]
    layer: Layer


def four_bit_form(module: Any, class_path: str) -> FourBitForm | None:
    """None for any other module, and for one with more to compute than the product."""
    if form := vars(module).get("tiletune_four_bit"):
        return form  # type: ignore[no-any-return]
    if class_path == _LINEAR:
        names: tuple[str, ...] = ("weight_packed", "weight_scale", "weight_shape")
        names += ("weight_zero_point", "weight_g_idx")
        settings = _compressed_settings(module)
    elif class_path in (_GPTQ, _AWQ):
        names, settings = (
            ("qweight", "scales", "qzeros", "g_idx"),
            _gptqmodel_settings(module, class_path),
        )
    else:
        return None
    if not settings or getattr(module, names[0], None) is None:
        return None
    if not (dtype := INPUT_TYPES.get(getattr(module, names[1]).dtype)):
        return None
    scheme = {**settings, **settings.get("config_groups", {}).get("only", {})}
    try:
        storage = read_scheme(scheme, dtype)
        form = {name: getattr(storage, name) for name in ("weights", "group_size", "zero_points")}
        epilogue = "none" if module.bias is None else "bias"
        operation = MixedInput.parse(dtype=dtype, epilogue=epilogue, **form)
    except InputError:
        return None
    if operation.layout.obstacle:
        return None
    return FourBitForm(settings, names, Layer(module.out_features, module.in_features, operation))


def _compressed_settings(module: Any) -> dict[str, Any] | None:
    scheme = getattr(module, "quantization_scheme", None)
    if scheme is None or scheme.input_activations or scheme.output_activations:
        return None
    weights = scheme.model_dump(mode="json", include={"weights"})["weights"]
    if not weights or weights["type"] != "int":
        return None
    groups = {"only": {"weights": weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": groups,
    }


def _gptqmodel_settings(module: Any, class_path: str) -> dict[str, Any] | None:
    extras = ("adapter", "online_full_had", "online_partial_had")
    if any(getattr(module, name, None) for name in extras) or module.pack_dtype != torch.int32:
        return None
    settings = {"bits": module.bits, "group_size": module.requested_group_size}
    if class_path == _AWQ:
        return settings | {"quant_method": "awq"}
    # Loading converts the first format's zero points, and the layer's forward relies on that.
    if module.qzero_format() != 2:
        return None
    # A layer that Transformers has loaded says so even if its checkpoint is not symmetric.
    is_symmetric = module.sym and (module.qzeros.is_meta or (module.qzeros == _ALL_EIGHTS).all())
    return settings | {"quant_method": "gptq", "format": "gptq_v2", "sym": bool(is_symmetric)}
