"""A call of `moe` on 4-bit weights. It is planned for as the matrices that those stand for."""

from collections.abc import Sequence
from dataclasses import replace

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.experts import GATED_ACTIVATIONS, as_experts
from tiletune.model.problems.kinds.mixed_input import as_mixed_input
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.packed_layout import padded_width
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.device import device_at
from tiletune.runtime.experts.arguments import LayerArrays, check_activation, layer_problem
from tiletune.runtime.experts.planner import (
    LayerDecision,
    LayerPlan,
    find_chain,
    obstacle_to_layer,
    pytorch_plan,
    views_of,
)
from tiletune.runtime.packing.plans import Dequantizer
from tiletune.runtime.packing.weights import PackedWeights, form_of
from tiletune.runtime.products.operands import dequantized_view
from tiletune.runtime.sources import Source
from tiletune.runtime.workspaces import capture_of


def is_packed(w13: Array, w2: Array, w13_scale: Array, w2_scale: Array) -> bool:
    """Raises InputError unless both weights are packed alike, or neither is."""
    if type(w13) is not PackedWeights and type(w2) is not PackedWeights:
        return False
    if type(w13) is not type(w2) or form_of(w13) != form_of(w2):
        raise InputError("w13 and w2 must both be packed, in one format and for one type")
    if w13_scale is not None or w2_scale is not None:
        raise InputError("w13_scale and w2_scale are for FP8: packed weights hold their own scales")
    return True


def decide_packed_layer(
    source: Source,
    arrays: Arrays,
    given: Sequence[Array],
    activation: str,
    limit: float,
    of_w13: Layer,
    of_w2: Layer,
) -> LayerDecision:
    """`given` has the weights' data."""
    views, width = views_of(arrays, given), of_w2.k
    if activation in GATED_ACTIVATIONS and of_w13.n == 2 * padded_width(width) != 2 * width:
        # `pack` padded the gate and up. The blocks of w2 already reach that far along K.
        of_w2 = of_w2._replace(k=padded_width(width))
    bias = views.w13_bias
    if of_w2.k == width or bias is None or bias.shape[1:] != (2 * width,):
        return _decide(source, arrays, views, activation, limit, of_w13, of_w2)
    padded = bias._replace(shape=(bias.shape[0], of_w13.n), strides=(of_w13.n, 1))
    views = views._replace(w13_bias=padded)
    decision = _decide(source, arrays, views, activation, limit, of_w13, of_w2)
    return decision._replace(plan=_BiasPaddingPlan(arrays, of_w2.k, decision.plan))


def _decide(
    source: Source,
    arrays: Arrays,
    views: LayerArrays[View],
    activation: str,
    limit: float,
    of_w13: Layer,
    of_w2: Layer,
) -> LayerDecision:
    w13 = dequantized_view("w13", views.w13, of_w13, views.x)
    w2 = dequantized_view("w2", views.w2, of_w2, views.x)
    dense = views._replace(w13=w13, w2=w2)
    check_activation(activation, limit)
    problem, packed = layer_problem(dense, activation), as_mixed_input(of_w2.operation)
    operation = replace(
        as_experts(problem.operation),
        weights=packed.weights,
        group_size=packed.group_size,
        zero_points=packed.zero_points,
    )
    problem = problem.doing(operation)
    obstacle = obstacle_to_layer(dense, problem)
    found = find_chain(source, arrays, views._asdict(), problem, obstacle, limit)
    if isinstance(found, LayerDecision):
        return found

    device, cubin = None if w2.device is None else device_at(w2.device), None
    if device and device.gpu.arch in ARCHITECTURES:
        with device.entered():
            may_compile = capture_of(arrays.stream(device.index)) is None
        cubin = source.gate_cubin(device.gpu, may_compile)
        found = found._replace(is_final=found.is_final and (bool(cubin) or may_compile))
    plan = _DequantizingPlan(
        Dequantizer(arrays, of_w13, w13, device, cubin),
        Dequantizer(arrays, of_w2, w2, device, cubin),
        pytorch_plan(arrays, activation, limit, found.reason),
    )
    return found.leave_to(plan, problem, "expert layer")


class _BiasPaddingPlan:
    """Pads each half of `w13_bias` to the width of the padded weights."""

    def __init__(self, arrays: Arrays, width: int, layer: LayerPlan) -> None:
        self._arrays, self._width, self._layer = arrays, width, layer

    def run(self, given: Sequence[Array]) -> Array:
        tensors, width = LayerArrays[Array](*given), self._width
        bias: Array = tensors.w13_bias
        half = bias.shape[1] // 2
        padded = self._arrays.scratch(bias, (len(bias), 2 * width), bias.dtype)
        padded[...] = 0
        padded[:, :half], padded[:, width : width + half] = bias[:, :half], bias[:, half:]
        return self._layer.run(tensors._replace(w13_bias=padded))


class _DequantizingPlan:
    def __init__(self, of_w13: Dequantizer, of_w2: Dequantizer, layer: LayerPlan) -> None:
        self._of_w13, self._of_w2, self._layer = of_w13, of_w2, layer

    def run(self, given: Sequence[Array]) -> Array:
        x, w13, w2, *others = given
        return self._layer.run((x, self._of_w13(w13), self._of_w2(w2), *others))
