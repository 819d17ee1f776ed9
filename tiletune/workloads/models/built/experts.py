"""Recognises a Transformers module that holds the stacked weights of experts."""

from typing import Any

from tiletune.workloads.models.activations import expert_activation
from tiletune.workloads.models.settings import TOP_K_KEYS
from tiletune.workloads.models.weight import Routing, Weight


def stack_holders(module: Any) -> list[str]:
    """The children that hold a gated MLP's stacks, where the module does not hold them itself."""
    if hasattr(getattr(module, "mlp", None), "v1"):
        return ["mlp"]
    names = ["input_linear", "output_linear"]
    weights = [getattr(getattr(module, name, None), "weight", None) for name in names]
    up, down = (tuple(getattr(weight, "shape", ())) for weight in weights)
    return names if len(up) == len(down) == 3 and up[1] == 2 * down[2] else []


def read_experts(path: str, module: Any, block: Any) -> Weight | None:
    """None for any other module, and for experts whose routing or activation is not known."""
    stacked = {name: p for name, p in module.named_parameters(recurse=False) if p.ndim == 3}
    if (holders := stack_holders(module)) == ["mlp"]:
        # DBRX joins its experts along the width.
        module = module.mlp
        up = module.v1.unflatten(0, (module.moe_num_experts, -1))
        stacked = {"gate_proj": up, "up_proj": up, "down_proj": up.mT}
    elif holders:
        # JetMoE's module is the whole block, with the router in it.
        path, block = f"{path}.experts", module
        stacked = {
            "gate_up_proj": module.input_linear.weight,
            "down_proj": module.output_linear.weight,
        }
    if "down_proj" not in stacked or not stacked.keys() & {"gate_up_proj", "up_proj"}:
        return None
    experts, hidden, width = stacked["down_proj"].shape
    if fused := "gate_up_proj" in stacked:
        is_transposed = stacked["gate_up_proj"].shape[1] != 2 * width
    else:
        is_transposed = getattr(module, "is_transposed", False)
    if is_transposed:
        hidden, width = width, hidden
    top_k = experts if path.endswith("shared_experts") else top_k_of(module, block)
    activation = _activation(module, is_gated=fused or "gate_proj" in stacked)
    if not top_k or not activation:
        return None
    has_bias = getattr(module, "down_proj_bias", None) is not None
    return Weight(path, width, hidden, has_bias, routing=Routing(experts, top_k, activation))


def top_k_of(module: Any, block: Any) -> int | None:
    holders = (block, *block.children(), getattr(module, "config", None))
    # top_k comes last, since a config's own may be the one for sampling.
    names = (*TOP_K_KEYS, "top_k")
    stated = (getattr(holder, name, None) for holder in holders for name in names)
    return next((value for value in stated if isinstance(value, int)), None)


def _activation(module: Any, is_gated: bool) -> str | None:
    if is_gated and (hasattr(module, "alpha") or hasattr(module, "swiglu_alpha")):
        return "swiglu_oai"
    stated = (getattr(module, name, None) for name in ("act_fn", "activation", "activation_fn"))
    function = next(filter(None, stated), None)
    name = getattr(function, "__name__", type(function).__name__) if function else "silu"
    activation = expert_activation(name, is_gated)
    is_clamped = getattr(module, "limit", None) or getattr(module, "swiglu_limit", None)
    return "swiglu_clamped" if is_clamped and activation == "swiglu" else activation
