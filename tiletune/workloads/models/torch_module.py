"""Lists the linear layers of a PyTorch model, as `patch` finds them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from tiletune.workloads.call import Call
from tiletune.workloads.tally import Tally

_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "tf32"}
_NOT_MULTIPLIED = (torch.nn.Embedding, torch.nn.EmbeddingBag, torch.nn.LayerNorm, torch.nn.RMSNorm)
_LISTED_KINDS = 10


def is_plain_linear(module: Any) -> bool:
    """Before or after `patch`. A subclass of the layer, or of its weight, may compute anything."""
    kind = type(module)
    if kind is not torch.nn.Linear and not vars(kind).get("STANDS_FOR_LINEAR"):
        return False
    weight = module.weight
    return type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout == torch.strided


def read_module(model: Any, tokens: Sequence[int], tally: Tally) -> None:
    layers: dict[Call, list[str]] = {}
    left_out: Counter[str] = Counter()
    for name, module in model.named_modules():
        if is_plain_linear(module) and module.weight.dtype in _TYPES and module.weight.numel():
            role = name.rpartition(".")[2]
            layers.setdefault(_call_of(module, tally), []).append(role or "Linear")
        elif kind := _kind_of_matrices(module):
            left_out[kind] += 1
    for count in tokens:
        for call, roles in layers.items():
            tally.add(0, call._replace(m=count), len(roles), tuple(roles))
    if left_out:
        kinds = (f"{count:,} {kind:.80}" for kind, count in left_out.most_common(_LISTED_KINDS))
        tally.note(f"Left out, as `patch` has no kernels for them: {', '.join(kinds)}.")


def _call_of(module: Any, tally: Tally) -> Call:
    weight = module.weight
    dtype = None if "dtype" in tally.given else _TYPES[weight.dtype]
    if dtype == "tf32":
        tally.note(
            "float32 layers are listed as tf32, which runs only where PyTorch allows it. For a "
            "model that will be converted, give its dtype."
        )
    is_transposed = weight.T.is_contiguous() and not weight.is_contiguous()
    return Call(
        m=1,
        n=weight.shape[0],
        k=weight.shape[1],
        dtype=dtype,
        b_major="n" if is_transposed else "k",
        epilogue="none" if module.bias is None else "bias",
    )


def _kind_of_matrices(module: Any) -> str | None:
    """None for a module that has no weights of its own to multiply by."""
    if isinstance(module, _NOT_MULTIPLIED):
        return None
    for weight in module.parameters(recurse=False):
        if torch.nn.parameter.is_lazy(weight) or sum(extent > 1 for extent in weight.shape) > 1:
            return f"{type(module).__name__} of {str(weight.dtype).removeprefix('torch.')}"
    return None
