"""The activation of an MLP or of experts, from its name in a config or in Transformers."""

import re

# The first pattern that matches gives the activation without and with a gate.
_ACTIVATIONS = {
    r"silu|swish|swiglu": ("silu", "swiglu"),
    r"gelu.*(tanh|new|fast)|(new|fast)gelu": ("gelu_tanh", "geglu_tanh"),
    r"^gelu|geglu": ("gelu", "geglu"),
    r"relu(2|squared)": ("relu2", None),
    r"^relu": ("relu", None),
}


def expert_activation(name: str, is_gated: bool) -> str | None:
    for pattern, (plain, gated) in _ACTIVATIONS.items():
        if re.search(pattern, name.lower()):
            return gated if is_gated else plain
    return None
