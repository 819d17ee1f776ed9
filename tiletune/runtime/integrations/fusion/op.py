"""The op that runs several layers as one GEMM.

It takes each layer's own parameters, and looks at their addresses when it runs, which traced code
cannot do. So no fused weight is kept that `.to()` or a new parameter could leave stale.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.packed_layout import BLOCK_ROWS
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.torch_ops import define_op
from tiletune.runtime.integrations.fusion.storage import are_adjacent, stacked
from tiletune.runtime.integrations.packed_op import run_packed
from tiletune.runtime.integrations.pytorch import run_linear
from tiletune.runtime.packing.weights import layer_in_form

# In place of a layer's `Packing`.
_NOT_PACKED = 0, "", "none", 0, 0
_MOVED = (
    "the weights of fused layers were moved or replaced, so each layer runs alone: call "
    "tiletune.patch again, with fuse or fuse_gate, to fuse them"
)


def fused_linear(x: Array, layers: Sequence[Any], activation: str | None) -> Array:
    """The layers' outputs side by side, or their gate. It has no gradient."""
    weights = [layer.stored_weight() for layer in layers]
    biases = [layer.bias for layer in layers if layer.bias is not None]
    x, x_scale = layers[0].quantized(x)
    w_scales = [] if x_scale is None else [layer.weight_scales() for layer in layers]
    run = torch.ops.tiletune.fused_linear.default
    run = run if torch_arrays.is_traced(x, weights[0], None) else _run
    packing = layers[0].tiletune_packing or _NOT_PACKED
    return run(x, weights, biases, x_scale, w_scales, activation, *packing)


def _run(
    x: Array,
    weights: Sequence[Array],
    biases: Sequence[Array],
    x_scale: Array,
    w_scales: Sequence[Array],
    activation: str | None,
    *packing: Any,
) -> Array:
    def multiply(w: Array, bias: Array, w_scale: Array, gate: str | None) -> Array:
        if packing == _NOT_PACKED:
            return run_linear(x, w, bias, x_scale, w_scale, gate)
        return run_packed(x, w, bias, layer_in_form(BLOCK_ROWS * len(w), *packing), gate)

    operands = weights, biases, w_scales
    if len(weights) == 1 or all(are_adjacent(parts) for parts in operands if parts):
        w, bias, w_scale = (stacked(parts) if parts else None for parts in operands)
        return multiply(w, bias, w_scale, activation)
    warnings.warn(_MOVED, stacklevel=1)
    products = []
    for index in range(len(weights)):
        w, bias, w_scale = (parts[index] if parts else None for parts in operands)
        products.append(multiply(w, bias, w_scale, None))
    product = torch.cat(products, -1)
    return product if activation is None else torch_arrays.gated(product, activation)


def _fake(
    x: Array,
    weights: Sequence[Array],
    biases: Sequence[Array],
    x_scale: Array,
    w_scales: Sequence[Array],
    activation: str | None,
    *packing: Any,
) -> Array:
    n = sum(weight.shape[0] for weight in weights) * (BLOCK_ROWS if weights[0].ndim > 2 else 1)
    dtype = x.dtype if x_scale is None else torch.bfloat16
    return x.new_empty((*x.shape[:-1], n if activation is None else n // 2), dtype=dtype)


def _backward(ctx: Any, gradient: Array) -> None:
    raise InputError(
        "these layers were fused for inference, and have no gradient: trace the model with "
        "gradients enabled"
    )


define_op(
    "fused_linear",
    "(Tensor x, Tensor[] weights, Tensor[] biases, Tensor? x_scale, Tensor[] w_scales, "
    "str? activation, int k, str dtype, str format, int group_size, int zero_points) -> Tensor",
    _run,
    _fake,
    _backward,
)
