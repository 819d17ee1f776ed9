"""The classes that `patch` gives to layers."""

from typing import Any

import torch

from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.integrations import quantizing
from tiletune.runtime.integrations.classes import mix_in, set_class
from tiletune.runtime.integrations.pytorch import is_left_to_pytorch, linear
from tiletune.workloads.models.live.module_classes import original_class
from tiletune.workloads.models.live.torch_module import Fp8Form, weights_of

# Of 4-bit weights: K, the inputs' type, the format, the group size, and 1 for zero points.
Packing = tuple[int, str, str, int, int]


class FusableLayer(torch.nn.Module):  # type: ignore[misc]
    """A layer whose weight has N outermost, so that it can be some of the rows of a larger GEMM."""

    # The `SharedInput` that it is a part of, and its place there.
    tiletune_group: Any = None
    tiletune_index = -1
    tiletune_fp8: Fp8Form | None = None
    tiletune_packing: Packing | None = None

    def stored_weight(self) -> Array:
        return self.weight

    def output_width(self) -> int:
        return int(self.weight.shape[0])

    def takes(self, x: Array) -> bool:
        """Whether the op can run this input with no conversion."""
        weight = self.weight
        is_alike = x.dtype == weight.dtype and x.device == weight.device
        return bool(is_alike and not is_left_to_pytorch(x, weight))

    def quantized(self, x: Array) -> tuple[Array, Array]:
        """The input as the op takes it, and its scales."""
        return x, None

    def weight_scales(self) -> Array:
        return None

    def fused_output(self, x: Array) -> Array:
        """None if the layer must compute its own."""
        group = self.tiletune_group
        return None if group is None else group.output(self.tiletune_index, x)


class TunedLinear(FusableLayer, torch.nn.Linear):  # type: ignore[misc]
    # `original_class` looks for this attribute.
    STANDS_FOR = torch.nn.Linear

    def forward(self, input: Array) -> Array:
        output = self.fused_output(input)
        return linear(input, self.weight, self.bias) if output is None else output


class TunedConv1D(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Array) -> Array:
        return linear(x, self.weight.T, self.bias)


class TunedFp8(FusableLayer):
    tiletune_fp8: Fp8Form

    def forward(self, input: Array) -> Array:
        output = self.fused_output(input)
        if output is not None:
            return output
        if not self.takes(input) or torch_arrays.wants_gradient(input, self.bias):
            return super().forward(input)
        x, x_scale = self.quantized(input)
        # FP8 weights are frozen, though Transformers leaves their `requires_grad` on.
        weight, w_scale = self.weight.detach(), self.weight_scales().detach()
        return linear(x, weight, self.bias, x_scale=x_scale, w_scale=w_scale)

    def takes(self, x: Array) -> bool:
        weight, bias = self.weight, self.bias
        # `.to(dtype)` converts FP8 weights and their scales too.
        return bool(
            weight.dtype == torch.float8_e4m3fn
            and getattr(self, self.tiletune_fp8.scale_name).dtype == torch.float32
            and x.dtype == torch.bfloat16
            and (bias is None or bias.dtype == x.dtype)
            and x.device == weight.device
            and _is_on_nvidia(x)
            and torch_arrays.is_plain(x)
            and torch_arrays.is_plain(weight)
            and not torch_arrays.is_transformed()
        )

    def quantized(self, x: Array) -> tuple[Array, Array]:
        if self.tiletune_fp8.scales == "block_scales":
            return quantizing.per_block(x)
        if self.tiletune_fp8.scales == "row_scales":
            return quantizing.per_token(x)
        return quantizing.per_tensor(x, self.activation_scale)

    def weight_scales(self) -> Array:
        scales = getattr(self, self.tiletune_fp8.scale_name)
        if self.tiletune_fp8.scales != "row_scales":
            return scales
        # With one scale of the weight, a call of one token would look per-tensor.
        return scales.reshape(-1).expand(self.weight.shape[0])


def tune_layer(module: Any) -> None:
    weights = weights_of(module)
    assert weights
    if weights.fp8:
        mix_in(module, TunedFp8)
        module.tiletune_fp8 = weights.fp8
    elif original_class(module) is torch.nn.Linear:
        set_class(module, TunedLinear)
    else:
        mix_in(module, TunedConv1D)


def _is_on_nvidia(x: Array) -> bool:
    return bool(x.is_cuda and torch.version.cuda)
