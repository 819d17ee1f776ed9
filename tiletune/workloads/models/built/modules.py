"""Reads the weights of a Transformers model from its modules."""

import re
from collections import defaultdict
from typing import Any

from torch import nn

from tiletune.workloads.models.built.experts import read_experts, stack_holders
from tiletune.workloads.models.weight import Heads, ModelWeights, Weight, short_name
from tiletune.workloads.workload import percent

# Parts of a multimodal model whose rows are patches or frames, and not tokens.
_ENCODER = re.compile(r"(^|[._])(vision|visual|image|img|audio|speech)([._]|$)")
# Tables and per-channel values, which no GEMM reads.
_NOT_MULTIPLIED = re.compile(r"\.(A_log|D)$|(bias|embed\w*|scale|norm\.weight|_pos_\w)$")
# A parametrization, such as weight norm, keeps the weight in a child module.
_WEIGHT_NAME = re.compile(r"\.(weight|parametrizations\.weight\.original\d*)$")
_ROUTER_CLASS = re.compile(r"Router|Gate$|Gating")
_HEAD_SIZES = ("qk_head_dim", "head_dim", "head_size", "attention_head_size", "key_value_proj_dim")
_LISTED_NAMES = 8


def read_modules(model: Any) -> ModelWeights:
    modules = dict(model.named_modules())
    language_model = _language_model(model, modules)
    # The language model is the part named None.
    parts = defaultdict[str | None, ModelWeights](lambda: ModelWeights([], [], {}))
    taken: set[str] = set()
    for path, module in modules.items():
        weight = _read_module(path, module, modules)
        others = {} if weight or path in taken else _other_matrices(path, module)
        if weight or others:
            part = parts[_encoder_of(path, module, model, language_model)]
            part.unread.update(others)
        if weight:
            part.weights.append(weight)
            taken.update(f"{path}.{name}" for name in stack_holders(module))
    own = parts.pop(None, None) or ModelWeights([], [], {})
    if not own.weights:
        # A model of images or audio alone is listed as it is.
        for part in parts.values():
            own.weights.extend(part.weights)
            own.unread.update(part.unread)
        parts.clear()
    if own.unread:
        names = list(dict.fromkeys(map(short_name, own.unread)))[:_LISTED_NAMES]
        own.notes.append(
            "Left out, because they are neither linear layers nor experts of a known layout and "
            f"routing: {', '.join(names)}."
        )
    if parts:
        others_size = sum(map(_size, parts.values()))
        own.notes.append(
            f"Left out, and not counted in the shares: {', '.join(map(str, parts)):.200}, with "
            f"{percent(others_size / (others_size + _size(own)))} of the model's linear weights. "
            "Their M is not the number of tokens."
        )
    return own


def _size(part: ModelWeights) -> int:
    return sum(weight.elements for weight in part.weights) + sum(part.unread.values())


def _language_model(model: Any, modules: dict[str, Any]) -> str:
    """The path of a multimodal model's language model. Empty for any other model."""
    text = model.config.get_text_config()
    paths = (path for path, module in modules.items() if getattr(module, "config", None) is text)
    return next(paths, "")


def _encoder_of(path: str, module: Any, model: Any, language_model: str) -> str | None:
    """The name of the part that holds the module, if that is not the language model."""
    if found := _ENCODER.search(path):
        return (path[: found.end(2)].rpartition(".")[2] + path[found.end(2) :]).partition(".")[0]
    if "encoder" in path.split(".")[:2] and _writes_text_from_other_input(model):
        return "encoder"
    block, _, name = path.rpartition(".")
    is_beside = block == language_model.rpartition(".")[0]
    is_head = (isinstance(module, nn.Linear) and not block) or (name == "lm_head" and is_beside)
    if not language_model or is_head or f"{path}.".startswith(f"{language_model}."):
        return None
    return path.removeprefix(f"{model.base_model_prefix}.").partition(".")[0] or None


def _writes_text_from_other_input(model: Any) -> bool:
    return model.main_input_name != "input_ids" and bool(model.can_generate())


def _read_module(path: str, module: Any, modules: dict[str, Any]) -> Weight | None:
    block = modules[path.rpartition(".")[0]]
    if experts := read_experts(path, module, block):
        return experts
    matrix, kind = getattr(module, "weight", None), type(module).__name__
    if not isinstance(matrix, nn.Parameter) or matrix.ndim != 2 or not matrix.numel():
        return None
    is_transposed = kind == "Conv1D"
    if not (isinstance(module, nn.Linear) or is_transposed or _ROUTER_CLASS.search(kind)):
        return None
    if _is_one_expert(path):
        return None
    outputs, inputs = reversed(matrix.shape) if is_transposed else matrix.shape
    batch = _number(module, "n_groups") if "Grouped" in kind else 1
    has_bias = isinstance(getattr(module, "bias", None), nn.Parameter)
    return Weight(
        path, outputs // batch, inputs, has_bias, _heads(block), None, batch, is_transposed
    )


def _is_one_expert(path: str) -> bool:
    """Such a layer sees only the tokens that are routed to it, so it is no GEMM of M tokens."""
    return bool(re.search(r"\.experts\.(expert_)?\d+\.", path))


def _heads(block: Any) -> Heads:
    if groups := _number(block, "n_groups"):
        return Heads(_number(block, "ssm_state_size"), _number(block, "head_dim"), groups)
    size = _number(block, *_HEAD_SIZES)
    return Heads(size, _number(block, "v_head_dim", "head_v_dim") or size)


def _number(module: Any, *names: str) -> int:
    values = (getattr(module, name, None) for name in names)
    return next((value for value in values if isinstance(value, int)), 0)


def _other_matrices(path: str, module: Any) -> dict[str, int]:
    is_depthwise = getattr(module, "groups", 0) == getattr(module, "in_channels", None)
    if isinstance(module, nn.Embedding | nn.EmbeddingBag) or is_depthwise:
        return {}
    return {
        _WEIGHT_NAME.sub("", f"{path}.{name}"): parameter.numel()
        for name, parameter in module.named_parameters(recurse=False)
        if sum(extent > 1 for extent in parameter.shape) > 1
        and not _NOT_MULTIPLIED.search(f"{path}.{name}")
    }
