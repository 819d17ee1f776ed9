"""Tells the configs that need no Transformers, whose imports take longer than many a search.

A config is plain if it is of a common architecture, and has no key whose effect is not known here.
A test holds the listing of such a config equal to that of the model that Transformers builds.
"""

import re
from typing import Any

from tiletune.workloads.models.architectures import ARCHITECTURES

_SIZES = "hidden_size intermediate_size num_attention_heads num_hidden_layers vocab_size"
_QWEN_EXPERTS = "num_experts num_experts_per_tok moe_intermediate_size"
# Each architecture's class, the sizes that it needs beside those, and its own options.
PLAIN = {
    "llama": ("Llama", "", "attention_bias mlp_bias"),
    "mistral": ("Mistral", "", ""),
    "mixtral": ("Mixtral", "num_local_experts num_experts_per_tok", ""),
    "qwen2": ("Qwen2", "", ""),
    "qwen3": ("Qwen3", "", "attention_bias"),
    "qwen3_moe": ("Qwen3Moe", _QWEN_EXPERTS, "attention_bias decoder_sparse_step mlp_only_layers"),
}
_OPTIONS = "model_type architectures hidden_act head_dim num_key_value_heads"
# These leave the layers' sizes as they are.
_OTHER_KEYS = re.compile(
    r"_name_or_path|transformers_version|(torch_)?dtype|quantization_config|(bos|eos|pad)_token_id"
    r"|attention_dropout|initializer_range|rms_norm_eps|max_position_embeddings|pretraining_tp"
    r"|rope_(theta|scaling|parameters)|(use_)?sliding_window|max_window_layers|use_cache"
    r"|tie_word_embeddings|norm_topk_prob|output_router_logits|router_aux_loss_coef"
)


def is_plain(config: dict[str, Any]) -> bool:
    if (model_type := str(config.get("model_type"))) not in PLAIN:
        return False
    name, own_sizes, own_options = PLAIN[model_type]
    config = {**ARCHITECTURES[model_type].defaults, **config}
    sizes = f"{_SIZES} {own_sizes}".split()
    others = config.keys() - sizes - set(f"{_OPTIONS} {own_options}".split())
    return (
        all(type(config.get(size)) is int and config[size] > 1 for size in sizes)
        and config.get("architectures") in (None, [f"{name}ForCausalLM"])
        and config.get("hidden_act", "silu") == "silu"
        and all(map(_OTHER_KEYS.fullmatch, others))
    )
