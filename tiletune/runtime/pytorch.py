"""`matmul` as a PyTorch op, and in the place of a model's nn.Linear layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.model.errors import InputError

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install tiletune with its `torch` extra") from error

from tiletune.model.layer import Layer, Span
from tiletune.runtime import torch_arrays
from tiletune.runtime.arrays import Array, View
from tiletune.runtime.device import device_at
from tiletune.runtime.matmul import current_source, decision_for
from tiletune.runtime.operands import Views, problem_of

_OP = "tiletune::linear"


def linear(
    x: Array, w: Array, bias: Array = None, *, x_scale: Array = None, w_scale: Array = None
) -> Array:
    """As torch.nn.functional.linear. The kernel is chosen by M inside the op, at every call."""
    if (
        x_scale is None
        and x.device.type in ("cuda", "cpu")
        and torch.is_autocast_enabled(x.device.type)
    ):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, w, bias = (
            each.to(dtype) if each is not None and each.dtype != torch.float64 else each
            for each in (x, w, bias)
        )
    return torch.ops.tiletune.linear.default(x, w, bias, x_scale, w_scale)


def _run(
    x: Array, w: Array, bias: Array = None, x_scale: Array = None, w_scale: Array = None
) -> Array:
    decision = decision_for(torch_arrays, x, w, bias, x_scale, w_scale, None)
    # Compiled code counts on the strides that `_fake` gives.
    return decision.plan.run(x, w, bias, x_scale, w_scale, None).contiguous()


def _fake(
    x: Array, w: Array, bias: Array = None, x_scale: Array = None, w_scale: Array = None
) -> Array:
    torch._check(w.ndim == 2 and x.ndim > 0, lambda: "x must be [..., K] and w [N, K]")
    torch._check(x.shape[-1] == w.shape[1], lambda: "x must be [..., K] and w [N, K]")
    dtype = x.dtype if x_scale is None else torch.bfloat16
    return x.new_empty((*x.shape[:-1], w.shape[0]), dtype=dtype)


def _remember(ctx: Any, inputs: Sequence[Array], output: Array) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.is_scaled = inputs[3] is not None


def _backward(ctx: Any, gradient: Array) -> tuple[Array, ...]:
    if ctx.is_scaled:
        raise InputError("tiletune.linear has no gradient for FP8: it is for inference")
    (x, w), (wants_x, wants_w, wants_bias) = ctx.saved_tensors, (*ctx.needs_input_grad, False)[:3]
    tokens = x.shape[:-1].numel()
    rows = gradient.reshape(tokens, w.shape[0])
    return (
        gradient @ w.conj() if wants_x else None,
        rows.T @ x.reshape(tokens, w.shape[1]).conj() if wants_w else None,
        rows.sum(0) if wants_bias else None,
        None,
        None,
    )


torch.library.define(
    _OP,
    "(Tensor x, Tensor w, Tensor? bias=None, Tensor? x_scale=None, Tensor? w_scale=None) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_OP, "CompositeExplicitAutograd", _run)
torch.library.register_fake(_OP, _fake)
torch.library.register_autograd(_OP, _backward, setup_context=_remember)


class TunedLinear(torch.nn.Linear):  # type: ignore[misc]
    def forward(self, input: Array) -> Array:
        return linear(input, self.weight, self.bias)


@dataclass(frozen=True)
class PatchedLayers:
    """Those of one size. With no spans, they run cuBLAS at every M."""

    layer: str
    names: Sequence[str]
    spans: Sequence[Span]


def patch(model: Any) -> list[PatchedLayers]:
    """Makes each nn.Linear of the model call `linear`, and loads the kernels for those on a GPU.

    Subclasses of nn.Linear, and layers whose weight is no plain tensor, are left alone.
    """
    found: defaultdict[tuple[Layer, int | None], list[str]] = defaultdict(list)
    modules = {
        name: module
        for name, module in _modules(model)
        if type(module) in (torch.nn.Linear, TunedLinear) and torch_arrays.is_plain(module.weight)
    }
    for name, module in modules.items():
        found[_layer_of(module)].append(name)
    report = [PatchedLayers(str(key[0]), names, _load(*key)) for key, names in found.items()]
    for module in modules.values():
        module.__class__ = TunedLinear
    return report


def unpatch(model: Any) -> None:
    for _, module in _modules(model):
        if type(module) is TunedLinear:
            module.__class__ = torch.nn.Linear


def _modules(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    return list(model.named_modules())


def _layer_of(module: Any) -> tuple[Layer, int | None]:
    w = torch_arrays.view(module.weight)
    bias = None if module.bias is None else torch_arrays.view(module.bias)
    token = View(w.shape[1:], (1,), w.dtype, w.device)
    problem = problem_of(Views(token, w, bias, None, None, None), torch_arrays.allows_tf32())
    return Layer(problem.n, problem.k, problem.operation), w.device


def _load(layer: Layer, index: int | None) -> Sequence[Span]:
    if index is None:
        return []
    device = device_at(index)
    table = current_source().table(layer, device.gpu, may_compile=True)
    assert table
    for kernel in table.kernels.values():
        device.function(kernel)
    return table.spans
