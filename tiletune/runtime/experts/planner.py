"""Decides what runs a call of `moe` or `grouped_mm`: a tuned chain of kernels, or PyTorch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.experts import as_experts
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.device import device_at
from tiletune.runtime.experts.arguments import LayerArrays, check_activation, layer_problem
from tiletune.runtime.experts.plans import ChainPlan, PytorchOnCupyPlan, PytorchPlan
from tiletune.runtime.planner import Choice
from tiletune.runtime.sources import Source
from tiletune.runtime.workspaces import capture_of


class LayerPlan(Protocol):
    def run(self, given: Sequence[Array], /) -> Array: ...


class LayerDecision(NamedTuple):
    choice: Choice
    plan: LayerPlan
    # What to tell a user who expects a tuned kernel. Each text is shown once.
    warning: str | None = None
    # Whether it may be cached. A later call, outside a graph capture, may do better.
    is_final: bool = True


class NoKernel(NamedTuple):
    reason: str
    # Whether PyTorch is what the user should expect here.
    is_expected: bool = False
    is_final: bool = True

    def leave_to(self, plan: LayerPlan, problem: Problem, what: str) -> LayerDecision:
        layer = Layer(problem.n, problem.k, problem.operation)
        warning = None if self.is_expected else f"PyTorch runs the {what} {layer}: {self.reason}"
        choice = Choice(str(problem), "pytorch", None, self.reason)
        return LayerDecision(choice, plan, warning, self.is_final)


def decide_layer(
    source: Source, arrays: Arrays, given: Sequence[Array], activation: str, limit: float
) -> LayerDecision:
    views = views_of(arrays, given)
    check_activation(activation, limit)
    problem = layer_problem(views, activation)
    found = find_chain(
        source, arrays, views._asdict(), problem, obstacle_to_layer(views, problem), limit
    )
    if isinstance(found, LayerDecision):
        return found
    plan = pytorch_plan(arrays, activation, limit, found.reason)
    return found.leave_to(plan, problem, "expert layer")


def pytorch_plan(arrays: Arrays, activation: str, limit: float, reason: str) -> LayerPlan:
    plan = PytorchPlan(activation, limit)
    return plan if arrays.KNOWS_GRAPHS else PytorchOnCupyPlan(arrays, plan, reason)


def views_of(arrays: Arrays, given: Sequence[Array]) -> LayerArrays[View]:
    for name, array in zip(LayerArrays._fields, given, strict=True):
        is_optional = name.endswith(("_bias", "_scale"))
        if not isinstance(array, arrays.TYPE) and not (array is None and is_optional):
            raise InputError(
                f"x is a {arrays.TYPE.__name__}, and {name} is a {type(array).__name__}"
            )
    return LayerArrays._make(None if each is None else arrays.view(each) for each in given)


def obstacle_to_layer(views: LayerArrays[View], problem: Problem) -> str | None:
    operation = as_experts(problem.operation)
    if views.x.dtype not in ("bf16", "f16") or views.x.dtype != operation.out_dtype:
        return f"no kernel takes {views.x.dtype} tokens with {operation.dtype} weights"
    if obstacle := operation.obstacle:
        return f"no kernel runs expert layers with {obstacle.what}"
    return None if views.w13.is_dense and views.w2.is_dense else "the weights are not contiguous"


def find_chain(
    source: Source,
    arrays: Arrays,
    views: Mapping[str, View | None],
    problem: Problem,
    obstacle: str | None,
    limit: float = 0,
) -> LayerDecision | NoKernel:
    """`obstacle` is why no kernel could take these arrays, even on the right GPU."""
    x = views["x"]
    if not problem.m:
        return NoKernel("there are no tokens", is_expected=True)
    if x is None or x.device is None:
        return NoKernel("the arrays are not on an NVIDIA GPU", is_expected=True)
    device = device_at(x.device)
    if device.gpu.arch != "sm90":
        return NoKernel(f"the kernels are for sm90, and {device.gpu.name} is {device.gpu.arch}")
    if obstacle:
        return NoKernel(obstacle)
    with device.entered():
        may_compile = capture_of(arrays.stream(device.index)) is None
    table = source.table(Layer(problem.n, problem.k, problem.operation), device.gpu, may_compile)
    if table is None:
        reason = "it was first seen in a graph capture, where nothing is compiled"
        return NoKernel(reason, is_final=False)
    if not (span := table.span_at(problem.m)):
        return NoKernel(f"nothing that was measured on {device.gpu.name} covers this size")
    within = "this M" if span.last == span.first else f"M from {span.first} to {span.last}"
    if span.config_id is None:
        return NoKernel(f"no kernel was measured to be faster at {within}")
    function = device.chain_function(table.kernels[span.config_id])
    return LayerDecision(
        Choice(str(problem), "tiletune", span.config_id, f"it is the fastest at {within}"),
        ChainPlan(arrays, device, views, problem, function, limit),
    )
