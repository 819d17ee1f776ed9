"""gpt-oss's MXFP4 experts, as Transformers holds them when it has its `kernels` package.

Each projection is then a tensor of OpenAI's triton_kernels, which is neither a parameter nor a
buffer. Both libraries are optional, so their classes are known by name.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.layer import Layer
from tiletune.workloads.models.built.experts import top_k_of
from tiletune.workloads.models.live.module_classes import class_path
from tiletune.workloads.models.live.torch_types import INPUT_TYPES

PROJECTIONS = ("gate_up_proj", "down_proj")
# What Transformers 5.17 makes the `forward` of the experts' block.
BLOCK_FORWARD = "mlp_forward"

_EXPERTS = "transformers.integrations.mxfp4.Mxfp4GptOssExperts"
_ROUTER = "transformers.models.gpt_oss.modeling_gpt_oss.GptOssTopKRouter"
# The factor inside the sigmoid of swiglu_oai.
_ALPHA = 1.702


class Mxfp4Experts(NamedTuple):
    path: str
    module: Any
    # The MLP that holds the module and its router.
    block: Any

    def layer_in(self, dtype: str | None = None) -> Layer:
        """`dtype` is the type that the model will be converted to."""
        module = self.module
        operation = Experts.parse(
            dtype=dtype if dtype in INPUT_TYPES.values() else INPUT_TYPES[_input_type(self)],
            experts=module.num_experts,
            top_k=top_k_of(module, self.block),
            activation="swiglu_oai",
            epilogue="bias",
            weights="mxfp4",
        )
        width = operation.width_as_run(module.intermediate_size)
        return Layer(width, module.hidden_size, operation)


def mxfp4_experts_of(model: Any) -> Iterator[Mxfp4Experts]:
    """Those that `moe` can stand in for."""
    return (each for each in _candidates(model) if not _obstacle(each))


def mxfp4_obstacles(model: Any) -> dict[str, str]:
    """Why it cannot stand in for each of the others, by the module's name."""
    return {each.path: why for each in _candidates(model) if (why := _obstacle(each))}


def triton_tensors(module: Any) -> dict[str, Any]:
    """The codes and the scales, by their names in a checkpoint. Empty if none are loaded."""
    found = {}
    for name in PROJECTIONS:
        if config := vars(module).get(f"{name}_precision_config"):
            found[f"{name}_blocks"] = getattr(module, name)
            found[f"{name}_scales"] = config.weight_scale
    return found


def _candidates(model: Any) -> Iterator[Mxfp4Experts]:
    for path, module in model.named_modules():
        if class_path(module) == _EXPERTS:
            yield Mxfp4Experts(path, module, model.get_submodule(path.rpartition(".")[0]))


def _obstacle(experts: Mxfp4Experts) -> str | None:
    _, module, block = experts
    if class_path(getattr(block, "router", None)) != _ROUTER:
        return "its block routes the tokens, so `patch` needs that block, with gpt-oss's router"
    if any(vars(each).get("_is_hooked") for each in (module, block)):
        return "Transformers has split it over several GPUs"
    if not all(map(_runs_own_forward, (module, block))):
        return "another forward, such as a hub kernel's, reads its weights"
    if _input_type(experts) not in INPUT_TYPES:
        return "MXFP4 experts take bf16 or f16 inputs"
    has_limit = isinstance(module.limit, int | float) and module.limit > 0
    return None if module.alpha == _ALPHA and has_limit else "no kernel has its activation"


def _input_type(experts: Mxfp4Experts) -> Any:
    """Once they are packed, it is the type that they were packed for."""
    return vars(experts.module).get("tiletune_dtype", experts.block.router.weight.dtype)


def _runs_own_forward(module: Any) -> bool:
    # Accelerate's hook keeps the `forward` that it wraps.
    forward = getattr(vars(module).get("_old_forward", module.forward), "__func__", None)
    return forward is type(module).forward or getattr(forward, "__name__", "") == BLOCK_FORWARD
