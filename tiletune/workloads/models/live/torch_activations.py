"""The activations of expert layers, in PyTorch's own operators."""

from typing import Any

import torch
from torch.nn import functional

_OAI_SLOPE = 1.702
_PLAIN: dict[str, Any] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
}


def activate(products: Any, activation: str, limit: float) -> Any:
    if activation in _PLAIN:
        return _PLAIN[activation](products)
    gate, up = products.chunk(2, -1)
    if activation in ("swiglu_clamped", "swiglu_oai"):
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "swiglu_oai":
        return gate * torch.sigmoid(_OAI_SLOPE * gate) * (up + 1)
    return _PLAIN[{"geglu": "gelu", "geglu_tanh": "gelu_tanh"}.get(activation, "silu")](gate) * up
