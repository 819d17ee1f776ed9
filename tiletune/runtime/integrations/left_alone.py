"""Says which of a model's matrices `patch` has no kernel for, and why."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from tiletune.runtime.integrations.four_bit import TunedFourBit
from tiletune.workloads.models.live.module_classes import original_class
from tiletune.workloads.models.live.module_experts import obstacle_of
from tiletune.workloads.models.live.mxfp4_experts import triton_tensors
from tiletune.workloads.models.live.torch_module import (
    expert_layers,
    kind_of_matrices,
    own_parameters,
    weights_of,
)

# `patch` warns if it takes less than this share of the bytes of the model's matrices.
_LEAST_SHARE = 0.1


def report_left_alone(model: Any, refused: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns the modules' names by the reason, and warns if they are nearly the whole model.

    `refused` says, by name, why a 4-bit layer or an expert layer was not taken after all.
    """
    names, sizes, taken = defaultdict(list), Counter[str](), 0
    experts = {each.module for each in expert_layers(model) if each.path not in refused}
    for name, module in model.named_modules():
        if weights_of(module) or isinstance(module, TunedFourBit) or module in experts:
            taken += _bytes(module)
        elif kind := kind_of_matrices(module):
            reason = f"{kind}: {refused.get(name) or _why(name, module)}"
            names[reason].append(name)
            sizes[reason] += _bytes(module)
    total = taken + sizes.total()
    if not taken and not names:
        warnings.warn("tiletune.patch found no linear layer in this model", stacklevel=3)
    elif not taken or taken < _LEAST_SHARE * total:
        warnings.warn(
            f"tiletune.patch took only {taken / max(total, 1):.1%} of the bytes of this model's "
            f"matrices. The largest part of the rest is {sizes.most_common(1)[0][0]}",
            stacklevel=3,
        )
    return dict(names)


def _tensors(module: Any) -> list[Any]:
    held = *own_parameters(module), *module.buffers(recurse=False)
    return [each for each in held if not torch.nn.parameter.is_lazy(each)]


def _bytes(module: Any) -> int:
    stored = (tensor.storage.data for tensor in triton_tensors(module).values())
    held = *_tensors(module), *filter(torch.is_tensor, stored)
    return sum(each.numel() * each.itemsize for each in held)


def _why(name: str, module: Any) -> str:
    matrices = [each for each in _tensors(module) if each.ndim > 1]
    is_stack = any(each.ndim > 2 for each in matrices)
    if is_stack and "expert" in f"{name} {type(module).__name__}".lower():
        return obstacle_of(module) or "the count of experts for each token is not known"
    if not all(each.is_floating_point() or each.is_complex() for each in matrices):
        return "its integer weights are in no form that `patch` can pack"
    if any(each.itemsize == 1 for each in matrices):
        return "no kernel takes this form of FP8"
    if original_class(module) is torch.nn.Linear:
        return "the kernels need a plain parameter, and a bias of the same type"
    return "its forward may compute something else than a linear layer's"
