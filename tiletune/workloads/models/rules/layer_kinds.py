"""What each layer of a model holds, and which kinds of layer the rules do not derive."""

import re
from typing import Any

from tiletune.workloads.models.settings import Settings

# Settings that show a part of the model whose M is not the number of tokens.
_ENCODERS = {
    r"(vision|visual|img|image)(_\w+)?_config|visual|mm_vision_tower": "vision encoder",
    r"(audio|speech|talker)(_\w+)?_config": "audio layers",
}
# Settings that show a kind of layer which only Transformers can list.
_OTHER_LAYERS = {
    r"encoder": "encoder",
    r"mamba_\w+|ssm_\w+|hybrid_override_pattern": "state-space (Mamba) layers",
    r"linear_attn_\w+|attn_type_list": "linear-attention layers",
    r"conv_L_cache|conv_dim|num_mel_bins|patch_size": "convolutions",
    r"is_encoder_decoder|add_cross_attention|cross_attention_layers": "cross-attention layers",
    r"index_n_heads": "sparse attention's indexer",
}


def left_out(settings: Settings, is_known: bool) -> list[str]:
    keys = [key for key, value in settings.values.items() if value]
    patterns = _ENCODERS if is_known else _ENCODERS | _OTHER_LAYERS
    return [name for p, name in patterns.items() if any(re.fullmatch(p, key) for key in keys)]


def mixer_of(settings: Settings, index: int) -> str:
    """Returns "attention", "linear_attention", or the config's own word for another mixer."""
    if pattern := settings.get("hybrid_override_pattern"):
        return "attention" if _at(str(pattern), index) == "*" else ""
    if kinds := settings.listed("layer_types") or settings.listed("layers_block_type"):
        kind = str(_at(kinds, index))
        return "attention" if "attention" in kind and "linear" not in kind else kind
    if indices := settings.listed("attn_layer_indices"):
        return "attention" if index in indices else ""
    period = settings.number("full_attention_interval") or settings.number("attn_layer_period", 1)
    return "linear_attention" if (index + 1) % period else "attention"


def feed_forward_of(settings: Settings, index: int) -> str | None:
    """Returns "dense", "sparse", or None for a layer that only mixes tokens."""
    if pattern := settings.get("hybrid_override_pattern"):
        return {"-": "dense", "E": "sparse"}.get(_at(str(pattern), index))
    if "mlp" in (kinds := settings.listed("layers_block_type")) or "moe" in kinds:
        return {"mlp": "dense", "moe": "sparse"}.get(str(_at(kinds, index)))
    return "sparse" if _is_sparse(settings, index) else "dense"


def _is_sparse(settings: Settings, index: int) -> bool:
    if settings.number("num_experts") <= 1 or settings.get("enable_moe_block") is False:
        return False
    if kinds := settings.listed("mlp_layer_types"):
        return bool(_at(kinds, index) != "dense")
    if flags := settings.listed("decoder_sparse_step"):
        return bool(_at(flags, index))
    if isinstance(chosen := settings.get("moe_layers"), list):
        return index in chosen
    return (
        index >= settings.number("first_k_dense_replace")
        and index not in settings.listed("mlp_only_layers")
        and not (index + 1) % settings.number("decoder_sparse_step", 1)
    )


def layer_settings(settings: Settings, index: int, layers: int) -> Settings:
    """Applies what a config says of single layers, and Gemma 4's keys for its global ones."""
    changes: dict[str, Any] = {}
    is_global = _at(settings.listed("layer_types"), index) == "full_attention"
    if settings.family == "gemma4_text":
        # The last layer is global, whatever the config says.
        is_global = is_global or index == layers - 1
    if is_global and settings.get("attention_k_eq_v"):
        changes["keys_are_values"] = True
    if isinstance(per_layer := settings.get("per_layer_config"), dict):
        # The keys are indices, perhaps with leading zeros.
        own = (v for key, v in per_layer.items() if key.lstrip("0") == str(index).lstrip("0"))
        changes |= next((value for value in own if isinstance(value, dict)), {})
    elif is_global:
        changes["head_dim"] = settings.get("global_head_dim")
        if settings.get("attention_k_eq_v"):
            changes["num_key_value_heads"] = settings.get("num_global_key_value_heads")
    if index >= layers - settings.number("num_kv_shared_layers"):
        changes |= {
            "reuses_kv": True,
            "mlp_factor": 2 if settings.get("use_double_wide_mlp") else 1,
        }
    return settings.overlaid(changes)


def _at(kinds: Any, index: int) -> Any:
    return kinds[index] if index < len(kinds) else None
