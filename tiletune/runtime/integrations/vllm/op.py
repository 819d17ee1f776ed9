"""The op that chooses between our GEMM and vLLM's.

vLLM traces a model once for all token counts, and drops Dynamo's guards. So the choice is made
inside an op: at each call, or once for each CUDA graph as it is captured.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.torch_ops import define_op


class Switch(NamedTuple):
    # Both take the op's tensors.
    ours: Callable[..., Array]
    theirs: Callable[..., Array]
    # Where ours was the faster, and for which `form_of` the operands.
    tokens: frozenset[int]
    form: Hashable
    out_dtype: torch.dtype


# A graph names the key and not the layer, so that vLLM still compiles equal blocks once.
switches: dict[str, Switch] = {}


def form_of(x: Array, w: Array, w_scale: Array, bias: Array) -> Hashable:
    scales = None if w_scale is None else w_scale.shape
    return x.ndim, x.dtype, x.is_contiguous(), w.dtype, w.shape, w.stride(), scales, bias is None


def switched(key: str, x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array) -> Array:
    """`w` is [N, K]."""
    if torch.compiler.is_compiling():
        return torch.ops.tiletune.vllm_linear.default(x, x_scale, w, w_scale, bias, key)
    # vLLM's class of parameters makes every access to a shape or a stride slow.
    return _run(x, x_scale, w.data, w_scale, bias, key)


def _run(x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array, key: str) -> Array:
    switch = switches[key]
    is_ours = x.shape[0] in switch.tokens and form_of(x, w, w_scale, bias) == switch.form
    # Compiled code relies on the strides that `_fake` reports.
    return (switch.ours if is_ours else switch.theirs)(x, x_scale, w, w_scale, bias).contiguous()


def _fake(x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array, key: str) -> Array:
    return x.new_empty((*x.shape[:-1], w.shape[0]), dtype=switches[key].out_dtype)


define_op(
    "vllm_linear",
    "(Tensor x, Tensor? x_scale, Tensor w, Tensor? w_scale, Tensor? bias, str key) -> Tensor",
    _run,
    _fake,
)
