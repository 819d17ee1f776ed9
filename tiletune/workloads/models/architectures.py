"""The architectures whose layers are known without Transformers.

A test holds the listing of each equal to that of the model that Transformers builds.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class KnownModel(NamedTuple):
    # Values for keys that a config leaves out.
    defaults: Mapping[str, Any] = {}
    # What the model does whatever its config says. Some of these keys are only ours.
    fixed: Mapping[str, Any] = {}
    # The keys that a config must have, beside the sizes that every architecture needs.
    needs: str = ""
    # Further defaults for a language model's config within another, which is saved without them.
    nested: Mapping[str, Any] = {}


def _heads(kv_heads: int, head_dim: int | None = None) -> dict[str, Any]:
    return {"num_key_value_heads": kv_heads, "head_dim": head_dim}


_NO_MLP_BIAS = {"mlp_bias": False}
_NO_BIAS = _NO_MLP_BIAS | {"attention_bias": False}
_QKV_BIAS = _NO_MLP_BIAS | {"out_bias": False}
_GATED_ATTENTION = _NO_MLP_BIAS | {"attn_output_gate": True}
_GATED_SHARED = {"shared_expert_gate": True}

_EXPERTS = "num_experts num_experts_per_tok"
_NARROW_EXPERTS = f"{_EXPERTS} moe_intermediate_size"
_QWEN_EXPERTS = f"{_NARROW_EXPERTS} shared_expert_intermediate_size"
_LINEAR_ATTENTION = (
    "linear_num_key_heads linear_key_head_dim linear_num_value_heads linear_value_head_dim"
)

_LLAMA = {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 11008}
_LLAMA |= {"vocab_size": 32000}
_GEMMA = {"hidden_size": 2304, "num_attention_heads": 8, "intermediate_size": 9216}
_GEMMA |= {"num_hidden_layers": 26}
_HYBRID = {"full_attention_interval": 4}
_DEEPSEEK = {"q_lora_rank": 1536}

ARCHITECTURES = {
    "llama": KnownModel({"num_hidden_layers": 32}, nested=_LLAMA),
    "llama4_text": KnownModel(
        _heads(8, 128),
        _NO_MLP_BIAS | {"n_shared_experts": 1, "mlp_name": "feed_forward", "router_name": "router"},
        f"{_EXPERTS} intermediate_size_mlp",
    ),
    "mistral": KnownModel(
        _heads(8) | {"num_hidden_layers": 32},
        _NO_BIAS,
        nested=_LLAMA | {"intermediate_size": 14336},
    ),
    "mixtral": KnownModel(_heads(8), _NO_BIAS, _EXPERTS),
    "qwen2": KnownModel(_heads(32), _QKV_BIAS | {"qkv_bias": True}),
    "qwen2_moe": KnownModel(
        _heads(16) | {"qkv_bias": True}, _QKV_BIAS | _GATED_SHARED, _QWEN_EXPERTS
    ),
    "qwen3": KnownModel(_heads(32, 128), _NO_MLP_BIAS),
    "qwen3_moe": KnownModel(_heads(4), _NO_MLP_BIAS, _NARROW_EXPERTS),
    "qwen3_next": KnownModel(
        _heads(2, 256) | _HYBRID,
        _GATED_ATTENTION | _GATED_SHARED | {"fuses_linear_attention": True},
        f"{_QWEN_EXPERTS} {_LINEAR_ATTENTION}",
    ),
    "qwen3_5_text": KnownModel(_heads(4, 256) | _HYBRID, _GATED_ATTENTION, _LINEAR_ATTENTION),
    "qwen3_5_moe_text": KnownModel(
        _heads(2, 256) | _HYBRID,
        _GATED_ATTENTION | _GATED_SHARED,
        f"{_QWEN_EXPERTS} {_LINEAR_ATTENTION}",
    ),
    "gemma": KnownModel(_heads(16, 256), _NO_MLP_BIAS),
    "gemma2": KnownModel(_heads(4, 256), _NO_MLP_BIAS, nested=_GEMMA | {"vocab_size": 256000}),
    "gemma3_text": KnownModel(_heads(4, 256), _NO_MLP_BIAS, nested=_GEMMA | {"vocab_size": 262208}),
    "gemma4_text": KnownModel(
        _heads(4, 256)
        | {"global_head_dim": 512, "hidden_size_per_layer_input": 256}
        | {"hidden_activation": "gelu_pytorch_tanh", "enable_moe_block": False},
        _NO_MLP_BIAS,
        "layer_types",
    ),
    "gpt_oss": KnownModel(
        _heads(8, 64) | {"attention_bias": True},
        {"expert_bias": True, "expert_activation": "swiglu_oai", "router_name": "router"},
        _EXPERTS,
    ),
    "deepseek_v2": KnownModel(
        _DEEPSEEK | {"n_shared_experts": 2},
        {"decoder_sparse_step": 1},
        f"{_NARROW_EXPERTS} kv_lora_rank",
    ),
    "deepseek_v3": KnownModel(
        _DEEPSEEK | {"n_shared_experts": 1, "first_k_dense_replace": 3},
        _NO_MLP_BIAS | {"decoder_sparse_step": 1},
        f"{_NARROW_EXPERTS} kv_lora_rank",
    ),
    "glm4_moe": KnownModel(
        _heads(8) | {"n_shared_experts": 1, "first_k_dense_replace": 1}, _QKV_BIAS, _NARROW_EXPERTS
    ),
    "granite": KnownModel(),
    "olmo2": KnownModel(fixed=_NO_MLP_BIAS),
    "phi3": KnownModel(fixed=_NO_BIAS | {"fuses_projections": True}),
}
