"""`Arrays`, for PyTorch."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from tiletune.runtime.arrays.interface import DTYPE_NAMES, DTYPES, Array, View

KNOWS_GRAPHS = True
TYPE: type = torch.Tensor

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def signature(array: Array) -> Hashable:
    # The key includes whether TF32 is allowed, because that setting can change at any time.
    dtype = array.dtype
    return (
        array.shape,
        array.stride(),
        dtype,
        array.device,
        dtype is torch.float32 and allows_tf32(),
    )


def view(array: Array) -> View:
    name, is_cuda = str(array.dtype).removeprefix("torch."), array.is_cuda and torch.version.cuda
    device = array.get_device() if is_cuda else None
    return View(tuple(array.shape), array.stride(), DTYPES.get(name, name), device)


def address(array: Array) -> int:
    return array.data_ptr()  # type: ignore[no-any-return]


def stream(device: int) -> int:
    # PyTorch's compiled code uses this private call too. The public one costs as much as a launch.
    return torch._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def dtype(name: str) -> Any:
    return getattr(torch, DTYPE_NAMES.get(name, name))


def empty(like: Array, shape: Sequence[int], dtype: Any) -> Array:
    return like.new_empty(shape, dtype=dtype)


# PyTorch gives each CUDA graph a memory pool, so temporary arrays need no special care.
scratch = empty


def multiply(x: Array, w: Array, bias: Array, out: Array) -> Array:
    if out is None:
        return torch.nn.functional.linear(x, w, bias)
    # Autocast leaves a call with `out` alone.
    rows, into = x.reshape(-1, w.shape[1]), out.view(-1, w.shape[0])
    if bias is None:
        torch.mm(rows, w.T, out=into)
    else:
        torch.addmm(bias, rows, w.T, out=into)
    return out


def gated(product: Array, gate: str, out: Array = None) -> Array:
    gates, ups = product.chunk(2, -1)
    if gate == "swiglu":
        activated = torch.nn.functional.silu(gates)
    else:
        form = "tanh" if gate == "geglu_tanh" else "none"
        activated = torch.nn.functional.gelu(gates, approximate=form)
    return activated * ups if out is None else torch.mul(activated, ups, out=out)


def apply_gate(product: Array, gate: str, out: Array) -> None:
    gated(product, gate, out)


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def is_plain(array: Array) -> bool:
    return type(array) in _PLAIN and array.layout == torch.strided and not array.is_nested


def note_change(out: Array) -> None:
    torch.autograd.graph.increment_version(out)


def reserved_bytes(like: Array) -> int:
    return int(torch.cuda.memory_reserved(like.device))


def is_transformed() -> bool:
    """Whether forward-mode autograd or torch.func is active. The op has no rules for them."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def wants_gradient(*given: Array) -> bool:
    return torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in given)


def is_traced(x: Array, w: Array, out: Array, *others: Array) -> bool:
    if torch.compiler.is_compiling() or not is_plain(x) or not is_plain(w) or is_transformed():
        return True
    state = torch._C
    if out is None and (state._is_any_autocast_enabled() or state._len_torch_dispatch_stack()):
        return True
    for each in (x, w, *others) if torch.is_grad_enabled() else ():
        if each is not None and getattr(each, "requires_grad", False):
            return True
    return bool(state._is_tracing())
