"""The expert layers of a live model that `patch` takes: those behind Transformers' interface."""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import torch

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import GATED_ACTIVATIONS, PLAIN_ACTIVATIONS, Experts
from tiletune.model.problems.layer import Layer
from tiletune.workloads.models.built.experts import top_k_of
from tiletune.workloads.models.live.module_classes import class_path
from tiletune.workloads.models.live.torch_activations import activate
from tiletune.workloads.models.live.torch_types import WEIGHT_TYPES

_FP8 = "transformers.integrations.finegrained_fp8.FP8Experts"
_GGUF = "transformers.integrations.gguf.utils.GgufExperts"
# Transformers' decorator gives these to every module that uses its interface.
_MARKS = ("config", "has_gate", "has_bias", "is_transposed", "_apply_gate")
# `moe` reads no limit in the activations that have none.
_ANY_LIMIT = 7.0


class ExpertsForm(NamedTuple):
    """What a module computes between its GEMMs, and under which names it keeps its weights."""

    activation: str
    limit: float
    # Whether the gate's and up's outputs alternate, as in gpt-oss.
    is_interleaved: bool
    w13_name: str


class ModuleExperts(NamedTuple):
    path: str
    module: Any
    form: ExpertsForm
    top_k: int

    def layer_in(self, dtype: str | None = None) -> Layer:
        """`dtype` is the type that the model will be converted to."""
        module, down = self.module, self.module.down_proj
        experts, hidden, width = (down.mT if module.is_transposed else down).shape
        dtype = dtype or WEIGHT_TYPES[down.dtype]
        terms = [
            "bias" if module.has_bias else "none",
            "block_scales" if dtype == "e4m3" else "none",
        ]
        options = {"dtype": dtype, "activation": self.form.activation, "epilogue": terms}
        # This GPU may have fewer experts than a token is routed to.
        options |= {"experts": experts, "expert_parallel": ceil(self.top_k / experts)}
        return Layer(width, hidden, Experts.parse(**options, top_k=self.top_k))


def experts_of(model: Any) -> Iterator[ModuleExperts]:
    for path, module in model.named_modules():
        if _uses_interface(module) and not obstacle_of(module):
            block = model.get_submodule(path.rpartition(".")[0])
            if (top_k := top_k_of(module, block)) and (form := _form_of(module)):
                yield ModuleExperts(path, module, form, top_k)


def obstacle_of(module: Any) -> str | None:
    """Why `moe` cannot stand in for a module that holds experts."""
    if class_path(module) == _GGUF:
        return "no kernel takes GGUF's blocks"
    if class_path(module) == _FP8 and module.down_proj.dtype == torch.int8:
        return "its FP4 weights take FP8 inputs, and the kernels for 4 bits take bf16 or f16"
    if not _uses_interface(module):
        return "it does not use Transformers' interface for experts"
    if getattr(module, "has_post_expert_norm", False):
        return "no kernel applies a norm to each expert's output"
    names = _w13_name(module), "down_proj"
    weights: list[Any] = [getattr(module, name, None) for name in names]
    if not all(type(each) is torch.nn.Parameter and each.ndim == 3 for each in weights):
        return "the kernels need plain parameters"
    if module.down_proj.dtype not in WEIGHT_TYPES or len({each.dtype for each in weights}) > 1:
        return "no kernel runs expert layers of this type"
    if module.down_proj.itemsize == 1 and not _has_block_scales(module, names):
        return "no kernel takes this form of FP8"
    return None if _form_of(module) else "no kernel has its activation"


def _uses_interface(module: Any) -> bool:
    # The class is asked, because a wrapper may pass on the attributes of what it wraps.
    return all(name in vars(module) or hasattr(type(module), name) for name in _MARKS)


def _w13_name(module: Any) -> str:
    return "gate_up_proj" if module.has_gate else "up_proj"


def _has_block_scales(module: Any, names: tuple[str, str]) -> bool:
    def fits(name: str) -> bool:
        experts, *extents = getattr(module, name).shape
        scale = getattr(module, f"{name}_scale_inv", None)
        blocks = experts, *(ceil(extent / SCALE_BLOCK) for extent in extents)
        return scale is not None and (scale.shape, scale.dtype) == (blocks, torch.float32)

    is_dynamic = getattr(module, "activation_scheme", None) == "dynamic"
    return is_dynamic and not module.is_transposed and all(map(fits, names))


def _form_of(module: Any) -> ExpertsForm | None:
    """Models write their gates in many ways, so it tries the module's own on a grid of values."""
    if form := vars(module).get("tiletune_form"):
        return form  # type: ignore[no-any-return]
    stated = (getattr(module, name, None) for name in ("limit", "swiglu_limit"))
    limit = next(
        (float(each) for each in stated if isinstance(each, int | float) and each > 0), _ANY_LIMIT
    )
    steps = torch.tensor([-1e3, -30, -6, -2.5, -0.7, 0.4, 1.3, 3.1, 9, 40, 1e3], device="cpu")
    pairs = torch.cartesian_prod(steps, steps).double()
    halves = pairs.T.reshape(1, -1)
    layouts = {False: halves, True: pairs.reshape(1, -1)} if module.has_gate else {False: halves}
    for is_interleaved, products in layouts.items():
        try:
            with torch.no_grad():
                own = (module._apply_gate if module.has_gate else module.act_fn)(products.clone())
        except (RuntimeError, AttributeError, TypeError):
            # It has weights of its own, or needs the layer's width.
            return None
        for name in GATED_ACTIVATIONS if module.has_gate else PLAIN_ACTIVATIONS:
            ours = activate(halves, name, limit)
            if own.shape == ours.shape and torch.allclose(own.double(), ours, 1e-6, 1e-6):
                is_packed = is_interleaved and module.down_proj.itemsize == 1
                return (
                    None
                    if is_packed
                    else ExpertsForm(name, limit, is_interleaved, _w13_name(module))
                )
    return None
