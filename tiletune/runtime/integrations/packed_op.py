"""`matmul` on packed weights as a PyTorch op."""

from collections.abc import Sequence
from typing import Any

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.torch_ops import define_op
from tiletune.runtime.decisions import decision_for
from tiletune.runtime.packing.plans import in_packed_order
from tiletune.runtime.packing.weights import (
    PackedWeights,
    dequantized,
    form_of,
    layer_in_form,
    layer_of,
)
from tiletune.runtime.products.operands import terms_of


def packed_linear(x: Array, w: PackedWeights, bias: Array, activation: str | None) -> Array:
    if not isinstance(x, torch.Tensor) or not isinstance(w.data, torch.Tensor):
        names = type(x).__name__, type(w.data).__name__
        raise InputError(f"x and the packed weights must be tensors, not {' and '.join(names)}")
    x = in_packed_order(torch_arrays, x, w.order)
    if not torch_arrays.is_traced(x, w.data, None, bias):
        return run_packed(x, w.data, bias, layer_of(w), activation)
    if torch_arrays.is_transformed():
        raise InputError("packed weights take neither torch.func nor forward-mode autograd")
    terms_of(activation, False)
    if activation and torch_arrays.wants_gradient(x, bias):
        return torch_arrays.gated(_traced(x, w, bias, None), activation)
    return _traced(x, w, bias, activation)


def _traced(x: Array, w: PackedWeights, bias: Array, activation: str | None) -> Array:
    if torch.is_autocast_enabled(x.device.type):
        dtype = torch_arrays.dtype(w.operation.dtype)
        x, bias = x.to(dtype), None if bias is None else bias.to(dtype)
    form = form_of(w)
    return torch.ops.tiletune.packed_linear.default(x, w.data, bias, activation, w.n, w.k, *form)


def run_packed(x: Array, data: Array, bias: Array, layer: Layer, activation: str | None) -> Array:
    terms = () if activation is None else terms_of(activation, False)
    decision = decision_for(torch_arrays, x, data, bias, None, None, None, terms, layer)
    # Compiled code relies on the strides that `_fake` reports.
    return decision.plan.run(x, data, bias, None, None, None).contiguous()


def _run_op(x: Array, data: Array, bias: Array, activation: str | None, *form: Any) -> Array:
    with torch.autocast(x.device.type, enabled=False):
        return run_packed(x, data, bias, layer_in_form(*form), activation)


def _fake(x: Array, data: Array, bias: Array, activation: str | None, *form: Any) -> Array:
    n, k = form[:2]
    torch._check(x.ndim > 0 and x.shape[-1] == k, lambda: "x must be [..., K] and w [N, K]")
    return x.new_empty((*x.shape[:-1], n if activation is None else n // 2))


def _save_for_backward(ctx: Any, inputs: Sequence[Any], output: Array) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.is_gated, ctx.form = inputs[3] is not None, inputs[4:]


def _backward(ctx: Any, gradient: Array) -> tuple[Array, ...]:
    """The weights are frozen. They are dequantised again, so that no copy is kept."""
    if ctx.is_gated:
        raise InputError(
            "this gate was traced for inference, and has no gradient: trace tiletune.linear with "
            "gradients enabled"
        )
    layer, (wants_x, _, wants_bias) = layer_in_form(*ctx.form), ctx.needs_input_grad[:3]
    return (
        gradient @ dequantized(torch_arrays, ctx.saved_tensors[0], layer) if wants_x else None,
        None,
        gradient.reshape(-1, layer.n).sum(0) if wants_bias else None,
        *(None,) * 7,
    )


define_op(
    "packed_linear",
    "(Tensor x, Tensor data, Tensor? bias, str? activation, int n, int k, str dtype, str weights, "
    "int group_size, int zero_points) -> Tensor",
    _run_op,
    _fake,
    _backward,
    _save_for_backward,
)
