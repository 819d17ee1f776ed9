"""`moe` as a PyTorch op, for the calls that a compiler, autograd or a tensor subclass must see."""

from collections.abc import Sequence

import torch

from tiletune.model.errors import InputError
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.experts.arguments import check_activation, layer_problem
from tiletune.runtime.experts.calls import run_call
from tiletune.runtime.experts.packed import decide_packed_layer
from tiletune.runtime.experts.planner import decide_layer, views_of
from tiletune.runtime.experts.plans import PytorchPlan
from tiletune.runtime.packing.weights import PackedWeights, form_of, layer_in_form

_OP, _PACKED_OP = "tiletune::moe", "tiletune::packed_moe"


def traced_layer(given: Sequence[Array], activation: str, limit: float) -> Array:
    x, w13, w2, ids, weights, w13_bias, w2_bias, w13_scale, w2_scale = given
    is_compiling = torch.compiler.is_compiling()
    if not is_compiling:
        check_activation(activation, limit)
        layer_problem(views_of(torch_arrays, given), activation)
    if w13_scale is not None:
        if torch_arrays.wants_gradient(x, weights, w13_bias, w2_bias):
            raise InputError("tiletune.moe has no gradient for FP8: it is for inference")
        # FP8 weights are frozen, though Transformers leaves their `requires_grad` on.
        frozen = (each.detach() for each in (w13, w2, w13_scale, w2_scale))
        w13, w2, w13_scale, w2_scale = frozen
    elif torch_arrays.wants_gradient(*given) or torch_arrays.is_transformed():
        return PytorchPlan(activation, limit, for_autograd=True).run(given)
    return torch.ops.tiletune.moe.default(
        x, w13, w2, ids, weights, w13_bias, w2_bias, w13_scale, w2_scale, activation, limit
    )


def traced_packed_layer(
    given: Sequence[Array], activation: str, limit: float, w13: PackedWeights, w2: PackedWeights
) -> Array:
    if torch_arrays.wants_gradient(*given) or torch_arrays.is_transformed():
        raise InputError("tiletune.moe has no gradient for 4-bit weights: it is for inference")
    extents = w13.n, w13.k, w2.n, w2.k
    return torch.ops.tiletune.packed_moe.default(
        *given[:7], activation, limit, extents, *form_of(w2)
    )


def _run_packed(*arguments: Array) -> Array:
    given, (activation, limit, extents, *form) = (*arguments[:7], None, None), arguments[7:]
    layers = layer_in_form(*extents[:2], *form), layer_in_form(*extents[2:], *form)
    with torch.autocast(arguments[0].device.type, enabled=False):
        return run_call(decide_packed_layer, torch_arrays, given, activation, limit, *layers)


def _run(*arguments: Array) -> Array:
    *given, activation, limit = arguments
    # The result has x's type, as `_fake` says, whatever autocast would do to the fallback.
    with torch.autocast(given[0].device.type, enabled=False):
        return run_call(decide_layer, torch_arrays, given, activation, limit)


def _fake(x: Array, *_: Array) -> Array:
    return x.new_empty(x.shape)


torch.library.define(
    _OP,
    "(Tensor x, Tensor w13, Tensor w2, Tensor topk_ids, Tensor topk_weights, Tensor? w13_bias, "
    "Tensor? w2_bias, Tensor? w13_scale, Tensor? w2_scale, str activation, float limit) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_OP, "CompositeExplicitAutograd", _run)
torch.library.register_fake(_OP, _fake)
torch.library.define(
    _PACKED_OP,
    "(Tensor x, Tensor w13, Tensor w2, Tensor topk_ids, Tensor topk_weights, Tensor? w13_bias, "
    "Tensor? w2_bias, str activation, float limit, int[] extents, str dtype, str weights, "
    "int group_size, int zero_points) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_PACKED_OP, "CompositeExplicitAutograd", _run_packed)
torch.library.register_fake(_PACKED_OP, _fake)
