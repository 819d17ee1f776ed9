"""Decides what runs a call of `moe`: a tuned chain of kernels, or PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

from tiletune.model.errors import InputError
from tiletune.model.kinds.experts import as_experts
from tiletune.model.layer import Layer
from tiletune.model.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.device import device_at
from tiletune.runtime.experts.arguments import LayerArrays, check_activation, layer_problem
from tiletune.runtime.experts.plans import ChainPlan, PytorchOnCupyPlan, PytorchPlan
from tiletune.runtime.planner import Choice
from tiletune.runtime.sources import Source
from tiletune.runtime.workspaces import capture_of


class LayerDecision(NamedTuple):
    choice: Choice
    plan: ChainPlan | PytorchPlan | PytorchOnCupyPlan
    # What to tell a user who expects a tuned kernel. It is the same at every count of tokens.
    warning: str | None = None
    # Whether it may be cached. A later call, outside a graph capture, may do better.
    is_final: bool = True


class _NoKernel(NamedTuple):
    reason: str
    # Whether PyTorch is what the user should expect here.
    is_expected: bool = False
    is_final: bool = True


def decide_layer(
    source: Source, arrays: Arrays, given: Sequence[Array], activation: str, limit: float
) -> LayerDecision:
    views = views_of(arrays, given)
    check_activation(activation, limit)
    problem = layer_problem(views, activation)
    found = _find_kernel(source, arrays, views, problem, limit)
    if isinstance(found, LayerDecision):
        return found
    plan = PytorchPlan(activation, limit)
    layer = Layer(problem.n, problem.k, problem.operation)
    return LayerDecision(
        Choice(str(problem), "pytorch", None, found.reason),
        plan if arrays.KNOWS_GRAPHS else PytorchOnCupyPlan(arrays, plan, found.reason),
        None if found.is_expected else f"PyTorch runs the expert layer {layer}: {found.reason}",
        found.is_final,
    )


def views_of(arrays: Arrays, given: Sequence[Array]) -> LayerArrays[View]:
    for name, array in zip(LayerArrays._fields, given, strict=True):
        is_optional = name.endswith(("_bias", "_scale"))
        if not isinstance(array, arrays.TYPE) and not (array is None and is_optional):
            raise InputError(
                f"x is a {arrays.TYPE.__name__}, and {name} is a {type(array).__name__}"
            )
    return LayerArrays._make(None if each is None else arrays.view(each) for each in given)


def _find_kernel(
    source: Source, arrays: Arrays, views: LayerArrays[View], problem: Problem, limit: float
) -> LayerDecision | _NoKernel:
    if not problem.m:
        return _NoKernel("there are no tokens", is_expected=True)
    if views.x.device is None:
        return _NoKernel("the arrays are not on an NVIDIA GPU", is_expected=True)
    device, operation = device_at(views.x.device), as_experts(problem.operation)
    if device.gpu.arch != "sm90":
        return _NoKernel(f"the kernels are for sm90, and {device.gpu.name} is {device.gpu.arch}")
    if views.x.dtype not in ("bf16", "f16") or views.x.dtype != operation.out_dtype:
        return _NoKernel(f"no kernel takes {views.x.dtype} tokens with {operation.dtype} weights")
    if obstacle := operation.obstacle:
        return _NoKernel(f"no kernel runs expert layers with {obstacle.what}")
    if not (views.w13.is_dense and views.w2.is_dense):
        return _NoKernel("the weights are not contiguous")
    with device.entered():
        may_compile = capture_of(arrays.stream(device.index)) is None
    table = source.table(Layer(problem.n, problem.k, operation), device.gpu, may_compile)
    if table is None:
        reason = "it was first seen in a graph capture, where nothing is compiled"
        return _NoKernel(reason, is_final=False)
    if not (span := table.span_at(problem.m)):
        return _NoKernel(f"nothing that was measured on {device.gpu.name} covers this size")
    within = "this M" if span.last == span.first else f"M from {span.first} to {span.last}"
    if span.config_id is None:
        return _NoKernel(f"PyTorch is the faster at {within}", is_expected=True)
    function = device.chain_function(table.kernels[span.config_id])
    return LayerDecision(
        Choice(str(problem), "tiletune", span.config_id, f"it is the fastest at {within}"),
        ChainPlan(arrays, device, views, problem, function, limit),
    )
