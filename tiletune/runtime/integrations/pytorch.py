"""`matmul` as a PyTorch op."""

from collections.abc import Sequence
from typing import Any

import torch

from tiletune.model.errors import InputError
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.torch_ops import define_op
from tiletune.runtime.decisions import decision_for
from tiletune.runtime.integrations.packed_op import packed_linear
from tiletune.runtime.packing.weights import PackedWeights
from tiletune.runtime.products.operands import terms_of


def linear(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    x_scale: Array = None,
    w_scale: Array = None,
    activation: str | None = None,
    fast_accum: bool = False,
) -> Array:
    """Computes `torch.nn.functional.linear` with the fastest measured kernel, or cuBLAS.

    It works under autograd, `torch.compile` and CUDA graphs. The kernel is chosen by M at each
    call.

    Args:
        x: The input, [..., K].
        w: The weights, [N, K], or 4-bit ones from `pack`.
        bias: An optional [N].
        x_scale: For FP8, the scales of `x`, as for `matmul`.
        w_scale: For FP8, the scales of `w`, as for `matmul`.
        activation: A gated activation, as for `matmul`.
        fast_accum: For FP8, allows fast accumulation, as for `matmul`.
    """
    if type(w) is PackedWeights:
        if x_scale is not None or w_scale is not None or fast_accum is not False:
            raise InputError("x_scale, w_scale and fast_accum are for FP8, not for packed weights")
        return packed_linear(x, w, bias, activation)
    if not isinstance(x, torch.Tensor) or not isinstance(w, torch.Tensor):
        raise InputError(f"x and w must be tensors, not {type(x).__name__} and {type(w).__name__}")
    # PyTorch's dispatcher is a third of a call's cost, and only tracing needs it.
    if not torch_arrays.is_traced(x, w, None, bias, x_scale, w_scale):
        return run_linear(x, w, bias, x_scale, w_scale, activation, fast_accum)
    if activation is not None or fast_accum is not False:
        _check_terms(x, w, x_scale, activation, fast_accum)
        # The backward pass needs the product, and keeping it is cheaper than computing it again.
        if x_scale is None and (
            torch_arrays.wants_gradient(x, w, bias) or is_left_to_pytorch(x, w)
        ):
            return torch_arrays.gated(linear(x, w, bias, w_scale=w_scale), str(activation))
    if x_scale is not None:
        if torch_arrays.is_transformed():
            raise InputError("FP8 is for inference: it has no gradient, and takes no torch.func")
    elif is_left_to_pytorch(x, w):
        return torch.nn.functional.linear(x, w, bias)
    elif x.is_cuda and torch.is_autocast_enabled("cuda") and x.dtype != torch.float64:
        x, bias = x.to(w.dtype), None if bias is None else bias.to(w.dtype)
    return torch.ops.tiletune.linear.default(x, w, bias, x_scale, w_scale, activation, fast_accum)


def _check_terms(
    x: Array, w: Array, x_scale: Array, activation: str | None, fast_accum: bool
) -> None:
    """For the calls that never reach the planner, which checks all others."""
    terms_of(activation, fast_accum)
    if fast_accum and x_scale is None:
        raise InputError("fast_accum is for FP8, which needs x_scale and w_scale")
    if activation and w.ndim == 2 and w.shape[0] % 2:
        raise InputError(f"{activation} needs an even N, not {w.shape[0]}")


def is_left_to_pytorch(x: Array, w: Array) -> bool:
    is_plain = torch_arrays.is_plain(x) and torch_arrays.is_plain(w)
    if torch_arrays.is_transformed() or not (is_plain or torch.compiler.is_exporting()):
        return True
    # Autocast caches converted weights only for PyTorch's own layer.
    if x.is_cuda:
        return bool(
            torch.is_autocast_enabled("cuda") and w.dtype != torch.get_autocast_dtype("cuda")
        )
    return bool(torch.is_autocast_enabled("cpu"))


def run_linear(
    x: Array,
    w: Array,
    bias: Array = None,
    x_scale: Array = None,
    w_scale: Array = None,
    activation: str | None = None,
    fast_accum: bool = False,
) -> Array:
    terms = () if activation is None and fast_accum is False else terms_of(activation, fast_accum)
    decision = decision_for(torch_arrays, x, w, bias, x_scale, w_scale, None, terms)
    # Compiled code relies on the strides that `_fake` reports.
    return decision.plan.run(x, w, bias, x_scale, w_scale, None).contiguous()


def _fake(
    x: Array,
    w: Array,
    bias: Array = None,
    x_scale: Array = None,
    w_scale: Array = None,
    activation: str | None = None,
    fast_accum: bool = False,
) -> Array:
    torch._check(w.ndim == 2 and x.ndim > 0, lambda: "x must be [..., K] and w [N, K]")
    torch._check(x.shape[-1] == w.shape[1], lambda: "x must be [..., K] and w [N, K]")
    dtype = x.dtype if x_scale is None else torch.bfloat16
    width = w.shape[0] if activation is None else w.shape[0] // 2
    return x.new_empty((*x.shape[:-1], width), dtype=dtype)


def _save_for_backward(ctx: Any, inputs: Sequence[Array], output: Array) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.is_scaled, ctx.is_gated = inputs[3] is not None, inputs[5] is not None


def _backward(ctx: Any, gradient: Array) -> tuple[Array, ...]:
    if ctx.is_scaled:
        raise InputError("tiletune.linear has no gradient for FP8: it is for inference")
    if ctx.is_gated:
        raise InputError(
            "this gate was fused for inference, and has no gradient: call or trace tiletune.linear "
            "with gradients enabled"
        )
    (x, w), (wants_x, wants_w, wants_bias) = ctx.saved_tensors, (*ctx.needs_input_grad, False)[:3]
    tokens = x.shape[:-1].numel()
    rows = gradient.reshape(tokens, w.shape[0])
    return (
        gradient @ w.conj() if wants_x else None,
        rows.T @ x.reshape(tokens, w.shape[1]).conj() if wants_w else None,
        rows.sum(0) if wants_bias else None,
        *(None,) * 4,
    )


define_op(
    "linear",
    "(Tensor x, Tensor w, Tensor? bias=None, Tensor? x_scale=None, Tensor? w_scale=None, "
    "str? activation=None, bool fast_accum=False) -> Tensor",
    run_linear,
    _fake,
    _backward,
    _save_for_backward,
)
